"""A plant log as a continuing Log: sensors, and where they are named, actions and a reward."""

from typing import Any

import numpy as np

from raycal.errors import InputError
from raycal.logs.actions import FEW_VALUES, levels
from raycal.logs.build import side_by_side
from raycal.logs.expression import columns_in
from raycal.logs.formats.cells import has_gaps
from raycal.logs.formats.raw_table import Table
from raycal.logs.log import Log
from raycal.logs.names import is_usual
from raycal.logs.plant.features import (
    COUNTER,
    encode_mode,
    memory_trace,
    suspect_sentinel,
    thin_out,
    why_useless,
)
from raycal.logs.plant.sensors import Sensors
from raycal.logs.roles import Roles
from raycal.logs.time.parsing import Stamps
from raycal.logs.time.resampling import Series, Timeline

MOST_MODES = 2 * FEW_VALUES
Columns = dict[str, np.ndarray]


def read_stream(
    table: Table, stamps: Stamps | None, fitted: dict[str, Any], after: float | None
) -> tuple[Log, Roles]:
    """The log with continuous actions. What `fitted` lacks is decided from the table, and entered in it."""
    options = table.options
    if options.time_limit is not None:
        raise InputError("--time-limit is for logs of episodes, and this is a plant log, which has no end.")
    sensors = Sensors(table, stamps, fitted.get("period") or options.period, after)
    line, labels = sensors.timeline, fitted.setdefault("labels", {})
    roles = Roles.find(sensors.names, options)
    rewarding = [roles.reward] if roles.reward else columns_in(roles.expression)
    if rewarding and set(rewarding) <= set(roles.disturbances):
        table.note("The reward depends only on disturbances, so no action can change it.")
    observed = roles.observed([name for name in sensors.names if name not in roles.actions], table, fitted)

    actions = {name: _action(line, sensors.take(name, labels), options.bins) for name in roles.actions}
    columns, rewards = _readings(sensors, observed, roles, fitted)
    sensors.check_repeats()
    table.notes += sensors.qualities.notes()

    usable = _complete_rows(table, columns, actions, roles.needed, settled="columns" in fitted)
    fitted |= {"columns": list(columns), "period": line.period}
    leads = usable[:-1] & usable[1:] & line.follows[1:]
    if rewards is not None:
        leads &= ~np.isnan(rewards[:-1])
    if not leads.any():
        raise InputError(
            f"No two successive rows of {table.name} have all their readings. Let readings stand in for "
            "longer with --hold, or leave out sparse columns with --drop."
        )
    reached, leaves = np.append(False, leads), np.append(leads, False)
    rows = np.flatnonzero(reached | leaves)
    columns = _with_features(columns, ~reached, roles, table, fitted)
    bounds = np.append(np.flatnonzero(~reached[rows]), len(rows))
    if roles.target is not None:
        rewards = np.append(columns[roles.target][1:], np.float32(0))
    log = Log(
        states=side_by_side(list(columns.values()), rows),
        columns=tuple(columns),
        bounds=bounds,
        terminated=np.zeros(len(bounds) - 1, bool),
        resets=np.arange(len(bounds) - 1) == 0,
        continuing=True,
        actions=side_by_side(list(actions.values()), np.flatnonzero(leads)) if actions else None,
        action_columns=tuple(roles.actions),
        rewards=None if rewards is None else rewards[leaves],
        times=None if line.shown is None else line.shown[rows],
        period=line.period,
    )
    return log, roles


