"""The test for drift in prediction: the leading candidates run along each half of the log."""

from statistics import fmean
from typing import Any

import numpy as np

from raycal.models.model import Model
from raycal.models.replay import Replay
from raycal.records import HalfErrors
from raycal.study.stages import JournalReader
from raycal.study.verdict.pick import LEADERS
from tuners.outcome import Outcome
from tuners.plan import Plan
from tuners.search import full_design

DRIFT = "halves"  # the stage
RUNS = 5
MIN_SCORED = 0.25  # of each half's rows


def errors_by_half(
    model: Model, plan: Plan, outcome: Outcome, reader: JournalReader
) -> list[HalfErrors] | None:
    """The leaders' params and errors, the pick's first. Empty if they cannot be had, None if not yet."""
    leaders = {each.candidate: each.params for each in outcome.candidates[:LEADERS] if not each.diverged}
    if len(leaders) < 2 or not _can_be_scored(model):
        return []
    design = Plan(copies=2, runs=min(RUNS, plan.runs), single_runs=plan.single_runs, seed=plan.seed)
    jobs = full_design(leaders, DRIFT, design)
    runs = reader.evaluate(jobs, "Trying the leaders on earlier and later rows")
    if len(runs) < sum(len(job.cells) for job in jobs):
        return None

    def error(candidate: int, copy: int) -> float | None:
        scores: list[Any] = [run.score for run in runs if (run.candidate, run.copy) == (candidate, copy)]
        return None if None in scores else -fmean(scores)

    return [HalfErrors(params=own, later=error(c, 0), earlier=error(c, 1)) for c, own in leaders.items()]


def halves_of(model: Model) -> Model:
    """Copy 0 plays the later half of the model's log, and copy 1 the earlier."""
    return Replay.unfitted(model.log, model.task, 2, "contiguous")


def _can_be_scored(model: Model) -> bool:
    log, needed = model.log, model.task.horizon
    if log.transitions < 4 * max(needed, 10):
        return False
    blocks = halves_of(model).blocks
    stretches = [np.bincount(log.episode[blocks == half]) for half in range(2)]
    return all(np.maximum(own - needed, 0).sum() >= MIN_SCORED * own.sum() for own in stretches)
