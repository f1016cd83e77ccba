"""`model.simulate`: the mean response to a table's actions, setpoints and disturbances."""

import numpy as np
import pandas as pd

from raycal.errors import InputError
from raycal.logs.log import Log
from raycal.logs.scenario import read_scenario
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
    states, actions = read_scenario(table, log, warmup)
    dynamics.noisy = False
    dynamics.start_after(states[log.delay : warmup], actions[log.delay : warmup])
    random, now = Streams(range(runs), "simulate"), states[warmup - 1 : warmup].repeat(runs, 0)
    replayed = np.isin(log.columns, log.disturbances)
    for row in range(warmup, len(table)):
        predicted = dynamics.predict(now, actions[row - 1 : row].repeat(runs, 0), random).next_states
        now[:] = np.where(replayed, states[row], predicted.clip(*limits))
        states[row] = now.mean(0, dtype=float)
    return pd.DataFrame(states, table.index, list(log.columns))
