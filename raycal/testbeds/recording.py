"""Keeping every transition that a policy makes in a batch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from raycal.batch import Batch, Step
from raycal.streams import Streams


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
    """A `Batch` that passes up to `steps` steps on to `batch`, and keeps them."""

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


def random_actions(space: spaces.Space, steps: int, seeds: list[int]) -> np.ndarray:
    """[steps, runs, ...], uniform over the space. An unbounded action stays within 2 of its bound, or 1 of 0."""
    streams = Streams(seeds, "random policy")
    if isinstance(space, spaces.Discrete):
        return (streams.uniform(steps).T * space.n).astype(np.int64, order="C")
    assert isinstance(space, spaces.Box)
    below, above = space.bounded_below, space.bounded_above
    low = np.where(below, space.low, np.where(above, space.high - 2, -1))
    high = np.where(above, space.high, low + 2)
    shares = streams.uniform(steps * len(low)).reshape(len(seeds), steps, -1).swapaxes(0, 1)
    return (low + (high - low) * shares).astype(np.float32, order="C")
