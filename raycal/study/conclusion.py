"""From a study's runs to the content of result.json and runs.csv."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
from scipy.special import stdtrit

from raycal.study.folder import FORMAT
from raycal.study.result import flat_row
from raycal.study.stages import FIXED, ONLINE, ONLINE_SCHEDULE, SCHEDULE, Course, Findings
from raycal.study.verdict import judge
from tuners.agreement import regret, spearman
from tuners.jobs import CONFIRM, Run
from tuners.plan import Plan
from tuners.ranking import Standing, rank


def conclude(about: dict[str, Any], course: Course, findings: Findings) -> dict[str, Any]:
    outcome = findings.outcome
    assert outcome.best is not None
    sign = _sign(about)
    runs, online = _by_candidate(outcome.runs), _by_candidate([] if outcome.schedule else findings.of(ONLINE))
    rows = [
        _row(each, runs[each.candidate], online[each.candidate], course.plan, sign)
        for each in outcome.candidates
    ]
    schedule = best_fixed = fixed_rows = None
    if outcome.schedule:
        each = about["conditions"]["steps"] // (course.intervals or 1)
        schedule = [{"step": i * each, "params": params} for i, params in enumerate(outcome.schedule)]
        rows[0] = _replayed(
            outcome.best, findings.of(SCHEDULE), findings.of(ONLINE_SCHEDULE), course.plan, sign
        )
        if findings.fixed and findings.fixed.best:
            best_fixed = _replayed(
                findings.fixed.best, findings.of(FIXED), findings.of(ONLINE), course.plan, sign
            )
            held = _by_candidate(findings.fixed.runs)
            fixed_rows = [
                _row(each, held[each.candidate], [], course.plan, sign) for each in findings.fixed.candidates
            ]
    if limits := about["metric"].get("range"):
        for row in filter(None, [*rows, best_fixed, *(fixed_rows or [])]):
            if row["low"] is not None and limits[0] <= row["score"] <= limits[1]:
                row["low"], row["high"] = max(row["low"], limits[0]), min(row["high"], limits[1])
    result = {
        "format": FORMAT,
        "best_params": outcome.best.params,
        "shortlist": [standing.params for standing in outcome.shortlist],
        "verdict": None,
        "ending": outcome.ending,
        "complete": not findings.missing and outcome.ending in ("settled", "complete"),
        "online": _online(about["online_where"], findings),
        "schedule": schedule,
        "best_fixed": best_fixed,
        "fixed_candidates": fixed_rows,
        **{name: value for name, value in about.items() if name != "online_where"},
        "candidates": rows,
    }
    return result | {"verdict": judge(result, course, findings)}


def run_rows(about: dict[str, Any], course: Course, findings: Findings) -> list[dict[str, Any]]:
    kinds = [model["kind"] for model in about["models"]]
    copies = course.plan.copies // len(kinds)
    rows = []
    for run in [*findings.outcome.runs, *(findings.fixed.runs if findings.fixed else []), *findings.runs]:
        online = run.stage in (ONLINE, ONLINE_SCHEDULE)
        where = (
            {"model": None, "copy": None}
            if online
            else {"model": kinds[run.copy // copies], "copy": run.copy % copies}
        )
        measured = {
            "seed": run.seed,
            "score": None if run.score is None else _sign(about) * run.score,
            "diverged": run.score is None,
            "outside": run.details.get("outside"),
        }
        params = run.params["schedule"][0] if run.stage in (SCHEDULE, ONLINE_SCHEDULE) else run.params
        rows.append(flat_row({"candidate": run.candidate}, params, {"stage": run.stage} | where | measured))
    return rows


def _sign(about: dict[str, Any]) -> int:
    return 1 if about["metric"]["higher_is_better"] else -1


def _by_candidate(runs: Sequence[Run]) -> dict[int, list[Run]]:
    grouped = defaultdict(list)
    for run in runs:
        grouped[run.candidate].append(run)
    return grouped


def _row(standing: Standing, runs: list[Run], online: list[Run], plan: Plan, sign: int) -> dict[str, Any]:
    true = rank(online)[0] if online else None
    outside = [run.details["outside"] for run in runs if run.details]
    return {
        "params": standing.params,
        "rank": standing.rank,
        **_estimate(standing, sign),
        "runs": standing.runs,
        "diverged": standing.diverged,
        **{f"online_{name}": value for name, value in _estimate(true, sign).items()},
        "online_diverged": true.diverged if true else 0,
        "candidate": standing.candidate,
        "shortlisted": standing.shortlisted,
        "fresh_seeds": standing.confirmed,
        "outside": float(np.mean(outside)) if outside else None,
        "copy_scores": [sign * mean for mean in (standing.copy_means or {}).values()],
        "copy_margins": [] if standing.diverged else _copy_margins(runs, plan),
        "copy_ranks": list((standing.copy_ranks or {}).values()),
        "curve": _curve(runs),
        "worst_curve": _curve(runs, np.min if sign > 0 else np.max),
        "online_curve": _curve(online),
        "online_worst_curve": _curve(online, np.min if sign > 0 else np.max),
    }


def _copy_margins(runs: Sequence[Run], plan: Plan) -> list[float]:
    """Half the 95% interval of each copy's score, over seeds alone. Copies of one kind pool their noise."""
    scores = defaultdict(list)
    for run in runs:
        if run.details and run.stage != CONFIRM:  # a part of a PBT run has no details
            scores[run.copy].append(run.score)
    margins: list[float] = []
    for _, copies in groupby(sorted(scores), lambda copy: plan.kinds and plan.kinds[copy]):
        own = [np.array(scores[copy], float) for copy in copies]
        # With one run on each, the spread between the copies is an upper bound on the noise.
        samples = own if any(len(each) > 1 for each in own) else [np.concatenate(own)]
        freedom = sum(len(each) - 1 for each in samples)
        noise = sum(each.var() * len(each) for each in samples) / freedom if freedom else np.nan
        margins += [float(stdtrit(freedom, 0.975) * np.sqrt(noise / len(each))) for each in own]
    return margins if np.isfinite(margins).all() else []


