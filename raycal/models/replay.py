"""Stretches of the log itself: with no actions, the baseline that a learned model has to beat."""

import numpy as np

from raycal.batch import Step
from raycal.errors import InputError
from raycal.models.dynamics import Dynamics
from raycal.models.model import Model
from raycal.streams import Streams


class Replay(Model):
    kind = "replay"
    forms = ("prediction",)
    plays_log = True

    @property
    def resume_points(self) -> list[np.ndarray]:
        """For each copy, the transitions at which a run may go on after a gap."""
        return self.starts

    def dynamics(self, copies: np.ndarray) -> Dynamics:
        return _Playback(self, copies)


class _Playback(Dynamics):
    def __init__(self, model: Replay, copies: np.ndarray) -> None:
        self.log, self.ends, self.resume_points = model.log, model.ends, model.resume_points
        self.copies, self.cursors = copies, np.zeros(len(copies), np.int64)
        self.zeros = np.zeros(len(copies), bool)

    def reset(self, runs: np.ndarray, transitions: np.ndarray) -> None:
        self.cursors[runs] = transitions

    def start_after(self, states: np.ndarray, actions: np.ndarray) -> None:
        raise InputError(
            "'replay' only plays its own log, and cannot simulate a table. Fit 'state-space' for that."
        )

    def next_starts(self, runs: np.ndarray) -> np.ndarray:
        """The next stretch, and after the last the first: no row comes twice before all have come once."""
        places = [(self.resume_points[self.copies[run]], self.cursors[run]) for run in runs]
        return np.array([own[own.searchsorted(own.dtype.type(cursor)) % len(own)] for own, cursor in places])

    def predict(self, states: np.ndarray, actions: np.ndarray, random: Streams) -> Step:
        log, now = self.log, self.cursors
        self.cursors = now + 1
        next_states = log.states.take(log.rows[now] + 1, 0)
        return Step(next_states, self.zeros, log.terminal[now], self.ends[self.copies, now], self.zeros)
