"""Mapping a log's columns and actions onto an environment's observations and actions."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from raycal.errors import InputError
from raycal.logs.log import Log
from raycal.logs.names import name_suggests, natural_key


def logged_columns(log: Log) -> list[str]:
    """Reading a log drops observations that never change, and the environment still has them."""
    dropped = [column for column in log.reading.get("dropped_columns", ()) if name_suggests("state", column)]
    return [*log.columns, *dropped]


def match_columns(log: Log, columns: Sequence[str], name: str) -> np.ndarray | None:
    """The observation behind each of the log's columns, or None where they are the same."""
    logged = logged_columns(log)
    if set(logged) == set(columns):
        logged = list(columns)
    elif len(log.columns) < len(logged) == len(columns):
        logged.sort(key=natural_key)
    elif len(log.columns) != len(columns):
        raise InputError(
            f"The log has {len(log.columns)} observation columns and {name} has {len(columns)}. "
            "Give the environment that the log came from; `raycal inspect` shows which columns were read."
        )
    kept = [logged.index(column) for column in log.columns]
    return None if kept == list(range(len(columns))) else np.array(kept)


def match_actions(log: Log, space: spaces.Space, name: str, start: int = 0) -> np.ndarray | None:
    """The environment's action for each of the log's discrete ones, or None where they are the same.

    A discrete `space` counts from 0, where the environment's own counts from `start`.
    """
    if log.actions is None:
        raise InputError(f"The log has no actions to take in {name}. Check a prediction on a later log.")
    values = log.action_values
    width = (log.actions if values is None else values).shape[1]
    if isinstance(space, spaces.Box):
        if width != space.shape[0]:
            raise InputError(f"The log has {width} action columns and {name} takes {space.shape[0]}.")
        return None if values is None else values.clip(space.low, space.high).astype(space.dtype)

    assert isinstance(space, spaces.Discrete)
    if values is None:
        raise InputError(f"The log's actions are continuous, and {name} takes one of {space.n} choices.")
    indices = np.arange(space.n)
    for numbers in (values[:, 0] - start, values[:, 0]):  # the environment's own numbers, or else indices
        if width == 1 and np.isin(numbers, indices).all():
            return None if np.array_equal(numbers, indices) else numbers.astype(np.int64)
    if len(values) != space.n:
        raise InputError(f"The log has {len(values)} different actions and {name} takes one of {space.n}.")
    return None  # other labels for the same choices, such as torques of -1, 0 and 1, in the same order
