"""Building a Log, and its arrays, from data in memory."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from raycal.errors import InputError
from raycal.logs.log import Log

TILE_ROWS = 4111  # rows; an odd count keeps a tile's columns out of each other's cache sets


def from_transitions(
    states: np.ndarray,
    actions: np.ndarray | None,
    rewards: np.ndarray | None,
    next_states: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    *,
    time_limit: int | None = None,
    choices: int | None = None,
    columns: Sequence[str] | None = None,
) -> Log:
    """The log of transitions that are in order. A flag or a break in the chain of states ends an episode.

    Integer actions [n] are discrete: indices among `choices`, or without it their own values. Others are
    continuous. Without `time_limit`, the longest episode sets it, and one that never ends is continuing.
    """
    count = len(states)
    if not count:
        raise InputError("The log holds no transitions.")
    states = np.asarray(states, np.float32).reshape(count, -1)
    next_states = np.asarray(next_states, np.float32).reshape(count, -1)
    terminated = np.asarray(terminated, bool)
    ends = terminated | np.asarray(truncated, bool)
    ends[:-1] |= ~is_chained(states, next_states)
    ends[-1] = True
    stops = np.flatnonzero(ends) + 1
    if time_limit is None and (len(stops) > 1 or terminated[-1]):
        time_limit = int(np.diff(stops, prepend=0).max())

    action_columns: tuple[str, ...] = ()
    action_values = None
    if actions is not None:
        actions = np.asarray(actions)
        if actions.dtype.kind in "biu" and actions.size == count:
            actions = actions.astype(np.int64).ravel()
            values = np.arange(choices or actions.max() + 1)
            if not choices and actions.min() != 0:
                values, actions = np.unique(actions, return_inverse=True)
            elif actions.min() < 0 or actions.max() >= len(values):
                raise InputError(
                    f"With `choices`, actions are indices from 0 to {len(values) - 1}, and these run from "
                    f"{actions.min()} to {actions.max()}. Count them from 0, or leave `choices` out."
                )
            action_values = values.astype(np.float32)[:, None]
        else:
            actions = actions.astype(np.float32).reshape(count, -1)
        width = actions.size // count
        action_columns = ("action",) if width == 1 else tuple(f"action_{i}" for i in range(width))
    return Log(
        states=np.insert(states, stops, next_states[stops - 1], axis=0),
        columns=tuple(columns or (f"obs_{i}" for i in range(states.shape[1]))),
        bounds=np.append(0, stops + np.arange(1, len(stops) + 1)),
        terminated=terminated[stops - 1],
        resets=np.ones(len(stops), bool),
        continuing=time_limit is None,
        time_limit=time_limit,
        actions=actions,
        action_columns=action_columns,
        action_values=action_values,
        rewards=None if rewards is None else np.asarray(rewards, np.float32).reshape(count),
    )


def is_chained(states: np.ndarray, next_states: np.ndarray) -> np.ndarray:
    """For each transition but the last, whether its next state is the state of the following one."""
    same = (next_states[:-1] == states[1:]).all(axis=1)
    rest = np.flatnonzero(~same)
    # The two may have been printed with different digits.
    close = np.isclose(next_states[rest], states[rest + 1], rtol=1e-6, atol=0, equal_nan=True)
    same[rest] = close.all(axis=1)
    return same


def stack_columns(columns: Sequence[np.ndarray], rows: np.ndarray | None = None) -> np.ndarray:
    """Columns as one float32 array [rows, columns], transposed in tiles that fit the processor's cache."""
    count = len(columns[0]) if rows is None else len(rows)
    result = np.empty((count, len(columns)), np.float32)

    def transpose(begins: range) -> None:
        tile = np.empty((len(columns), TILE_ROWS), np.float32)
        for begin in begins:
            size = min(TILE_ROWS, count - begin)
            part: slice | np.ndarray = slice(begin, begin + size)
            if rows is not None:
                part = rows[part]
                if part[-1] - part[0] == size - 1:
                    part = slice(part[0], part[-1] + 1)
            for position, column in enumerate(columns):
                tile[position, :size] = column[part]
            result[begin : begin + size] = tile[:, :size].T

    begins = range(0, count, TILE_ROWS)
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        list(threads.map(transpose, (begins[i : i + 16] for i in range(0, len(begins), 16))))
    return result
