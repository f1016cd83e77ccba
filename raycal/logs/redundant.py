"""Tags that only repeat a loop's own signals, from which a model would read the action or the setpoint."""

from dataclasses import replace

import numpy as np

from raycal.logs.formats.raw_table import RawTable
from raycal.logs.log import Log

SAMPLE = 20_000  # transitions
READBACK, ERROR = 0.95, 0.999  # the least correlations of their changes with what they repeat


def with_late_readbacks(log: Log, table: RawTable, named: list[str], fitted: dict) -> Log:
    """A valve's position that is logged in the row of its command was measured after that command.

    The columns that the user `named`, as in the reward, stay as they are.
    """
    if log.actions is None or not log.continuing or log.transitions < 100:
        return log
    later = np.flatnonzero(np.diff(log.rows[:SAMPLE]) == 1) + 1
    values = log.taken_values if log.sampled_actions is None else log.sampled_actions
    changes = log.states[log.rows[later]] - log.states[log.rows[later - 1]]
    alike = _correlations(values[later] - values[later - 1], changes)
    # Under proportional control a reading moves with the action too, but the action's level is not its own.
    for action, column in np.argwhere(alike > READBACK):
        name, command = log.columns[column], values[later, action]
        gap = log.states[log.rows[later], column] - command
        if name not in named and np.abs(gap).mean() < 0.2 * command.std():
            states = log.states.copy()
            states[log.rows + 1, column] = log.states[log.rows, column]
            log = replace(log, states=states)
            fitted.setdefault("late", []).append(name)
            table.note(
                f"{name!r} repeats the action {log.action_columns[action]!r}, so it is taken one step late."
            )
    return log


def without_control_errors(log: Log, table: RawTable) -> Log:
    """A column that is a setpoint less a measurement goes, and the reward gets that difference instead."""
    for setpoint in log.setpoints:
        states = log.states[:SAMPLE].astype(float)
        differences = states[:, [log.columns.index(setpoint)]] - states
        alike = np.abs(_correlations(differences, states))
        np.fill_diagonal(alike, 0)
        for measurement, column in np.argwhere(alike > ERROR):
            name, difference = log.columns[column], differences[:, measurement]
            sign = np.sign(difference @ states[:, column])
            # SP - Temp = Err is also SP - Err = Temp, and the error is the one that lies about 0.
            is_error = np.abs(states[:, column]).mean() < np.abs(states[:, measurement]).mean()
            if is_error and np.abs(sign * difference - states[:, column]).mean() < 0.05 * difference.std():
                table.dropped[name] = f"the difference of {setpoint!r} and {log.columns[measurement]!r}"
                left, right = (setpoint, log.columns[measurement])[:: int(sign)]
                log = _without(log, name, f"(`{left}` - `{right}`)", {log.columns[measurement]: setpoint})
                break
    return log


def _without(log: Log, name: str, expression: str, loop: dict[str, str]) -> Log:
    return replace(
        log,
        states=np.delete(log.states, log.columns.index(name), axis=1),
        columns=tuple(column for column in log.columns if column != name),
        disturbances=tuple(column for column in log.disturbances if column != name),
        loops=loop | {column: target for column, target in log.loops.items() if column != name},
        reward_expression=log.reward_expression and log.reward_expression.replace(f"`{name}`", expression),
    )


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[columns of the first, columns of the second]; 0 for a constant one."""
    a, b = (values - values.mean(0, dtype=float) for values in (first, second))
    return a.T @ b / np.maximum(np.outer(np.linalg.norm(a, axis=0), np.linalg.norm(b, axis=0)), 1e-300)
