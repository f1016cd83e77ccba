"""Reading a table to simulate, row for row, as its log was read. Its later readings are left unread."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from raycal.errors import InputError
from raycal.logs.actions import nearest_choice
from raycal.logs.formats.cells import to_numbers
from raycal.logs.log import Log
from raycal.logs.names import find_column, trace_name
from raycal.logs.plant.features import encode_mode, memory_trace, mode_labels


def read_scenario(table: pd.DataFrame, log: Log, warmup: int) -> tuple[np.ndarray, np.ndarray]:
    """The states, in which only disturbances are filled in after the warm-up, and the actions as they act."""
    _check_times(table, log.period)
    given, fitted, first = (
        {str(name): name for name in table.columns},
        log.preparation,
        np.arange(len(table)) == 0,
    )

    def read(name: str, rows: int) -> np.ndarray:
        return _numbers(table[given[find_column(name, given)]].iloc[:rows], name, fitted, len(table))

    def is_replayed(names: list[str]) -> bool:
        return bool(set(names) & set(log.disturbances))

    columns: dict[str, np.ndarray] = {}
    for name, codes in fitted.get("modes", {}).items():
        labels = mode_labels(name, codes, fitted)
        rows = len(table) if is_replayed([f"{name} age"]) else warmup
        columns |= encode_mode(name, read(name, rows), labels, first)
    for name in log.columns:  # a sensor comes before its traces
        if name not in columns:
            values = read(name, len(table) if is_replayed([name]) else warmup)
            columns[name] = np.append(values[0], values[:-1]) if name in fitted.get("late", []) else values
            for decay in fitted.get("options", {}).get("trace", []):
                columns[trace_name(name, decay)] = memory_trace(values, decay, first)
    states = np.column_stack([columns[name] for name in log.columns])
    if log.actions is None:
        return states, np.zeros(len(table), np.int64)
    actions = np.column_stack([read(name, max(1, len(table) - 1)) for name in log.action_columns])
    actions = actions if log.action_values is None else nearest_choice(actions, log.action_values)
    return states, np.roll(actions, log.delay, axis=0)


def _numbers(cells: pd.Series, name: str, fitted: dict[str, Any], length: int) -> np.ndarray:
    """float32 [length]. The last value holds over an empty cell, and to the end."""
    options = fitted.get("options", {})
    if words := fitted.get("labels", {}).get(name):
        cells = cells.astype(str).str.strip().map({word: code for code, word in enumerate(words)})
    elif not pd.api.types.is_numeric_dtype(cells):
        cells = pd.Series(to_numbers(pa.array(cells.astype(str), pa.string()), name, None))
    numbers = cells.astype(float)
    markers = pd.to_numeric(pd.Series(options.get("missing", []), dtype=object), errors="coerce")
    numbers = numbers.where(np.isfinite(numbers) & ~numbers.isin(markers)).ffill().bfill()
    if numbers.isna().any():
        raise InputError(
            f"The column {name!r} has no number in the table's first {len(cells):,} rows. Fill it in."
        )
    return np.pad(numbers.to_numpy(np.float32), (0, length - len(numbers)), "edge")


def _check_times(table: pd.DataFrame, period: float | None) -> None:
    stamps = [table.index, *(table[name] for name in table.select_dtypes(["datetime", "datetimetz"]))]
    times = next((pd.Series(own) for own in stamps if pd.api.types.is_datetime64_any_dtype(own)), None)
    step = 0.0 if times is None else times.diff().dt.total_seconds().median()
    if period and abs(step) > 0 and not 0.9 < step / period < 1.1:
        raise InputError(
            f"The table's rows are {step:g} s apart, and the model's steps {period:g} s. Sort it by time, "
            "and resample it to one row for each step."
        )
