"""Writing a log as a table that `read_log` reads back."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from raycal.errors import InputError
from raycal.files import replacing
from raycal.logs.log import Log

WRITERS = {".csv": pyarrow.csv.write_csv, ".parquet": pyarrow.parquet.write_table}


def write_log(log: Log, path: str | Path) -> None:
    """Write a row per transition, or per state of a plant log. The file appears whole or not at all."""
    path = Path(path)
    if path.suffix.lower() not in WRITERS:
        raise InputError(f"Cannot write a log to {path}. End its name in {' or '.join(WRITERS)}.")
    is_plant_log = log.continuing and (log.actions is None or log.times is not None)
    table = pa.table(_plant_columns(log) if is_plant_log else _transition_columns(log))
    try:
        with replacing(path) as file:
            WRITERS[path.suffix.lower()](table, file)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


def _transition_columns(log: Log) -> dict[str, Any]:
    step = log.rows - log.bounds[log.episode]
    columns = ({} if log.continuing else {"episode": log.episode, "step": step}) | _times(log, log.rows)
    columns |= {name: log.states[log.rows, i] for i, name in enumerate(log.columns)}
    columns |= _actions_and_rewards(log, np.arange(log.transitions))
    columns |= {f"next_{name}": log.states[log.rows + 1, i] for i, name in enumerate(log.columns)}
    columns["terminated"] = log.terminal
    columns["truncated"] = (step == log.lengths[log.episode] - 1) & ~log.terminal & (not log.continuing)
    if not log.continuing:
        # No episode of the log need reach the limit, so it is stated.
        columns["time_limit"] = np.full(log.transitions, log.time_limit)
    if not log.resets.all():
        columns["episode_start"] = (step == 0) & log.resets[log.episode]
    return columns


def _plant_columns(log: Log) -> dict[str, Any]:
    rows = np.arange(len(log.states))
    episode = np.repeat(np.arange(log.episodes), log.lengths + 1)
    columns = _times(log, rows) | ({"episode": episode} if log.episodes > 1 else {})
    columns |= {name: log.states[:, i] for i, name in enumerate(log.columns)}
    # An episode's final row repeats the last action, which leads nowhere.
    return columns | _actions_and_rewards(log, np.minimum(rows, log.bounds[episode + 1] - 2) - episode)


def _times(log: Log, rows: np.ndarray) -> dict[str, Any]:
    if log.times is None:
        return {}
    times = log.times[rows]
    if log.dated:
        zone = "UTC" if log.reading.get("utc") else None
        return {"time": pa.array(np.rint(times * 1e6).astype(np.int64), pa.timestamp("us", zone))}
    return {"time": times}


def _actions_and_rewards(log: Log, transitions: np.ndarray) -> dict[str, Any]:
    """The action and reward columns."""
    if log.actions is None:
        return {}
    values = (log.actions if log.action_values is None else log.action_values[log.actions])[transitions]
    columns = {name: values[:, i] for i, name in enumerate(log.action_columns)}
    return columns if log.rewards is None else columns | {"reward": log.rewards[transitions]}
