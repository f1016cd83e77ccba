"""Stretches of the log itself: with no actions, the baseline that a learned model has to beat."""

import numpy as np

from raycal.batch import Step
from raycal.models.model import Model
from raycal.models.simulator import Dynamics
from raycal.streams import Streams


class Replay(Model):
    kind = "replay"
    forms = ("prediction",)

    def dynamics(self, copies: np.ndarray) -> Dynamics:
        return _Playback(self, copies)


class _Playback(Dynamics):
    def __init__(self, model: Model, copies: np.ndarray) -> None:
        self.log, self.ends, self.copies = model.log, model.ends, copies
        self.cursors = np.zeros(len(copies), np.int64)

    def place(self, runs: np.ndarray, transitions: np.ndarray) -> None:
        self.cursors[runs] = transitions

    def step(self, states: np.ndarray, actions: np.ndarray, streams: Streams, out: Step) -> None:
        out.next_states[:] = self.log.states[self.log.rows[self.cursors] + 1]
        out.terminated[:] = self.log.terminal[self.cursors]
        out.truncated[:] = self.ends[self.copies, self.cursors]
        out.rewards[:] = out.outside[:] = 0
        self.cursors += 1