def _replayed(
    standing: Standing, fresh: list[Run], online: list[Run], plan: Plan, sign: int
) -> dict[str, Any]:
    """A candidate's row with the score of its fresh runs, which played no part in choosing it."""
    if len({run.copy for run in fresh}) == plan.copies:
        again = rank(fresh, plan)[0]
        scored = {
            name: getattr(again, name) for name in ("score", "low", "high", "diverged", "runs", "copy_means")
        }
        standing = replace(standing, confirmed=True, **scored)
    return _row(standing, fresh, online, plan, sign)


def _estimate(standing: Standing | None, sign: int) -> dict[str, float | None]:
    if standing is None or standing.score is None:
        return {"score": None, "low": None, "high": None}
    low, high = [None if end is None else sign * end for end in (standing.low, standing.high)][::sign]
    if sign < 0 and low is not None:
        low = max(low, 0.0)  # an error
    return {"score": sign * standing.score, "low": low, "high": high}


def _curve(runs: Sequence[Run], over_runs: Callable[..., Any] = np.mean) -> list[float | None]:
    curves = np.array([run.details["curve"] for run in runs if run.details], float)
    points = over_runs(np.ma.masked_invalid(curves), 0) if len(curves) else []
    return [None if point is np.ma.masked else float(f"{point:.5g}") for point in points]


def _online(where: str | None, findings: Findings) -> dict[str, Any] | None:
    outcome, runs = findings.outcome, findings.of(ONLINE)
    count = len(runs) + len(findings.of(ONLINE_SCHEDULE))
    if not count or outcome.best is None:
        return None
    everyone = not outcome.schedule and len({run.candidate for run in runs}) == len(outcome.candidates)
    return {
        "spearman": None if outcome.schedule else spearman(outcome.candidates, runs),
        "regret": regret(outcome.best.candidate, runs) if everyone else None,
        "where": where,
        "runs": count,
    }
