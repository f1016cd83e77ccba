"""For prediction: the leading candidates' runs along the earlier and the later half of the log."""

from __future__ import annotations

from statistics import fmean
from typing import Any

import numpy as np

from raycal.batch import World
from raycal.models.kinds import unfitted
from raycal.models.model import Model
from raycal.study.stages import Reader
from raycal.study.store import fetch
from raycal.study.trial import Trial
from raycal.study.watch import WatchedTrial
from tuners.jobs import Job
from tuners.outcome import Outcome
from tuners.plan import Plan
from tuners.search import full_design

STAGE = "halves"
LEADERS, RUNS = 3, 5
HALVES = ("later", "earlier")  # copy 0 leaves the first half out
LEAST_SCORED = 0.25  # of each half's rows


class _OnHalves(Trial):
    def world(self, job: Job) -> World:
        return _halves(fetch(self.store, "models").models[0]) if job.stage == STAGE else super().world(job)


class TrialWithHalves(WatchedTrial, _OnHalves):
    """Knows one more stage, and is watched in it too."""


def errors_by_half(model: Model, plan: Plan, outcome: Outcome, reader: Reader) -> list[dict[str, Any]] | None:
    """The leaders' params and errors, the pick's first. Empty if they cannot be had, None if not yet."""
    leaders = {each.candidate: each.params for each in outcome.candidates[:LEADERS] if not each.diverged}
    if len(leaders) < 2 or not _can_be_scored(model):
        return []
    design = Plan(copies=2, runs=min(RUNS, plan.runs), single_runs=plan.single_runs, seed=plan.seed)
    jobs = full_design(leaders, STAGE, design)
    runs = reader.evaluate(jobs, "Trying the leaders on earlier and later rows")
    if len(runs) < sum(len(job.cells) for job in jobs):
        return None

    def error(candidate: int, copy: int) -> float | None:
        scores: list[Any] = [run.score for run in runs if (run.candidate, run.copy) == (candidate, copy)]
        return None if None in scores else -fmean(scores)

    return [
        {"params": params} | {half: error(candidate, copy) for copy, half in enumerate(HALVES)}
        for candidate, params in leaders.items()
    ]


def _halves(model: Model) -> Model:
    return unfitted(model.log, model.task, "replay", 2, "contiguous", {})


def _can_be_scored(model: Model) -> bool:
    log, needed = model.log, model.task.horizon
    if log.transitions < 4 * max(needed, 10):
        return False
    blocks = _halves(model).blocks
    stretches = [np.bincount(log.episode[blocks == half]) for half in range(2)]
    return all(np.maximum(own - needed, 0).sum() >= LEAST_SCORED * own.sum() for own in stretches)
