"""`model.simulate`: the mean response to a table's actions, setpoints and disturbances."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from raycal.errors import InputError
from raycal.logs.actions import nearest_choice
from raycal.logs.log import Log
from raycal.logs.names import find_column
from raycal.models.dynamics import Dynamics
from raycal.streams import Streams


def mean_response(
    dynamics: Dynamics, runs: int, log: Log, limits: np.ndarray, table: pd.DataFrame, warmup: int
) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"simulate takes a DataFrame with the log's columns, not a {type(table).__name__}.")
    if not isinstance(warmup, int | np.integer) or not log.delay < warmup <= len(table):
        raise InputError(
            f"warmup must be from {log.delay + 1} to the table's {len(table)} rows, not {warmup!r}."
        )
    read = _reader(table, log)
    replayed = np.isin(log.columns, log.disturbances)
    states = np.column_stack(
        [read(name, len(table) if name in log.disturbances else warmup) for name in log.columns]
    )
    actions = np.zeros(len(table), np.int64)
    if log.actions is not None:
        actions = np.column_stack([read(name, len(table) - 1) for name in log.action_columns])
        actions = actions if log.action_values is None else nearest_choice(actions, log.action_values)
        actions = np.roll(actions, log.delay, axis=0)

    dynamics.noisy = False
    dynamics.start_after(states[log.delay : warmup], actions[log.delay : warmup])
    random, now = Streams(range(runs), "simulate"), states[warmup - 1 : warmup].repeat(runs, 0)
    for row in range(warmup, len(table)):
        predicted = dynamics.predict(now, actions[row - 1 : row].repeat(runs, 0), random).next_states
        now[:] = np.where(replayed, states[row], predicted.clip(*limits))
        states[row] = now.mean(0, dtype=float)
    return pd.DataFrame(states, table.index, list(log.columns))


def _reader(table: pd.DataFrame, log: Log) -> Callable[[str, int], np.ndarray]:
    """A function that gives a column's first rows as numbers, and zeros for the rest. A gap is held."""
    given, labels = {str(name): name for name in table.columns}, log.preparation.get("labels", {})

    def read(name: str, rows: int) -> np.ndarray:
        cells = table[given[find_column(name, given)]].iloc[:rows]
        if name in labels:
            cells = cells.astype(str).map({word: code for code, word in enumerate(labels[name])})
        numbers = pd.to_numeric(cells, errors="coerce").astype(float)
        numbers = numbers.where(np.isfinite(numbers)).ffill().bfill()
        if numbers.isna().any():
            raise InputError(
                f"The column {name!r} has no number in the table's first {rows:,} rows. Fill it in."
            )
        return np.pad(numbers.to_numpy(np.float32), (0, len(table) - rows))

    return read
