"""A study as one page, for whoever decides what to deploy."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from raycal.quality.result import TRUTH
from raycal.records import Candidate, Conditions, Curve, Metric, NoPick, StudyResult
from raycal.report import formatting
from raycal.report import study_figures as draw
from raycal.report.comparison_figures import rollouts
from raycal.report.page import render
from raycal.report.responses import response_panels
from raycal.report.sensitivity import importance
from raycal.report.svg import COLOURS

Data = Mapping[str, Any]
MIN_LEADERS, MAX_LEADERS = 5, 10
MAX_CURVES, MAX_SENSITIVITIES, MAX_RANKED = 4, 6, 12
CURVE_COLOURS = [colour for colour in COLOURS if colour not in (draw.ONLINE, draw.DIVERGED)]


class Leader(Candidate):
    """A row of the first table."""

    label: str
    colour: str | None  # of its learning curve, if that is drawn


def study_page(name: str, result: StudyResult | NoPick, survey: Data | None, settings: str | None) -> str:
    """`survey` is the content of survey.json, and `settings` that of study.yaml."""
    about = result.about if isinstance(result, NoPick) else result
    kinds = [model.kind for model in about.models] if about else []
    colours = dict(zip(kinds, cycle(CURVE_COLOURS), strict=False))
    return render(
        "study.html",
        name=name,
        about=about,
        result=result,
        has_pick=isinstance(result, StudyResult),
        survey=survey,
        settings=settings,
        formatting=formatting,
        colours=colours,
        names=formatting.varied(result.candidates) if result.candidates else [],
        responses=response_panels(about, colours) if about else [],
        rollouts={each["column"]: _rollouts(each, colours) for each in survey["rollouts"]} if survey else {},
        **(_findings(result, survey, colours) if isinstance(result, StudyResult) else {}),
    )


def _findings(result: StudyResult, survey: Data | None, colours: Mapping[str, str]) -> dict[str, Any]:
    metric, steps, changes = result.metric, result.conditions.steps, result.schedule
    leaders = _leaders(result)
    curves = [row for row in leaders if row.colour and row.curve]
    # A member of a population changes as it goes, so only fixed candidates show what a value does.
    rows = (result.fixed_candidates or []) if changes else result.candidates
    names = formatting.varied(rows) if len(rows) > 1 else []
    shares = importance(rows, result.space, metric) if len(names) > 1 else {}
    drawn = {name: result.space[name] for name in list(shares or names)[:MAX_SENSITIVITIES]}
    limits = draw.sensitivity_limits(rows, drawn, metric)
    copy_colours = [colours[model.kind] for model in result.models for _ in range(model.copies)]
    fixed = leaders[1] if changes and result.best_fixed else None
    return {
        "leaders": leaders,
        "along": _ruler(leaders, metric),
        "curves": curves,
        "learning": _learning(curves, survey, result.conditions, metric),
        "schedule": {
            name: draw.schedule(changes, name, fixed, fixed.colour if fixed else None, steps)
            for name in formatting.varied([*changes, *leaders])[:MAX_SENSITIVITIES]
        }
        if changes
        else {},
        "compared": rows,
        "compared_names": names,
        "sensitivity": {
            name: draw.sensitivity(rows, name, choices, copy_colours, limits, metric)
            for name, choices in drawn.items()
        },
        "off_scale": any(row.score > limits[1] for row in rows if row.score is not None),
        "importance": shares,
        "ranked": _ranked(rows, metric),
    }


def _leaders(result: StudyResult) -> list[Leader]:
    rows = result.candidates
    if result.schedule:
        named = [("Schedule", rows[0]), ("Best fixed", result.best_fixed)]
    else:
        shortlist = [row for row in rows if row.shortlisted][:MAX_LEADERS]
        others = [row for row in rows if not row.shortlisted][: max(0, MIN_LEADERS - len(shortlist))]
        named = [(str(row.rank), row) for row in shortlist + others]
    palette = dict(enumerate(CURVE_COLOURS[:MAX_CURVES]))
    return [
        Leader(**dict(row), label=label, colour=None if row.diverged else palette.get(place))
        for place, (label, row) in enumerate(named)
        if row
    ]


def _ruler(rows: Sequence[Candidate], metric: Metric) -> Callable[[float], float]:
    """Where a score stands, in percent, on a line that holds these rows' intervals."""
    low, high = draw.score_limits([row.score for row in rows], metric)
    shown = [row for row in rows if row.score is not None and row.score <= high]
    ends = [end for row in shown for end in (row.low, row.high) if end is not None]
    low, high = min([low, *ends]), max([high, *ends])
    return lambda score: (
        round(float(np.clip(100 * (score - low) / (high - low), 0, 100)), 1) if high > low else 50
    )


