"""Logged actions: categorical codes, discrete levels and bins (Jeeva 3.1), dead time, and their rewards."""

from collections.abc import Collection
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from raycal.errors import InputError
from raycal.logs.formats import cells
from raycal.logs.formats.raw_table import RawTable
from raycal.logs.log import Log
from raycal.logs.names import natural_key

MAX_LEVELS = 16
MAX_CHOICES = 1024
Labels = dict[str, list[str]]  # for each categorical column, its words in the order of their codes


def read_column(
    table: RawTable, name: str, values: pa.Array, labels: Labels | None, is_mode: bool = False
) -> np.ndarray:
    """A column as numbers. With `labels`, words such as `left` and `right` get codes, which it records."""
    readings = table.readings(name, values)
    if labels is None:
        return readings
    if name not in labels:
        if not cells.is_text(values):
            return readings
        words = set(cells.factorise(values.filter(np.isnan(readings)))[1]) - set(table.options.missing)
        words = {word for word in words if word.lower() not in cells.NA_VALUES or word.lower() == "none"}
        numbers = len(np.unique(readings[~np.isnan(readings)]))
        # A few words among numbers are faults, such as `Shutdown`.
        if not words or numbers > 2 or np.isnan(readings).mean() < 0.1 or len(words) > MAX_CHOICES:
            return readings
        words |= set(cells.factorise(values.filter(~np.isnan(readings)))[1])
        labels[name] = sorted(words, key=natural_key)
    codes, found = cells.factorise(values)
    index = {label: position for position, label in enumerate(labels[name])}
    # A mode that the training log never showed is none of the known ones.
    new = -1 if is_mode else np.nan
    numbered = [index.get(label, np.nan if label.lower() in cells.NA_VALUES else new) for label in found]
    return np.array([*numbered, np.nan], np.float32)[codes]


def discrete_levels(values: np.ndarray) -> np.ndarray | None:
    """The distinct rows of `values` [n, columns] if they are few enough to be discrete, and else None."""
    if len(np.unique(values[:1000], axis=0)) > MAX_LEVELS:
        return None
    found = np.unique(values, axis=0) if values.shape[1] > 1 else np.unique(values)[:, None]
    repeated = 2 * len(found) <= len(values) or np.array_equal(found, np.rint(found))
    return found if len(found) <= MAX_LEVELS and repeated else None


def column_levels(
    actions: dict[str, np.ndarray], bins: int | None, ranges: Collection[str], labels: Labels
) -> dict[str, np.ndarray]:
    """The action columns that stay on the few values that they take, with those values."""
    for name in labels.keys() & ranges:
        raise InputError(f"The action {name!r} holds words, so --range cannot apply to it.")
    levels: dict[str, np.ndarray] = {}
    for name, values in actions.items():
        values = values[~np.isnan(values)]
        if len(values) and name not in ranges:
            found = np.unique(values)[:, None] if name in labels else discrete_levels(values[:, None])
            levels |= {} if found is None else {name: found[:, 0]}
    beside_continuous = len(levels) < len(actions)
    if bins == 0:
        return {name: v for name, v in levels.items() if beside_continuous and v.tolist() == [0, 1]}
    if bins is None or beside_continuous:
        return levels
    # With no continuous action, the bins can only be meant to merge levels.
    return {name: found for name, found in levels.items() if len(found) <= bins or name in labels}


def require_varied(log: Log) -> None:
    """Refuse a log that takes one action throughout."""
    if log.actions is not None and not np.ptp(log.actions, axis=0).any():
        raise InputError(
            f"The action {', '.join(map(repr, log.action_columns))} never changes in the log, so nothing "
            "shows what another would do. Name another column with --action, or use a longer log."
        )


def discretise_actions(log: Log, table: RawTable, fitted: dict[str, Any], indices: bool) -> Log:
    """The log with discrete actions, if they take few levels or --bins asks for it.

    With `indices`, whole numbers from 0 are their own indices. The decisions are recorded in `fitted`.
    """
    if log.actions is None:
        return log
    bins, is_training = table.options.bins, "choices" not in fitted
    if bins and log.action_ranges:
        log = _within_ranges(log, table)
    assert log.actions is not None
    if is_training:
        require_varied(log)
        columns = dict(zip(log.action_columns, log.actions.T, strict=True))
        levels = column_levels(columns, bins, log.action_ranges, fitted["labels"])
        choices = None
        if bins:
            choices = _bin_centres(log, bins, levels)
        elif bins is None and not log.action_ranges:
            choices = _logged_choices(log.actions, table.choices, indices)
        fitted["choices"] = None if choices is None else choices.tolist()
        if choices is None and (varied := {n: v.tolist() for n, v in levels.items() if len(v) > 1}):
            fitted["levels"] = varied
            for name, values in varied.items():
                if name not in fitted["labels"]:
                    spelled = ", ".join(f"{value:g}" for value in values)
                    table.note(
                        f"{name!r} keeps to its levels {spelled}. If it is continuous, give --range.", 20
                    )
    if fitted["choices"] is None:
        return replace(log, action_levels=fitted.get("levels", {}))
    choices = np.array(fitted["choices"], np.float32)
    log = replace(log, actions=nearest_choice(log.actions, choices), action_values=choices)
    if is_training and not np.ptp(log.taken_values, axis=0).any():
        raise InputError(
            f"All logged actions fall into one of the {bins} bins. Narrow --range, or raise --bins."
        )
    return log


