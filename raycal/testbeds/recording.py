"""Recording the transitions that a policy makes in a batch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from raycal.batch import Batch, Step


class Transitions(NamedTuple):
    """Each array is [steps, runs, ...], or [n, ...] after `where`."""

    states: np.ndarray
    actions: np.ndarray
    next_states: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    outside: np.ndarray

    def where(self, index: object) -> Transitions:
        return Transitions(*(array[index] for array in self))  # type: ignore[call-overload]


class Recorder:
    """Wraps a `Batch`, and records up to `steps` of its steps in `transitions`."""

    def __init__(self, batch: Batch, steps: int) -> None:
        self._batch, self._steps, self._time = batch, steps, 0

    @property
    def states(self) -> np.ndarray:
        return self._batch.states

    def step(self, actions: np.ndarray) -> Step:
        states = self._batch.states.copy()
        step = self._batch.step(actions)
        values = (states, actions, *step)
        if self._time == 0:
            self.transitions = Transitions(*(np.zeros((self._steps, *v.shape), v.dtype) for v in values))
        for array, value in zip(self.transitions, values, strict=True):
            array[self._time] = value
        self._time += 1
        return step


def record_actions(batch: Batch, actions: np.ndarray) -> Transitions:
    """Take `actions` [steps, runs, ...] in turn."""
    recorder = Recorder(batch, len(actions))
    for action in actions:
        recorder.step(action)
    return recorder.transitions
