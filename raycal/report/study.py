"""A study as one page, for whoever decides what to deploy."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from raycal.quality.comparison import TRUTH
from raycal.report import study_figures as draw
from raycal.report import words
from raycal.report.comparison_figures import rollouts
from raycal.report.effects import Row, importance
from raycal.report.page import render
from raycal.report.svg import COLOURS

Data = Mapping[str, Any]
LEAST_LEADERS, MOST_LEADERS = 5, 10
MOST_CURVES, MOST_SENSITIVITIES, MOST_RANKED = 4, 6, 12
CURVE_COLOURS = [colour for colour in COLOURS if colour not in (draw.ONLINE, draw.DIVERGED)]


def study_page(name: str, result: Data, survey: Data | None, settings: str | None) -> str:
    """`result` is as result.json; without a pick, it holds only what is known. `settings` is study.yaml."""
    kinds = [model["kind"] for model in result.get("models", [])]
    colours = dict(zip(kinds, cycle(CURVE_COLOURS), strict=False))
    return render(
        "study.html",
        name=name,
        result=result,
        survey=survey,
        settings=settings,
        words=words,
        colours=colours,
        names=words.varied(result["candidates"]) if result["candidates"] else [],
        rollouts={each["column"]: _rollouts(each, colours) for each in survey["rollouts"]} if survey else {},
        **({} if result["best_params"] is None else _findings(result, survey, colours)),
    )


def _findings(result: Data, survey: Data | None, colours: Mapping[str, str]) -> dict[str, Any]:
    metric, steps, changes = result["metric"], result["conditions"]["steps"], result["schedule"]
    leaders = _leaders(result)
    curves = [row for row in leaders if row["colour"] and row["curve"]]
    # A member of a population changes as it goes, so only fixed candidates show what a value does.
    rows = (result["fixed_candidates"] or []) if changes else result["candidates"]
    names = words.varied(rows) if len(rows) > 1 else []
    shares = importance(rows, names, metric["higher_is_better"]) if len(names) > 1 else {}
    drawn = {name: result["space"][name] for name in list(shares or names)[:MOST_SENSITIVITIES]}
    limits = draw.sensitivity_limits(rows, drawn, metric)
    copy_colours = [colours[model["kind"]] for model in result["models"] for _ in range(model["copies"])]
    fixed = leaders[1] if changes and result["best_fixed"] else None
    return {
        "leaders": leaders,
        "along": _ruler(leaders, metric),
        "curves": curves,
        "learning": _learning(curves, survey, result["conditions"], metric),
        "schedule": {
            name: draw.schedule(changes, name, fixed, steps)
            for name in words.varied([*changes, *leaders])[:MOST_SENSITIVITIES]
        }
        if changes
        else {},
        "compared": rows,
        "compared_names": names,
        "sensitivity": {
            name: draw.sensitivity(rows, name, choices, copy_colours, limits, metric)
            for name, choices in drawn.items()
        },
        "off_scale": any(row["score"] > limits[1] for row in rows if not row["diverged"]),
        "importance": shares,
        "ranked": _ranked(rows, metric),
    }


def _leaders(result: Data) -> list[Row]:
    """The rows of the first table, each with a label and, if its curve is drawn, a colour."""
    rows = result["candidates"]
    if result["schedule"]:
        named = [("Schedule", rows[0]), ("Best fixed", result["best_fixed"])]
    else:
        shortlist = [row for row in rows if row["shortlisted"]][:MOST_LEADERS]
        others = [row for row in rows if not row["shortlisted"]][: max(0, LEAST_LEADERS - len(shortlist))]
        named = [(str(row["rank"]), row) for row in shortlist + others]
    palette = dict(enumerate(CURVE_COLOURS[:MOST_CURVES]))
    return [
        row | {"label": label, "colour": None if row["diverged"] else palette.get(place)}
        for place, (label, row) in enumerate(named)
        if row
    ]


def _ruler(rows: Sequence[Row], metric: Data) -> Callable[[float], float]:
    """Where a score stands, in percent, on a line that holds these rows' intervals."""
    low, high = draw.score_limits([row["score"] for row in rows], metric)
    ends = [
        row[end] for row in rows if row["low"] is not None and row["score"] <= high for end in ("low", "high")
    ]
    low, high = min([low, *ends]), max([high, *ends])
    return lambda score: (
        round(float(np.clip(100 * (score - low) / (high - low), 0, 100)), 1) if high > low else 50
    )


def _learning(
    rows: Sequence[Row], survey: Data | None, conditions: Data, metric: Data
) -> list[dict[str, Any]]:
    """A figure and a table for the models, and the same on the same scale for online validation."""
    baselines: dict[str, float | None] = {"": None, "online_": None}
    if survey:
        later = survey["online_baseline"] or survey["baseline"]
        baselines = {"": survey["baseline"]["score"], "online_": later["score"]}
    baselines = {
        prefix: score for prefix, score in baselines.items() if any(r[f"{prefix}curve"] for r in rows)
    }
    shown = [point for prefix in baselines for row in rows for point in row[f"{prefix}curve"]]
    low, high = draw.score_limits([*shown, *baselines.values()], metric)
    worst = [point for prefix in baselines for point in rows[0][f"{prefix}worst_curve"]]
    lowest, highest = draw.score_limits([low, high, *worst], metric)
    room = (high - low) / 2  # for the worst run, which must not flatten the means
    limits = max(lowest, low - room), min(highest, high + room)
    steps = {prefix: conditions[f"{prefix}steps"] for prefix in baselines}
    return [
        {
            "online": bool(prefix),
            "baseline": baseline,
            "figure": draw.learning(rows, prefix, baseline, limits, steps[prefix], metric),
            "rows": [
                {
                    **row,
                    **course(
                        row[f"{prefix}curve"], row[f"{prefix}worst_curve"], baseline, steps[prefix], metric
                    ),
                }
                for row in rows
                if any(point is not None for point in row[f"{prefix}curve"])
            ],
        }
        for prefix, baseline in baselines.items()
    ]


def course(
    curve: Sequence[float | None],
    worst: Sequence[float | None],
    baseline: float | None,
    steps: int,
    metric: Data,
) -> dict[str, float | None]:
    """How a curve begins and ends, the worst part of any run, and when it passes the baseline for good."""
    sign = 1 if metric["higher_is_better"] else -1
    known = [(part, point) for part, point in enumerate(curve) if point is not None]
    ahead = None
    for part, point in reversed(known):
        if baseline is None or sign * point < sign * baseline:
            break
        ahead = part * steps // len(curve)
    return {
        "start": known[0][1],
        "worst": sign * min(sign * point for point in worst if point is not None),
        "end": known[-1][1],
        "ahead": ahead,
    }


def _ranked(rows: Sequence[Row], metric: Data) -> list[Row]:
    """The first candidates, with their rank online among those that ran there."""
    online = pd.Series([row["online_score"] for row in rows], dtype=float)
    ranks = online.rank(ascending=not metric["higher_is_better"])
    return [
        {**row, "online_rank": None if np.isnan(rank) else rank}
        for row, rank in zip(rows[:MOST_RANKED], ranks, strict=False)
        if row["copy_ranks"]
    ]


def _rollouts(series: Data, colours: dict[str, str]) -> Markup:
    tables = [
        pd.DataFrame({"model": model, "step": np.arange(len(values)) + 1, "value": values})
        for model, values in ({TRUTH: series["log"]} | series["models"]).items()
    ]
    drawn = {kind: colours.get(kind, draw.PICK) for kind in series["models"]}
    return rollouts(pd.concat(tables, ignore_index=True), drawn)
