"""Preparing a plant log: resample each sensor, select and derive features, and split at gaps."""

from typing import Any

import numpy as np

from raycal.errors import InputError
from raycal.logs.actions import MAX_LEVELS, Labels, column_levels
from raycal.logs.build import stack_columns
from raycal.logs.expression import columns_in
from raycal.logs.formats.cells import has_nan
from raycal.logs.formats.raw_table import RawTable
from raycal.logs.log import Log
from raycal.logs.names import name_suggests, trace_name
from raycal.logs.plant import features
from raycal.logs.plant.sensors import Sensors
from raycal.logs.roles import Roles
from raycal.logs.time.parsing import Timestamps
from raycal.logs.time.resampling import Resampler, Signal

MAX_MODES = 2 * MAX_LEVELS
Columns = dict[str, np.ndarray]


def read_plant_log(
    table: RawTable, stamps: Timestamps | None, fitted: dict[str, Any], after: float | None
) -> tuple[Log, Roles]:
    """A continuing Log with actions not yet discretised. Decisions that `fitted` lacks are added to it."""
    options = table.options
    if options.time_limit is not None:
        raise InputError("--time-limit is for logs of episodes, and this is a plant log, which has no end.")
    sensors = Sensors(table, stamps, fitted.get("period") or options.period, after)
    resampler, roles = sensors.resampler, sensors.roles
    in_reward = [roles.reward] if roles.reward else columns_in(roles.expression)
    if in_reward and set(in_reward) <= set(roles.disturbances):
        table.note("The reward depends only on disturbances, so no action can change it.")
    observed = roles.observed([name for name in sensors.names if name not in roles.actions], table, fitted)

    actions, sampled = _actions(sensors, fitted["labels"])
    columns, rewards = _observations(sensors, observed, roles, fitted)
    sensors.check_duplicates()
    table.notes += sensors.quality.notes()
    sensors.outliers.add_notes()

    usable = _complete_rows(table, columns, actions, roles.required, fixed="columns" in fitted)
    fitted |= {"columns": list(columns), "period": resampler.period}
    valid = usable[:-1] & usable[1:] & resampler.follows[1:]
    if rewards is not None:
        valid &= ~np.isnan(rewards[:-1])
    if not valid.any():
        raise InputError(
            f"No two successive rows of {table.name} have all their readings. Let readings stand in for "
            "longer with --hold, or leave out sparse columns with --drop."
        )
    has_previous, has_next = np.append(False, valid), np.append(valid, False)
    rows = np.flatnonzero(has_previous | has_next)
    columns = _with_features(columns, ~has_previous, roles, options.trace, fitted)
    bounds = np.append(np.flatnonzero(~has_previous[rows]), len(rows))
    if roles.target is not None:
        rewards = np.append(columns[roles.target][1:], np.float32(0))
    log = Log(
        states=stack_columns(list(columns.values()), rows),
        columns=tuple(columns),
        bounds=bounds,
        terminated=np.zeros(len(bounds) - 1, bool),
        resets=np.arange(len(bounds) - 1) == 0,
        continuing=True,
        actions=stack_columns(list(actions.values()), np.flatnonzero(valid)) if actions else None,
        sampled_actions=stack_columns(list(sampled.values()), np.flatnonzero(valid)) if sampled else None,
        action_columns=tuple(roles.actions),
        rewards=None if rewards is None else rewards[has_next],
        times=None if resampler.timestamps is None else resampler.timestamps[rows],
        period=resampler.period,
    )
    return log, roles


def _observations(
    sensors: Sensors, observed: list[str], roles: Roles, fitted: dict[str, Any]
) -> tuple[Columns, np.ndarray | None]:
    """The resampled observations that are worth keeping, and the reward column if there is one."""
    table, resampler, zero = sensors.table, sensors.resampler, sensors.table.options.fill == "zero"
    columns: Columns = {}
    counters: Columns = {}
    rewards, filled = None, 0
    for name in dict.fromkeys([*observed, *filter(None, [roles.reward])]):
        signal = sensors.take(name, fitted["labels"] if name in roles.modes else None, is_mode=True)
        if signal is None:
            if name in roles.required or "columns" in fitted:
                raise InputError(f"The column {name!r} holds text. To observe its words, give it to --mode.")
            table.dropped[name] = "text"
            continue
        if name == roles.reward:
            rewards = resampler.sum(signal, trailing=not name_suggests("plant reward", name))
        values = resampler.resample(signal, zero)
        reason = None if "columns" in fitted else _screen(sensors, name, signal, values)
        if reason and name == roles.target and reason.startswith("constant"):
            raise InputError(f"There is nothing to predict: {name!r} is {reason}.")
        if reason and name not in roles.required:
            table.dropped[name] = reason
            counters |= {name: values} if reason == features.COUNTER else {}
        elif name in observed:
            columns[name] = values
            if resampler.goes_stale(signal):
                silent = "stops reporting before the log ends, and its last reading holds from there"
                table.note(f"{name!r} {silent}. If the sensor failed, give --hold or --drop.", limit=20)
            filled += 0 if values is signal.values else int(np.isnan(signal.values).sum())
    if not resampler.on_change and any(why.startswith("mostly missing") for why in table.dropped.values()):
        table.note("If a mostly missing column is stored on change, give --hold, such as --hold 1d.")
    if filled:
        age = f"{resampler.hold:g} {'rows' if resampler.period is None else 's'}"
        how = "zero" if zero else f"the last good one, if that is at most {age} old"
        table.note(f"{filled:,} readings are missing or no number. Each is filled with {how}.")
    if counters and not columns:
        table.note(
            "Each column that changes looks like a counter or clock. They are kept for want of others."
        )
        table.dropped = {name: reason for name, reason in table.dropped.items() if name not in counters}
    return columns or counters, rewards