def _readings(
    sensors: Sensors, observed: list[str], roles: Roles, fitted: dict[str, Any]
) -> tuple[Columns, np.ndarray | None]:
    """The observations that are worth keeping, and the reward column if there is one, at each step."""
    table, line, zero = sensors.table, sensors.timeline, sensors.table.options.fill == "zero"
    columns: Columns = {}
    counters: Columns = {}
    rewards, filled = None, 0
    for name in dict.fromkeys([*observed, *filter(None, [roles.reward])]):
        found = sensors.take(name, fitted["labels"] if name in roles.modes else None, is_mode=True)
        if found is None:
            if name in roles.needed or "columns" in fitted:
                raise InputError(f"The column {name!r} holds text. To observe its words, give it to --mode.")
            table.dropped[name] = "text"
            continue
        if name == roles.reward:
            rewards = line.total(found, ahead=not is_usual("plant reward", name))
        values = line.sample(found, zero)
        why = None if "columns" in fitted else _why_not(name, found, values, line, table)
        if why and name == roles.target and why.startswith("constant"):
            raise InputError(f"There is nothing to predict: {name!r} is {why}.")
        if why and name not in roles.needed:
            table.dropped[name] = why
            counters |= {name: values} if why == COUNTER else {}
        elif name in observed:
            columns[name] = values
            if line.falls_silent(found):
                silent = (
                    f"{name!r} stops reporting before the log ends, and its last reading holds from there."
                )
                table.note(f"{silent} If the sensor failed, give --hold or --drop.", limit=20)
            filled += 0 if values is found.values else int(np.isnan(found.values).sum())
    if any(why.startswith("mostly missing") for why in table.dropped.values()) and not line.on_change:
        table.note("If a mostly missing column is stored on change, give --hold, such as --hold 1d.")
    if filled:
        age = f"{line.hold:g} {'rows' if line.period is None else 's'}"
        how = "zero" if zero else f"the last good one, if that is at most {age} old"
        table.note(f"{filled:,} readings are missing or no number. Each is filled with {how}.")
    if counters and not columns:
        table.note(
            "Each column that changes looks like a counter or clock. They are kept for want of others."
        )
        table.dropped = {name: why for name, why in table.dropped.items() if name not in counters}
    return columns or counters, rewards


def _why_not(name: str, found: Series, values: np.ndarray, line: Timeline, table: Table) -> str | None:
    # Filling must not hide that a sensor is mostly silent, unless the user said how long a reading holds.
    sparse = table.options.hold is None and not line.on_change and values is not found.values
    why = why_useless(name, found.values if sparse else values)
    if not why and (value := suspect_sentinel(values)) is not None:
        table.note(
            f"{name!r} sometimes reads {value:g}. If that is no reading: --missing={value:g}.", limit=20
        )
    return why


def _action(line: Timeline, series: Series | None, bins: int | None) -> np.ndarray:
    """What was done from each step to the next: the mean, or of a few settings the one held longest."""
    assert series is not None
    held = line.sample(series)
    if not line.slack:
        return held
    few = levels(series.values[~np.isnan(series.values), None]) if bins is None else None
    if few is None or not len(few):
        return line.mean(series)
    times, values = series.times, series.values
    shares = [line.mean(Series(times, np.where(np.isnan(values), np.nan, values == level))) for level in few]
    return np.where(np.isnan(held), held, few[np.argmax(shares, axis=0), 0])


def _complete_rows(
    table: Table, columns: Columns, actions: Columns, needed: list[str], settled: bool
) -> np.ndarray:
    """The rows that have every reading, once the columns that would cost too many rows are dropped."""
    absent = {name: np.isnan(own) for name, own in (columns | actions).items() if has_gaps(own)}
    for name, lacks in absent.items():
        if lacks.all() and (name in needed or settled):
            raise InputError(f"The column {name!r} has no readings in {table.name}.")
    if absent and not settled:
        for name, why in thin_out(absent, needed).items():
            table.dropped[name] = why
            del columns[name], absent[name]
    if not columns:
        reasons = "; ".join(f"{name}: {why}" for name, why in list(table.dropped.items())[:5])
        raise InputError(
            f"No column of {table.name} is left to observe ({reasons or 'it has none'}). "
            "Name one with --keep, or if readings are stored on change, give --period."
        )
    usable = np.ones(len(next(iter(columns.values()))), bool)
    for lacks in absent.values():
        usable &= ~lacks
    if absent:
        worst = max(absent, key=lambda name: absent[name].sum())
        table.note(
            f"{np.sum(~usable):,} steps are left out for missing readings, most often of {worst!r}. "
            "To keep them, use --drop or a longer --hold."
        )
    return usable


def _with_features(
    columns: Columns, first: np.ndarray, roles: Roles, table: Table, fitted: dict[str, Any]
) -> Columns:
    """The sensors, then traces and encoded modes. A disturbance's features are disturbances."""
    sensors = {}
    features: Columns = {}
    for name, values in columns.items():
        if name in roles.modes:
            seen = np.unique(values[~np.isnan(values)]).tolist()
            codes = fitted.setdefault("modes", {}).setdefault(name, seen)
            if len(codes) > MOST_MODES:
                raise InputError(f"{name!r} takes {len(codes):,} values, too many for --mode ({MOST_MODES}).")
            words = fitted["labels"].get(name)
            labels = {code: words[int(code)] if words else f"{code:g}" for code in codes}
            made = encode_mode(name, values, labels, first)
        else:
            sensors[name] = values
            made = {f"{name} trace {d:g}": memory_trace(values, d, first) for d in table.options.trace}
        features |= made
        if name in roles.disturbances:
            roles.disturbances += made
    return sensors | features
