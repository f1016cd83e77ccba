"""Logs from arrays of transitions."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from raycal.errors import InputError
from raycal.logs.log import Log

TILE = 4111  # rows; an odd count keeps a tile's columns out of each other's cache sets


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

    Integer actions [n] are indices among `choices`; others are continuous. Without `time_limit`, the
    longest episode sets it, and one episode that never ends is a continuing log.
    """
    count = len(states)
    if not count:
        raise InputError("The log holds no transitions.")
    states = np.asarray(states, np.float32).reshape(count, -1)
    next_states = np.asarray(next_states, np.float32).reshape(count, -1)
    terminated = np.asarray(terminated, bool)
    ends = terminated | np.asarray(truncated, bool)
    ends[:-1] |= ~chained(states, next_states)
    ends[-1] = True
    after = np.flatnonzero(ends) + 1
    if time_limit is None and (len(after) > 1 or terminated[-1]):
        time_limit = int(np.diff(after, prepend=0).max())

    action_columns: tuple[str, ...] = ()
    action_values = None
    if actions is not None:
        actions = np.asarray(actions)
        if actions.dtype.kind in "biu" and actions.size == count:
            actions = actions.astype(np.int64).ravel()
            action_values = np.arange(choices or actions.max() + 1, dtype=np.float32)[:, None]
        else:
            actions = actions.astype(np.float32).reshape(count, -1)
        width = actions.size // count
        action_columns = ("action",) if width == 1 else tuple(f"action_{i}" for i in range(width))
    return Log(
        states=np.insert(states, after, next_states[after - 1], axis=0),
        columns=tuple(columns or (f"obs_{i}" for i in range(states.shape[1]))),
        bounds=np.append(0, after + np.arange(1, len(after) + 1)),
        terminated=terminated[after - 1],
        resets=np.ones(len(after), bool),
        continuing=time_limit is None,
        time_limit=time_limit,
        actions=actions,
        action_columns=action_columns,
        action_values=action_values,
        rewards=None if rewards is None else np.asarray(rewards, np.float32).reshape(count),
    )


def chained(states: np.ndarray, next_states: np.ndarray) -> np.ndarray:
    """Whether each transition but the last leads to the state at which the following one begins."""
    same = (next_states[:-1] == states[1:]).all(axis=1)
    rest = np.flatnonzero(~same)
    # The two may have been printed with different digits.
    close = np.isclose(next_states[rest], states[rest + 1], rtol=1e-6, atol=0, equal_nan=True)
    same[rest] = close.all(axis=1)
    return same


def side_by_side(columns: Sequence[np.ndarray], rows: np.ndarray | None = None) -> np.ndarray:
    """Columns as one float32 array [rows, columns], turned in tiles that fit the processor's cache."""
    count = len(columns[0]) if rows is None else len(rows)
    result = np.empty((count, len(columns)), np.float32)

    def turn(begins: range) -> None:
        tile = np.empty((len(columns), TILE), np.float32)
        for begin in begins:
            size = min(TILE, count - begin)
            part: slice | np.ndarray = slice(begin, begin + size)
            if rows is not None:
                part = rows[part]
                if part[-1] - part[0] == size - 1:
                    part = slice(part[0], part[-1] + 1)
            for position, column in enumerate(columns):
                tile[position, :size] = column[part]
            result[begin : begin + size] = tile[:, :size].T

    begins = range(0, count, TILE)
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        list(threads.map(turn, (begins[i : i + 16] for i in range(0, len(begins), 16))))
    return result