def _screen(sensors: Sensors, name: str, signal: Signal, resampled: np.ndarray) -> str | None:
    """The reason to drop a sensor, or None. A likely marker of missing readings gets a note."""
    # Filling must not hide that a sensor is mostly silent, unless the user said how long a reading holds.
    as_logged = sensors.table.options.hold is None and not sensors.resampler.on_change
    reason = features.drop_reason(
        name, signal.values if as_logged else resampled, bool(sensors.roles.actions)
    )
    if not reason and (value := features.find_sentinel(resampled, sensors.extremes[name])) is not None:
        note = f"{name!r} sometimes reads {value:g}. If that is no reading: --missing={value:g}."
        sensors.table.note(note, limit=20)
    return reason


def _actions(sensors: Sensors, labels: Labels) -> tuple[Columns, Columns]:
    """The actions during each step and, where those differ, as they stood at its start."""
    resampler, roles = sensors.resampler, sensors.roles
    signals = {name: signal for name in roles.actions if (signal := sensors.take(name, labels))}
    sampled = {name: resampler.resample(signal) for name, signal in signals.items()}
    if not resampler.tolerance:  # the rows are the steps
        return sampled, {}
    logged = {name: signal.values for name, signal in signals.items()}
    levels = column_levels(logged, sensors.table.options.bins, roles.ranges, labels)
    means = {name: _resample_action(resampler, signal, levels.get(name)) for name, signal in signals.items()}
    return means, {name: np.where(np.isnan(own), means[name], own) for name, own in sampled.items()}


def _resample_action(resampler: Resampler, signal: Signal, levels: np.ndarray | None) -> np.ndarray:
    """The action during each step: its time average, or of its `levels` the one held longest."""
    if levels is None:
        return resampler.mean(signal)
    times, values, missing = signal.times, signal.values, np.isnan(signal.values)
    held = resampler.resample(signal)
    shares = [resampler.mean(Signal(times, np.where(missing, np.nan, values == level))) for level in levels]
    return np.where(np.isnan(held), held, levels[np.argmax(shares, axis=0)])


def _complete_rows(
    table: RawTable, columns: Columns, actions: Columns, required: list[str], fixed: bool
) -> np.ndarray:
    """Drop sparse columns, unless the columns are `fixed`, and flag the rows that have every reading."""
    missing = {name: np.isnan(values) for name, values in (columns | actions).items() if has_nan(values)}
    for name, mask in missing.items():
        if mask.all() and (name in required or fixed):
            raise InputError(f"The column {name!r} has no readings in {table.name}.")
    if missing and not fixed:
        for name, reason in features.sparse_columns(missing, required).items():
            table.dropped[name] = reason
            del columns[name], missing[name]
    if not columns:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in list(table.dropped.items())[:5])
        raise InputError(
            f"No column of {table.name} is left to observe ({reasons or 'it has none'}). "
            "Name one with --keep, or if readings are stored on change, give --period."
        )
    usable = np.ones(len(next(iter(columns.values()))), bool)
    for mask in missing.values():
        usable &= ~mask
    if missing:
        worst = max(missing, key=lambda name: missing[name].sum())
        table.note(
            f"{np.sum(~usable):,} steps are left out for missing readings, most often of {worst!r}. "
            "To keep them, use --drop or a longer --hold."
        )
    return usable


def _with_features(
    columns: Columns, first: np.ndarray, roles: Roles, decays: list[float], fitted: dict[str, Any]
) -> Columns:
    """The sensors, then traces and encoded modes. Those derived from a disturbance are disturbances."""
    sensors = {name: values for name, values in columns.items() if name not in roles.modes}
    extras: Columns = {}
    for name, values in columns.items():
        if name in roles.modes:
            seen = np.unique(values[~np.isnan(values)]).tolist()
            codes = fitted.setdefault("modes", {}).setdefault(name, seen)
            if len(codes) > MAX_MODES:
                raise InputError(f"{name!r} takes {len(codes):,} values, too many for --mode ({MAX_MODES}).")
            derived = features.encode_mode(name, values, features.mode_labels(name, codes, fitted), first)
        else:
            derived = {trace_name(name, d): features.memory_trace(values, d, first) for d in decays}
        extras |= derived
        if name in roles.disturbances:
            roles.disturbances += derived
    return sensors | extras
