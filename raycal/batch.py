"""The one stepping interface between agents and the places where they run."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import gymnasium
import numpy as np

from raycal.tasks.past import Past, PastFeatures

Ints = Sequence[int]  # a copy or a seed for each run


class Step(NamedTuple):
    """One step of every run. The arrays are overwritten by the next step: copy what you keep."""

    next_states: np.ndarray  # float32 [runs, columns]; the final state where an episode ended
    rewards: np.ndarray  # float32 [runs]; for prediction, the target's next reading
    terminated: np.ndarray  # bool [runs]
    truncated: np.ndarray  # bool [runs]; never together with terminated
    # bool [runs]: the step was out of distribution. In an episodic task such a step terminates, and its
    # reward holds the forfeit for the steps that were left to the time limit.
    outside: np.ndarray

    @classmethod
    def empty(cls, runs: int, columns: int) -> Self:
        flags = np.zeros((3, runs), bool)
        return cls(np.zeros((runs, columns), np.float32), np.zeros(runs, np.float32), *flags)


class Batch(Protocol):
    """Independent runs in lock-step, in the log's own units. One whose episode ends restarts at once."""

    @property
    def states(self) -> np.ndarray:
        """float32 [runs, columns]: what each run acts on next. Overwritten by every step."""

    def step(self, actions: np.ndarray) -> Step:
        """`actions` is finite: int64 [runs], or float32 [runs, action columns]. Prediction ignores it."""


class BatchWithPast:
    """A `Batch` whose states end in features of each run's past."""

    def __init__(self, batch: Batch, features: PastFeatures) -> None:
        self.batch, self._past = batch, Past(features, batch.states)
        self.states = self._past.states

    def step(self, actions: np.ndarray) -> Step:
        step = self.batch.step(actions)
        self._past.add(actions, step.next_states)
        seen = step._replace(next_states=self.states.copy())
        if (ended := step.terminated | step.truncated).any():
            self._past.restart(ended, self.batch.states)
        return seen


class World(Protocol):
    """Where runs take place: the copies of a model, a true environment, or a later log."""

    def batch(self, copies: Ints, seeds: Ints) -> Batch:
        """One run for each copy and seed, started. A run depends on its own copy, seed and actions alone."""

    def env(self, copy: int = 0) -> gymnasium.Env:
        """A single run. `info.get("outside")` is true for an out-of-distribution step."""
