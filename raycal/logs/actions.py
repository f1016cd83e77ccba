"""Logged actions: categorical codes, discrete levels and bins (Jeeva 3.1), dead time, and their rewards."""

from dataclasses import replace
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


def discretise_actions(log: Log, bins: int | None, fitted: dict[str, Any], indices: bool) -> Log:
    """The log with discrete actions, if they take few levels or `bins` asks for it.

    With `indices`, whole numbers from 0 are their own indices. The choices are recorded in `fitted`.
    """
    values = log.actions
    if values is None:
        return log
    if "choices" not in fitted:
        choices = _fit_choices(values, bins, indices)
        if (len(choices) < 2) if choices is not None else not np.ptp(values, axis=0).any():
            raise InputError(
                f"The action {', '.join(map(repr, log.action_columns))} never changes in the log, so nothing "
                "shows what another would do. Name another column with --action, or use a longer log."
            )
        fitted["choices"] = None if choices is None else choices.tolist()
    if fitted["choices"] is None:
        return log
    choices = np.array(fitted["choices"], np.float32)
    return replace(log, actions=_nearest_choice(values, choices), action_values=choices)


def _fit_choices(values: np.ndarray, bins: int | None, indices: bool) -> np.ndarray | None:
    if bins == 0:
        return None
    if bins is not None:
        low, width = values.min(0), np.ptp(values, axis=0) / bins
        index = np.minimum((values - low) // np.where(width > 0, width, 1), bins - 1)
        centres = low + (np.unique(index, axis=0) + 0.5) * width
        if len(centres) > MAX_CHOICES:
            raise InputError(
                f"--bins {bins} gives {len(centres):,} choices. Keep to {MAX_CHOICES:,} or fewer."
            )
        return centres.astype(np.float32)
    integers = values.shape[1] == 1 and np.array_equal(values, np.rint(values)) and values.min() >= 0
    if indices and integers and values.max() < min(MAX_CHOICES, max(MAX_LEVELS, 2 * len(np.unique(values)))):
        return np.arange(values.max() + 1, dtype=np.float32)[:, None]
    return discrete_levels(values)


def _nearest_choice(values: np.ndarray, choices: np.ndarray) -> np.ndarray:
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
    delayed = replace(log, actions=np.roll(log.actions, delay, axis=0), delay=delay).select(known)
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
