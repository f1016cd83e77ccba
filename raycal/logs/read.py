"""The entry points that read files and DataFrames into a Log, by running the stages in order."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from raycal.errors import InputError
from raycal.logs.actions import discretise_actions, with_delay, with_expression_rewards
from raycal.logs.formats.raw_table import RawTable
from raycal.logs.formats.registry import read_table
from raycal.logs.log import Log
from raycal.logs.options import LogOptions
from raycal.logs.plant.long_form import stack_sensor_pairs
from raycal.logs.plant.prepare import read_plant_log
from raycal.logs.redundant import with_late_readbacks, without_control_errors
from raycal.logs.roles import Roles
from raycal.logs.setpoints import with_setpoints
from raycal.logs.time.detection import find_timestamps
from raycal.logs.transitions.assemble import holds_transitions, read_transitions

PREPARATION_FORMAT = 1
MAX_LISTED_COLUMNS = 1000


def read_log(source: Any, **options: Any) -> Log:
    """Read a file, a folder, a glob, a list of those, or a DataFrame. `options` are those of `LogOptions`."""
    return _read(source, LogOptions(**options), {}, None)


def read_later(source: Any, like: Log, **options: Any) -> Log:
    """Read a validation log with the columns, period and preparation of `like`; nothing is fitted again.

    Where both logs have dates, only the rows after the end of `like` are kept.
    """
    fitted = deepcopy(like.preparation) or {"format": PREPARATION_FORMAT, "columns": list(like.columns)}
    if fitted.get("format") != PREPARATION_FORMAT:
        raise InputError("The training log was prepared by another version of raycal. Read it again.")
    settings = LogOptions(**fitted.get("options", {"predict": like.target}) | options)
    log = _read(source, settings, fitted, like)
    roles = ("columns", "target", "disturbances", "loops", "other_setpoints")
    return replace(log, **{name: getattr(like, name) for name in roles})


def _read(source: Any, options: LogOptions, fitted: dict[str, Any], like: Log | None) -> Log:
    """If this log follows a training log, that is `like`, and `fitted` is its `preparation`."""
    table, after = read_table(source, options), None
    if like is not None:
        after = float(like.times.max()) if like.dated and like.times is not None else None
        table.training_ranges = _ranges(like)
        # The training log fixed the columns, and a validation log need not have those that were dropped.
        drop = [name for name in options.drop if name in table.columns]
        table.options = options = options.model_copy(update={"keep": [], "drop": drop})
    stack_sensor_pairs(table)
    stamps = find_timestamps(table, options.date_order or fitted.get("date_order"))
    table.roles |= dict.fromkeys(stamps.columns if stamps else [], "time")
    fitted.setdefault("labels", {})
    episodic = holds_transitions(table, timed=stamps is not None)
    # Outliers may overflow in sums and differences; what must be finite is checked.
    with np.errstate(all="ignore"):
        log, roles = (read_transitions if episodic else read_plant_log)(table, stamps, fitted, after)
        log = replace(log, action_ranges=roles.ranges)
        log = discretise_actions(log, table, fitted, indices=episodic or stamps is None)
    if log.actions is None and (options.delay or options.bins is not None):
        raise InputError("--delay and --bins need actions. Name their columns with --action.")
    disturbances = tuple(name for name in log.columns if name in roles.disturbances)
    log = with_late_readbacks(
        replace(log, disturbances=disturbances, loops=roles.loops), table, roles.required, fitted
    )
    log = with_expression_rewards(with_delay(log, options.delay), roles.expression)
    if like is None:
        log = without_control_errors(with_setpoints(log, roles.modes, table.note), table)

    if stamps and stamps.order:
        fitted["date_order"] = stamps.order
        table.note(stamps.note)
    stored = options.model_dump(exclude_defaults=True, exclude={"start", "end"})
    return replace(
        log,
        target=roles.target,
        dated=bool(stamps and stamps.dated),
        preparation=fitted | {"format": PREPARATION_FORMAT, "options": stored},
        reading=_reading_record(table, roles) | {"utc": bool(stamps and stamps.utc_offset is not None)},
    )


def _ranges(log: Log) -> dict[str, tuple[float, float]]:
    bounds = np.array([log.states.min(0), log.states.max(0)])
    bounds = bounds if log.actions is None else np.hstack([bounds, log.action_bounds])
    return dict(zip(log.columns + log.action_columns, map(tuple, bounds.T.tolist()), strict=True))


def _reading_record(table: RawTable, roles: Roles) -> dict[str, Any]:
    others = table.roles | ({roles.reward: "reward"} if roles.reward else {})
    return {
        "files": len(table.files),
        "rows": table.rows,
        "roles": dict(list(others.items())[:MAX_LISTED_COLUMNS]),
        "dropped_columns": dict(list(table.dropped.items())[:MAX_LISTED_COLUMNS]),
        "skipped_lines": table.skipped,
        "skipped_count": table.skipped_count,
        "notes": table.notes,
    }
