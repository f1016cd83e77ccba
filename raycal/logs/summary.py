"""The summary of a Log that `raycal inspect` shows, as JSON data."""

from typing import Any

import numpy as np

from raycal.logs.coverage import bin_choices, bin_column
from raycal.logs.log import Log
from raycal.logs.time.parsing import to_iso

MAX_LISTED_GAPS = 10


def summarise(log: Log) -> dict[str, Any]:
    reading = log.reading
    roles = dict.fromkeys(log.columns, "observation") | dict.fromkeys(log.disturbances, "disturbance")
    roles |= dict.fromkeys(log.setpoints, "setpoint")
    roles |= dict.fromkeys(log.action_columns, "action") | ({log.target: "target"} if log.target else {})
    roles |= {name: role for name, role in reading.get("roles", {}).items() if name not in roles}
    rewarded = [name for name, role in reading.get("roles", {}).items() if role == "reward"]
    dates = log.times if log.dated else None
    extremes = np.c_[log.states.min(0), log.states.max(0)]
    return {
        "format": 1,
        "files": reading.get("files"),
        "rows": reading.get("rows", len(log.states)),
        "transitions": log.transitions,
        "episodes": log.episodes,
        "terminated": int(log.terminated.sum()),
        "continuing": log.continuing,
        "time_limit": log.time_limit,
        "start": None if dates is None else _format_time(log, dates.min()),
        "end": None if dates is None else _format_time(log, dates.max()),
        "period_s": log.period,
        "observations": list(log.columns),
        "actions": list(log.action_columns),
        "disturbances": list(log.disturbances),
        "setpoints": list(log.setpoints),
        "loops": log.loops,
        "action_levels": log.action_levels,
        "target": log.target,
        "reward": log.reward_expression or next(iter(rewarded), None),
        "reward_range": None if log.rewards is None else _range(log.rewards),
        "roles": roles,
        "ranges": dict(zip(log.columns, map(_range, extremes), strict=True)),
        "action_ranges": log.action_ranges,
        "action_coverage": _coverage(log),
        **_gaps(log),
        "dropped_columns": reading.get("dropped_columns", {}),
        "skipped_lines": reading.get("skipped_lines", []),
        "skipped_count": reading.get("skipped_count", 0),
        "notes": reading.get("notes", []),
    }


def _range(values: np.ndarray) -> list[float]:
    return [float(str(values.min())), float(str(values.max()))]


def _format_time(log: Log, seconds: float) -> str:
    return to_iso(seconds) + ("+00:00" if log.reading.get("utc") else "") if log.dated else f"{seconds:g} s"


def _gaps(log: Log) -> dict[str, Any]:
    """The number of gaps in the data, and the longest ones."""
    cuts = log.bounds[1:-1][~log.resets[1:]]
    longest = []
    if log.times is not None:
        lengths = log.times[cuts] - log.times[cuts - 1]
        longest = [
            {"after": _format_time(log, log.times[cuts[i] - 1]), "seconds": float(lengths[i])}
            for i in np.argsort(-lengths, kind="stable")[:MAX_LISTED_GAPS]
            if lengths[i] > 0
        ]
    return {"gaps": len(cuts), "longest_gaps": longest}


def _coverage(log: Log) -> list[dict[str, Any]]:
    """Transitions for each discrete choice, or for each tenth of a continuous action's range."""
    if log.actions is None:
        return []
    if log.discrete:
        labels, counts = (bins := bin_choices(log)).labels, bins.counts.tolist()
        return [{"choice": label, "count": count} for label, count in zip(labels, counts, strict=True)]
    return [
        {"action": name, "range": _range(log.actions[:, i]), "counts": bin_column(log, i).counts.tolist()}
        for i, name in enumerate(log.action_columns)
    ]