def _learning(
    rows: Sequence[Leader], survey: Data | None, conditions: Conditions, metric: Metric
) -> list[dict[str, Any]]:
    """A figure and a table for the models, and the same on the same scale for online validation."""
    places = [online for online in (False, True) if any(row.performance(online).curve for row in rows)]
    baselines: dict[bool, float | None] = dict.fromkeys(places)
    if survey:
        later = survey["online_baseline"] or survey["baseline"]
        baselines = {online: (later if online else survey["baseline"])["score"] for online in places}
    shown = [point for online in places for row in rows for point in row.performance(online).curve]
    low, high = draw.score_limits([*shown, *baselines.values()], metric)
    worst = [point for online in places for point in rows[0].performance(online).worst_curve]
    lowest, highest = draw.score_limits([low, high, *worst], metric)
    room = (high - low) / 2  # for the worst run, which must not flatten the means
    limits, panels = (max(lowest, low - room), min(highest, high + room)), []
    for online, baseline in baselines.items():
        steps = conditions.online_steps if online else conditions.steps
        curves = {str(row.colour): row.performance(online) for row in rows}
        table = [
            (row, summarise_curve(own.curve, own.worst_curve, baseline, steps, metric.sign))
            for row, own in zip(rows, curves.values(), strict=True)
            if any(point is not None for point in own.curve)
        ]
        figure = draw.learning(curves, baseline, limits, steps, metric)
        panels.append({"online": online, "baseline": baseline, "figure": figure, "rows": table})
    return panels


def summarise_curve(
    curve: Curve, worst: Curve, baseline: float | None, steps: int, sign: int
) -> dict[str, Any]:
    """How a curve begins and ends, the worst part of any run, and when it passes the baseline for good."""
    known = [(part, point) for part, point in enumerate(curve) if point is not None]
    ahead = None
    for part, point in reversed(known):
        if baseline is None or sign * point < sign * baseline:
            break
        ahead = part * steps // len(curve)
    lowest = sign * min(sign * point for point in worst if point is not None)
    return {"start": known[0][1], "worst": lowest, "end": known[-1][1], "ahead": ahead}


def _ranked(rows: Sequence[Candidate], metric: Metric) -> list[Data]:
    """The first candidates, with their rank online among those that ran there."""
    online = pd.Series([row.online_score for row in rows], dtype=float)
    ranks = online.rank(ascending=not metric.higher_is_better)
    return [
        {**dict(row), "online_rank": None if np.isnan(rank) else rank}
        for row, rank in zip(rows[:MAX_RANKED], ranks, strict=False)
        if row.copy_ranks
    ]


def _rollouts(series: Data, colours: dict[str, str]) -> Markup:
    tables = [
        pd.DataFrame({"model": model, "step": np.arange(len(values)) + 1, "value": values})
        for model, values in ({TRUTH: series["log"]} | series["models"]).items()
    ]
    drawn = {kind: colours.get(kind, draw.PICK) for kind in series["models"]}
    return rollouts(pd.concat(tables, ignore_index=True), drawn)
