"""From a study's runs to the content of result.json."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
from scipy.special import stdtrit

from raycal.records import FORMAT, About, Candidate, Curve, Metric, OnlineSummary, ScheduleEntry, StudyResult
from raycal.study.stages import FIXED, ONLINE, ONLINE_SCHEDULE, SCHEDULE, Design, StageResults
from raycal.study.verdict.levels import verdict_of
from tuners.agreement import regret, spearman
from tuners.jobs import CONFIRM, Run
from tuners.outcome import Outcome
from tuners.plan import Plan
from tuners.ranking import RankedCandidate, rank


def conclude(about: About, design: Design, stages: StageResults) -> StudyResult:
    outcome, fixed, plan, metric = stages.outcome, stages.fixed, design.plan, about.metric
    assert outcome.best is not None
    rows = _rows(outcome, [] if outcome.schedule else stages.of(ONLINE), plan, metric)
    schedule = best_fixed = fixed_rows = None
    if outcome.schedule:
        each = about.conditions.steps // (design.intervals or 1)
        schedule = [ScheduleEntry(step=i * each, params=params) for i, params in enumerate(outcome.schedule)]
        rows[0] = _replayed(outcome.best, stages.of(SCHEDULE), stages.of(ONLINE_SCHEDULE), plan, metric)
        if fixed and fixed.best:
            best_fixed = _replayed(fixed.best, stages.of(FIXED), stages.of(ONLINE), plan, metric)
            fixed_rows = _rows(fixed, [], plan, metric)
    return StudyResult(
        **about.model_dump(exclude={"online_where"}, exclude_unset=True),
        format=FORMAT,
        best_params=outcome.best.params,
        shortlist=[ranked.params for ranked in outcome.shortlist],
        verdict=verdict_of(about, rows, best_fixed, design, stages),
        ending=outcome.ending,
        complete=not stages.missing and outcome.finished,
        online=_online(about.online_where, stages),
        schedule=schedule,
        best_fixed=best_fixed,
        fixed_candidates=fixed_rows,
        candidates=rows,
    )


def _rows(outcome: Outcome, online_runs: Sequence[Run], plan: Plan, metric: Metric) -> list[Candidate]:
    runs, online = _by_candidate(outcome.runs), _by_candidate(online_runs)
    return [_row(s, runs[s.candidate], online[s.candidate], plan, metric) for s in outcome.candidates]


def _by_candidate(runs: Sequence[Run]) -> dict[int, list[Run]]:
    grouped = defaultdict(list)
    for run in runs:
        grouped[run.candidate].append(run)
    return grouped


def _row(
    ranked: RankedCandidate, runs: list[Run], online: list[Run], plan: Plan, metric: Metric
) -> Candidate:
    true, sign = rank(online)[0] if online else None, metric.sign
    outside, worst = [run.details["outside"] for run in runs if run.details], np.min if sign > 0 else np.max
    score, low, high = _estimate(ranked, sign, metric.range)
    online_score, online_low, online_high = _estimate(true, sign)
    return Candidate(
        params=ranked.params,
        rank=ranked.rank,
        score=score,
        low=low,
        high=high,
        runs=ranked.runs,
        diverged=ranked.diverged,
        online_score=online_score,
        online_low=online_low,
        online_high=online_high,
        online_diverged=true.diverged if true else 0,
        candidate=ranked.candidate,
        shortlisted=ranked.shortlisted,
        fresh_seeds=ranked.confirmed,
        outside=float(np.mean(outside)) if outside else None,
        copy_scores=[sign * mean for mean in (ranked.copy_means or {}).values()],
        copy_margins=[] if ranked.diverged else _copy_margins(runs, plan),
        copy_ranks=list((ranked.copy_ranks or {}).values()),
        curve=_curve(runs),
        worst_curve=_curve(runs, worst),
        online_curve=_curve(online),
        online_worst_curve=_curve(online, worst),
    )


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
        dof = sum(len(each) - 1 for each in samples)
        noise = sum(each.var() * len(each) for each in samples) / dof if dof else np.nan
        margins += [float(stdtrit(dof, 0.975) * np.sqrt(noise / len(each))) for each in own]
    return margins if np.isfinite(margins).all() else []


def _replayed(
    ranked: RankedCandidate, fresh: list[Run], online: list[Run], plan: Plan, metric: Metric
) -> Candidate:
    """A candidate's row with the score of its fresh runs, which played no part in choosing it."""
    if len({run.copy for run in fresh}) == plan.copies:
        again = rank(fresh, plan)[0]
        fields = "score", "low", "high", "diverged", "runs", "copy_means"
        ranked = replace(ranked, confirmed=True, **{name: getattr(again, name) for name in fields})
    return _row(ranked, fresh, online, plan, metric)


def _estimate(
    ranked: RankedCandidate | None, sign: int, limits: list[float] | None = None
) -> list[float | None]:
    """The score and its interval in the metric's own sign, within what a score can be."""
    if ranked is None or ranked.score is None:
        return [None] * 3
    score = sign * ranked.score
    if ranked.low is None or ranked.high is None:
        return [score, None, None]
    low, high = sorted([sign * ranked.low, sign * ranked.high])
    if limits and limits[0] <= score <= limits[1]:
        low, high = max(low, limits[0]), min(high, limits[1])
    return [score, max(low, 0.0) if sign < 0 else low, high]  # an error is never negative


def _curve(runs: Sequence[Run], over_runs: Callable[..., Any] = np.mean) -> Curve:
    curves = np.array([run.details["curve"] for run in runs if run.details], float)
    points = over_runs(np.ma.masked_invalid(curves), 0) if len(curves) else []
    return [None if point is np.ma.masked else float(f"{point:.5g}") for point in points]


def _online(where: str | None, stages: StageResults) -> OnlineSummary | None:
    outcome, runs = stages.outcome, stages.of(ONLINE)
    count = len(runs) + len(stages.of(ONLINE_SCHEDULE))
    if not count or outcome.best is None:
        return None
    everyone = not outcome.schedule and len({run.candidate for run in runs}) == len(outcome.candidates)
    return OnlineSummary(
        spearman=None if outcome.schedule else spearman(outcome.candidates, runs),
        regret=regret(outcome.best.candidate, runs) if everyone else None,
        where=where,
        runs=count,
    )
