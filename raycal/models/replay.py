"""Stretches of the log itself: with no actions, the baseline that a learned model has to beat."""

import numpy as np

from raycal.batch import Step
from raycal.models.model import Model
from raycal.models.simulator import Dynamics, Slots


class Replay(Model):
    kind = "replay"
    forms = ("prediction",)

    @property
    def sequels(self) -> list[np.ndarray]:
        """For each copy, the transitions at which a run may go on after a cut."""
        return self.starts

    def dynamics(self, slots: Slots, out: Step) -> Dynamics:
        return _Playback(self, slots, out)


class _Playback(Dynamics):
    def __init__(self, model: Replay, slots: Slots, out: Step) -> None:
        super().__init__(slots, out)
        self.log, self.ends, self.sequels = model.log, model.ends, model.sequels
        self.cursors = np.zeros(len(slots.copies), np.int64)

    def place(self, runs: np.ndarray, transitions: np.ndarray) -> None:
        self.cursors[runs] = transitions

    def sequel(self, runs: np.ndarray) -> np.ndarray | None:
        """The next stretch, and after the last the first: no row comes twice before all have come once."""
        places = [(self.sequels[self.slots.copies[run]], self.cursors[run]) for run in runs]
        return np.array([own[own.searchsorted(own.dtype.type(cursor)) % len(own)] for own, cursor in places])

    def step(self) -> None:
        out = self.out
        out.next_states[:] = self.log.states[self.log.rows[self.cursors] + 1]
        out.terminated[:] = self.log.terminal[self.cursors]
        out.truncated[:] = self.ends[self.slots.copies, self.cursors]
        out.rewards[:] = out.outside[:] = 0
        self.cursors += 1