def _within_ranges(log: Log, table: RawTable) -> Log:
    """Without the transitions whose action no bin stands for. The nearest bin would falsify its effect."""
    low, high = log.action_bounds
    inside = ((log.taken_values >= low) & (log.taken_values <= high)).all(axis=1)
    if inside.all():
        return log
    if not inside.any():
        raise InputError(
            "No logged action lies within --range, so no bin has data. Widen it, or drop --bins."
        )
    table.note(
        f"{np.sum(~inside):,} transitions have an action outside --range and its bins, and are left out."
    )
    log = log.select(inside)
    return replace(log, resets=log.resets | ~log.resets.any())


def _bin_centres(log: Log, bins: int, levels: dict[str, np.ndarray]) -> np.ndarray:
    """The logged combinations of bins and levels. A declared range has all its bins, logged or not."""
    low, high = log.action_bounds
    width = (high - low) / bins
    index = np.minimum((log.taken_values - low) // np.where(width > 0, width, 1), bins - 1)
    kept = [name in levels for name in log.action_columns]
    declared = [name in log.action_ranges for name in log.action_columns]
    index = np.unique(np.where(declared, 0, np.where(kept, log.taken_values, index)), axis=0)
    if (count := len(index) * bins ** sum(declared)) > MAX_CHOICES:
        raise InputError(f"--bins {bins} gives {count:,} choices. Keep to {MAX_CHOICES:,} or fewer.")
    offsets = np.array(list(product(*(range(bins if is_declared else 1) for is_declared in declared))))
    index = np.unique((index[:, None] + offsets.astype(np.float32)).reshape(count, -1), axis=0)
    return np.where(kept, index, low + (index + 0.5) * width).astype(np.float32)


def _logged_choices(values: np.ndarray, declared: range | None, indices: bool) -> np.ndarray | None:
    if indices and values.shape[1] == 1 and np.array_equal(values, np.rint(values)):
        taken = np.unique(values)
        if declared and len(declared) <= MAX_CHOICES and np.isin(taken, declared).all():
            return np.array(declared, np.float32)[:, None]
        if taken[0] >= 0 and taken[-1] < min(MAX_CHOICES, max(MAX_LEVELS, 2 * len(taken))):
            # Without a 0, nothing says where the numbering starts, so only what was taken is known to exist.
            return (np.arange(taken[-1] + 1, dtype=np.float32) if taken[0] == 0 else taken)[:, None]
    return discrete_levels(values)


def nearest_choice(values: np.ndarray, choices: np.ndarray) -> np.ndarray:
    if choices.shape[1] == 1:
        return np.searchsorted((choices[1:, 0] + choices[:-1, 0]) / 2, values[:, 0], side="right")
    span = np.maximum(np.ptp(choices, axis=0), 1e-30)
    parts = np.array_split(values, 1 + values.size * len(choices) // 4_000_000)
    return np.concatenate([np.square((part[:, None] - choices) / span).sum(2).argmin(1) for part in parts])


def with_delay(log: Log, delay: int) -> Log:
    """The log with dead time: each action acts `delay` steps after it was chosen."""
    if not delay or log.actions is None:
        return log
    known = log.rows - log.bounds[log.episode] >= delay
    if not known.any():
        raise InputError(f"--delay {delay} is longer than every episode of the log.")
    sampled = None if log.sampled_actions is None else np.roll(log.sampled_actions, delay, axis=0)
    delayed = replace(
        log, actions=np.roll(log.actions, delay, axis=0), sampled_actions=sampled, delay=delay
    ).select(known)
    return replace(delayed, resets=log.resets[log.lengths > delay])


def with_expression_rewards(log: Log, expression: str | None) -> Log:
    """The log with its rewards computed from the reward expression."""
    log = replace(log, reward_expression=expression)
    reward = log.reward_function()
    if reward is None or log.actions is None:
        return log
    values = log.actions if log.action_values is None else log.action_values[log.actions]
    # Every row but the first is taken as a next state, which spares a copy of the states.
    row_actions = np.zeros((len(log.states) - 1, values.shape[1]), np.float32)
    row_actions[log.rows] = values
    rewards = reward(log.states[1:], row_actions)[log.rows]
    if not np.isfinite(rewards).all():
        raise InputError(
            f"The reward {expression} is not a finite number for {np.sum(~np.isfinite(rewards)):,} of the "
            "log's transitions. Guard its divisions, roots and logarithms, say with max(x, 0.001)."
        )
    return replace(log, rewards=rewards)
