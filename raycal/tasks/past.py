"""What an agent sees of the past, beside the log's columns: means of earlier readings and actions.

The same code gives these features in a model, online and in deployment.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from raycal.kernels import kernel
from raycal.logs.log import Log
from raycal.logs.scaling import Scaling


class Window(NamedTuple):
    """The mean of a signal over some lags. The signals are the columns, and then the action columns.

    Lag 0 is the present reading, or the action that was taken last.
    """

    signal: int
    first: int
    stop: int


NOTHING = Window(0, 0, 0)


@dataclass(frozen=True, eq=False)
class PastFeatures:
    names: Sequence[str]
    windows: np.ndarray  # int64 [features, 2, 3]: each is one `Window` less another
    scaling: Scaling
    usual_action: np.ndarray  # float32 [action columns]: stands for those before an episode's start
    choices: np.ndarray | None  # what each discrete action stands for

    @classmethod
    def fit(cls, log: Log, features: dict[str, tuple[Window, Window]]) -> Self:
        """Past actions are scaled by their range, which an agent may use in full, and the rest as logged."""
        windows, usual = np.array(list(features.values()), np.int64), np.median(log.taken_values, axis=0)
        unscaled = cls(list(features), windows, Scaling(usual, usual), usual, log.action_values)
        scaling = Scaling.fit(unscaled.along(log).states[:, len(log.columns) :])
        actions = windows[:, 0, 0] - len(log.columns)
        low, high = log.action_bounds[:, actions[actions >= 0]]
        scaling.centre[actions >= 0], scaling.radius[actions >= 0] = (
            (low + high) / 2,
            np.where(high > low, (high - low) / 2, 1),
        )
        return replace(unscaled, scaling=scaling)

    def along(self, log: Log) -> Log:
        """The log as an agent would have seen it: with these features, and each action where chosen."""
        assert log.actions is not None
        if log.delay:
            known = log.rows + log.delay < log.bounds[log.episode + 1] - 1
            log = replace(log, actions=np.roll(log.actions, -log.delay, axis=0), delay=0).select(known)
        signals = np.hstack([log.states, np.tile(self.usual_action, (len(log.states), 1))])
        signals[log.rows + 1, len(log.columns) :] = log.taken_values
        features = _along(self.windows, signals, log.bounds)
        return replace(log, states=np.hstack([log.states, features]), columns=(*log.columns, *self.names))

    def to_data(self) -> dict[str, Any]:
        arrays = {"windows": self.windows, **vars(self.scaling), "usual_action": self.usual_action}
        choices = None if self.choices is None else self.choices.tolist()
        return {
            "names": list(self.names),
            **{name: array.tolist() for name, array in arrays.items()},
            "choices": choices,
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        centre, radius, usual = (
            np.array(data[name], np.float32) for name in ("centre", "radius", "usual_action")
        )
        choices = None if data["choices"] is None else np.array(data["choices"], np.float32)
        return cls(
            data["names"], np.array(data["windows"], np.int64), Scaling(centre, radius), usual, choices
        )


class Past:
    """Some runs' recent readings and actions. `states` [runs, columns + features] is what each acts on."""

    def __init__(self, features: PastFeatures, states: np.ndarray) -> None:
        self._features, (runs, columns) = features, states.shape
        width = columns + len(features.usual_action)
        self._ring = np.zeros((runs, features.windows[..., 2].max(), width), np.float32)
        self._now = 0
        self.states = np.zeros((runs, columns + len(features.names)), np.float32)
        self.restart(np.ones(runs, bool), states)

    def restart(self, ended: np.ndarray, states: np.ndarray) -> None:
        """The runs where `ended` is true begin an episode at their `states`, as if at rest."""
        columns = states.shape[1]
        self._ring[ended, :, :columns], self._ring[ended, :, columns:] = (
            states[ended, None],
            self._features.usual_action,
        )
        _observe(self._features.windows, self._ring, self._now, self.states)

    def add(self, actions: np.ndarray, next_states: np.ndarray) -> None:
        choices, columns = self._features.choices, next_states.shape[1]
        self._now = (self._now + 1) % self._ring.shape[1]
        newest = self._ring[:, self._now]
        newest[:, :columns], newest[:, columns:] = (
            next_states,
            actions if choices is None else choices[actions],
        )
        _observe(self._features.windows, self._ring, self._now, self.states)


@kernel(inline="always")
def _feature(windows: np.ndarray, rows: np.ndarray, now: int, oldest: int) -> float:
    value = 0.0
    for side in range(2):
        signal, first, stop = windows[side]
        for lag in range(first, stop):
            value += (1 - 2 * side) * np.float64(rows[max(now - lag, oldest), signal]) / (stop - first)
    return value


@kernel
def _observe(windows: np.ndarray, ring: np.ndarray, now: int, states: np.ndarray) -> None:
    columns = states.shape[1] - len(windows)
    for run in range(len(states)):
        states[run, :columns] = ring[run, now, :columns]
        for i in range(len(windows)):  # a negative row wraps round the ring
            states[run, columns + i] = _feature(windows[i], ring[run], now, -ring.shape[1])


@kernel
def _along(windows: np.ndarray, signals: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    features = np.empty((len(signals), len(windows)), np.float32)
    for episode in range(len(bounds) - 1):
        for row in range(bounds[episode], bounds[episode + 1]):
            for i in range(len(windows)):
                features[row, i] = _feature(windows[i], signals, row, bounds[episode])
    return features
