"""A log as time series: the scaled signals that a model with memory reads, and a copy's stretches of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from raycal.logs.scaling import Scaling
from raycal.models.blocks import SplitLog

MAX_ROWS, PIECE = 50_000, 2500  # of a longer log, a copy learns from evenly spaced pieces
RUN = 500  # successive rows of a sample
MAX_READING_LAGS, MAX_INPUT_LAGS = 48, 192
# The lags that all readings, and all actions or all disturbances, may have between them.
READINGS_BUDGET, INPUTS_BUDGET = 320, 192
MAX_KEY_OUTPUTS = 4


@dataclass(frozen=True)
class Signals:
    """In this order: the outputs, the disturbances other than setpoints, and the actions."""

    split: SplitLog

    @cached_property
    def columns(self) -> np.ndarray:
        """The log's column behind each output and disturbance."""
        log = self.split.log
        read = [i for i, name in enumerate(log.columns) if name not in log.setpoints]
        return np.array(sorted(read, key=lambda i: log.columns[i] in log.disturbances), np.int64)

    @property
    def outputs(self) -> int:
        return len(self.split.log.columns) - len(self.split.log.disturbances)

    @cached_property
    def key_outputs(self) -> list[int]:
        """The outputs that are modelled one by one, with the most care: above all those that are scored."""
        named = np.flatnonzero(np.isin(self.columns, self.split.log.scored_columns)).tolist()
        return list(range(self.outputs)) if self.outputs <= MAX_KEY_OUTPUTS else named[: 2 * MAX_KEY_OUTPUTS]

    @cached_property
    def switches(self) -> np.ndarray:
        """bool [outputs]: those that are only ever at one of two values, such as a mode."""
        states, task = self.split.log.states, self.split.task
        sample = states[:: len(states) // MAX_ROWS + 1]
        return ((sample == task.low) | (sample == task.high)).all(0)[self.columns[: self.outputs]]

    @property
    def categorical(self) -> bool:
        """Whether the actions are labels, and not amounts. Each then has a signal of its own."""
        log = self.split.log
        return log.discrete and (not log.continuing or bool(log.preparation.get("labels")))

    @cached_property
    def scaling(self) -> Scaling:
        log, states = self.split.log, self.split.task.scaling
        centre, radius = [states.centre[self.columns]], [states.radius[self.columns]]
        if self.categorical:
            centre, radius = (
                [*centre, np.zeros(self.levels.shape[1])],
                [*radius, np.ones(self.levels.shape[1])],
            )
        elif log.actions is not None:
            actions = Scaling.fit(log.taken_values)
            centre, radius = [*centre, actions.centre], [*radius, actions.radius]
        return Scaling(np.concatenate(centre, dtype=float), np.concatenate(radius, dtype=float))

    @cached_property
    def levels(self) -> np.ndarray:
        """[choices, action signals]: what each discrete action stands for. A log without actions has one."""
        values = self.split.log.action_values
        if values is None:
            return np.zeros((1, 0))
        return np.eye(len(values))[:, 1:] if self.categorical else values.astype(float)

    def may_be_delayed(self, outputs: list[int]) -> np.ndarray:
        """bool [signals]. These outputs' own past has no dead time, and --delay settles the actions'."""
        place = np.arange(len(self.scaling.centre))
        return ~np.isin(place, outputs) & ((place < len(self.columns)) | (self.split.log.delay == 0))

    def of(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """float64 [n, signals], from states and actions as a `Batch` has them."""
        amounts = actions if actions.ndim == 2 else self.levels[actions]
        return self.scaling.apply(np.hstack([states[:, self.columns], amounts], dtype=float))

    def logged(self, transitions: np.ndarray) -> np.ndarray:
        """The signals along successive transitions, and at the state after them, where the action is held."""
        log = self.split.log
        actions = np.zeros(len(transitions), np.int64) if log.actions is None else log.actions[transitions]
        rows = np.append(log.rows[transitions], log.rows[transitions[-1]] + 1)
        return self.of(log.states[rows], np.concatenate([actions, actions[-1:]]))

    @cached_property
    def idle(self) -> np.ndarray:
        """The action signals before an episode's start. NaN for a plant, which was under its first action."""
        log, first = self.split.log, len(self.columns)
        nothing = np.full(len(self.scaling.centre) - first, np.nan if log.continuing else 0.0)
        if log.actions is not None and not self.categorical:
            nothing = nothing.clip(log.taken_values.min(0), log.taken_values.max(0))
        return (nothing - self.scaling.centre[first:]) / self.scaling.radius[first:]


@dataclass(frozen=True)
class Series:
    """One copy's unbroken stretches, one after another. No row's past reaches into its held-out block."""

    values: np.ndarray  # float64 [rows, signals]
    age: np.ndarray  # int64 [rows]: how many rows of its stretch come before it
    logged: np.ndarray  # bool [rows]: false for those that stand for the idle time before an episode
    # bool [rows]: no key output is at a stop next, or was lately, which hides how far it would go.
    unsaturated: np.ndarray
    lags: np.ndarray  # int64 [signals]: how many of its values a model may read, the present one included

    @classmethod
    def of(cls, signals: Signals, copy: int, limits: np.ndarray, max_lag: int | None) -> Self:
        """`limits` [outputs, 2] are where the outputs stop."""
        log = signals.split.log
        own = np.flatnonzero(signals.split.blocks != copy)
        own = own[_spread(len(own), MAX_ROWS, PIECE)]
        stretches = np.split(own, np.flatnonzero(np.diff(log.rows[own]) != 1) + 1)
        lags = _lag_limits(signals, np.array([len(each) for each in stretches]), max_lag)
        parts, idle_rows = [], []
        for each in stretches:
            values = signals.logged(each)
            is_start = not log.continuing and log.rows[each[0]] == log.bounds[log.episode[each[0]]]
            idle_rows.append((lags.max() - 1) * is_start)
            idle = np.append(values[0, : len(signals.columns)], signals.idle)
            parts.append(np.vstack([np.tile(idle, (idle_rows[-1], 1)), values]))
        lengths = list(map(len, parts))
        age = np.concatenate([np.arange(length) for length in lengths])
        values = np.asfortranarray(np.vstack(parts))
        unsaturated = _unsaturated(values[:, signals.key_outputs], limits[signals.key_outputs], lags[0])
        return cls(values, age, age >= np.repeat(idle_rows, lengths), unsaturated, lags)

    def rows(self, lags: int, most: int = MAX_ROWS, saturated: bool = False) -> np.ndarray:
        """At most so many of the rows that have these lags and a next row, in runs of successive ones."""
        whole = self.logged & (self.age >= lags - 1) & (np.roll(self.age, -1) > 0)
        enough = 2 * np.sum(whole & self.unsaturated) > whole.sum()
        rows = np.flatnonzero(whole if saturated or not enough else whole & self.unsaturated)
        return rows[_spread(len(rows), most, RUN)]

    def sample(self, most: int) -> Self:
        """About so many of the rows, in evenly spaced pieces."""
        rows = np.flatnonzero(_spread(len(self.age), most, max(PIECE, 4 * self.lags.max())))
        breaks = np.diff(rows, prepend=-2) != 1
        since = np.arange(len(rows)) - np.flatnonzero(breaks)[breaks.cumsum() - 1]
        values = np.asfortranarray(self.values[rows])
        age = np.minimum(self.age[rows], since)
        return type(self)(values, age, self.logged[rows], self.unsaturated[rows], self.lags)

    def changes(self, outputs: list[int], rows: np.ndarray) -> np.ndarray:
        return self.values[rows[:, None] + 1, outputs] - self.values[rows[:, None], outputs]

    def with_signal(self, signal: int, values: np.ndarray) -> Self:
        changed = self.values.copy("F")
        changed[:, signal] = values
        return replace(self, values=changed)


def _unsaturated(outputs: np.ndarray, limits: np.ndarray, lags: int) -> np.ndarray:
    stops = np.append(0, ((outputs < limits[:, 0] + 1e-6) | (outputs > limits[:, 1] - 1e-6)).any(1).cumsum())
    rows = np.arange(len(outputs))
    return stops[np.minimum(rows + 2, len(rows))] == stops[np.maximum(rows + 1 - lags, 0)]


def _spread(count: int, most: int, piece: int) -> np.ndarray:
    """bool [count]: about `most` of them, in evenly spaced pieces of this length."""
    share = most / max(count, 1)
    return np.arange(count) // piece * share % 1 < share


def windows(values: np.ndarray, rows: np.ndarray, lags: int) -> np.ndarray:
    """[rows, lags]: one signal at each of these rows, and at the rows before, newest first."""
    return sliding_window_view(values, lags)[rows - lags + 1, ::-1]


def _lag_limits(signals: Signals, lengths: np.ndarray, max_lag: int | None) -> np.ndarray:
    """The rows that only fill a memory are lost to the fit, so short stretches get a short memory."""
    typical = np.sort(lengths)[np.searchsorted(np.sort(lengths).cumsum(), lengths.sum() / 2)]
    signal_count, read = len(signals.scaling.centre), len(signals.columns)
    most = min(typical // (6 if signals.split.log.continuing else 3), lengths.sum() // (5 * signal_count))
    limits = np.empty(signal_count, np.int64)
    limits[: signals.outputs] = min(most, MAX_READING_LAGS, max(2, READINGS_BUDGET // signals.outputs))
    for inputs in (limits[signals.outputs : read], limits[read:]):
        usual = min(most, MAX_INPUT_LAGS, max(2, INPUTS_BUDGET // max(1, len(inputs))))
        inputs[:] = min(max_lag + 1, typical // 2) if max_lag is not None else usual
    return np.maximum(limits if max_lag is None else np.minimum(limits, max_lag + 1), 1)
