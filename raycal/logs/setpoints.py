"""Finding the loops and setpoints that --setpoint does not declare."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from raycal.logs.comparisons import Context, comparisons
from raycal.logs.expression import columns_in
from raycal.logs.log import Log
from raycal.logs.names import is_setpoint_name, loop_name, traced_column
from raycal.logs.schedules import is_quantised, is_schedule, is_tracked, moves

SCREENED_ROWS = 2000


def with_setpoints(log: Log, modes: list[str], note: Callable[[str], None]) -> Log:
    """The log with the setpoints that its reward, names and values show, all among its disturbances."""
    if log.actions is None:
        return log
    encoded = tuple(prefix for mode in modes for prefix in (f"{mode} = ", f"{mode} age"))
    sensors = [n for n in log.columns if traced_column(n) not in log.columns and not n.startswith(encoded)]

    def add(log: Log, measurement: str | None, setpoint: str, why: str) -> Log:
        if setpoint not in log.setpoints:
            of = f"the setpoint of {measurement!r}" if measurement else "a setpoint"
            note(f"{setpoint!r} is taken as {of}: {why}. It is replayed, and is no input to the models.")
        if measurement is None or measurement in log.loops:
            others = {*log.other_setpoints, setpoint} - {*log.loops.values()}
            log = replace(log, other_setpoints=tuple(sorted(others)))
        else:
            log = replace(log, loops=log.loops | {measurement: setpoint})
        replayed = {*log.disturbances, *log.setpoints}
        return replace(log, disturbances=tuple(name for name in log.columns if name in replayed))

    for left, right, context in comparisons(log.reward_expression):
        if isinstance(right, float):
            if left in sensors and left not in log.disturbances and not is_setpoint_name(left):
                log = replace(log, loops=log.loops | {left: log.loops.get(left, right)})
        elif left in sensors and right in sensors:
            setpoint = _setpoint_of_pair(log, left, right)
            if setpoint and (context != Context.BARE or is_setpoint_name(setpoint)):
                log = add(log, left if setpoint == right else right, setpoint, "the reward compares them")
    measurements = [name for name in sensors if name not in log.disturbances and not is_setpoint_name(name)]
    for name in sensors:
        if name not in log.setpoints and name not in log.loops:
            others = [other for other in measurements if other != name and other not in log.disturbances]
            if found := _uncompared(log, name, others):
                log = add(log, found[0], name, found[1])
    return log


def _values(log: Log, name: str) -> np.ndarray:
    return log.states[:, log.columns.index(name)]


def _setpoint_of_pair(log: Log, left: str, right: str) -> str | None:
    """Which of two compared columns is the other's setpoint, if one is."""

    def holds(name: str) -> bool:
        values, other = _values(log, name), _values(log, left if name == right else right)
        return is_schedule(values) and (not is_quantised(values) or is_tracked(values, other))

    if left in log.disturbances and right in log.disturbances:
        return None
    candidates = [name for name in (left, right) if name not in log.loops]
    for evidence in (log.disturbances.__contains__, is_setpoint_name, holds):
        found = list(filter(evidence, candidates))
        if len(found) == 1:
            return found[0]
    if not found:
        return None
    # Both hold. A measurement moves after its setpoint, and at least as often.
    a, b = _values(log, left), _values(log, right)
    lead = is_tracked(a, b) - is_tracked(b, a) or len(moves(b)[0]) - len(moves(a)[0])
    return left if lead > 0 else right if lead < 0 else None


def _uncompared(log: Log, name: str, measurements: list[str]) -> tuple[str | None, str] | None:
    """If a column that the reward compares with nothing is a setpoint: its measurement, and the evidence."""
    values = _values(log, name)
    rewarded = [n for n in columns_in(log.reward_expression) if n in measurements]
    if not is_setpoint_name(name):
        changes_often = np.mean(np.diff(values[:SCREENED_ROWS]) != 0) > 0.5
        if changes_often or not log.continuing or name in log.disturbances:
            return None
        followers = [n for n in rewarded if is_tracked(values, _values(log, n), factor=4)]
        if followers and len(moves(values)[0]) > 2 and is_schedule(values):
            return followers[0], "the measurement follows each of its steps"
        return None
    # A goal that is fixed for each episode belongs to the state: replaying it would cut episodes short.
    moving = log.continuing or np.any(values[log.rows] != values[log.rows + 1])
    if not (measurements and moving and is_schedule(values)):
        return None
    measurement = _measurement(log, name, measurements)
    if name in log.disturbances and measurement not in rewarded:
        return None  # The setpoint of a loop that the agent leaves closed does drive the plant.
    return measurement, "it is named like one, and holds its value for long stretches"


def _measurement(log: Log, setpoint: str, measurements: list[str]) -> str | None:
    """The measurement with the setpoint's name, or else the one that stays nearest to it."""
    for name in measurements:
        if loop_name(name) == loop_name(setpoint):
            return name
    stride = 1 + len(log.states) // SCREENED_ROWS
    values = _values(log, setpoint)[::stride]
    errors = {name: np.median(np.abs(_values(log, name)[::stride] - values)) for name in measurements}
    nearest = min(errors, key=errors.__getitem__)
    return nearest if errors[nearest] < np.ptp(values) / 2 else None
