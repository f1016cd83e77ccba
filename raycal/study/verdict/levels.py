"""How far to trust the pick. Only the log and the runs in its models count, and never the online runs."""

from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType
from typing import get_args

from raycal.records import About, Candidate, Check, Status, Verdict
from raycal.study.stages import ONLINE_STAGES, Design, StageResults
from raycal.study.verdict import control, prediction
from raycal.study.verdict.models import all_play_log, check_comparisons
from raycal.study.verdict.pick import check_edges, check_outside, check_schedule
from raycal.study.verdict.ranking import check_ranking
from tuners.outcome import Outcome

# Each has `measure` and `checks`.
TASK_CHECKS: dict[str, ModuleType] = {"discrete": control, "continuous": control, "prediction": prediction}
TITLES = {
    "finished": "The study ran to its end",
    "actions": "The log shows the actions' effects",
    "outcome": "The log holds the rewarded outcome",
    "repeats": "The log is as long as a run",
    "rollouts": "Held-out rollouts hold",
    "outside": "The leaders stay within the data",
    "noise": "Candidates differ by more than noise",
    "fresh": "The pick holds on fresh seeds",
    "kinds": "Kinds of model agree",
    "copies": "Copies agree",
    "drift": "The ranking holds over time",
    "schedule": "The schedule beats fixed values",
    "edge": "The pick is inside the search space",
}


def verdict_of(
    about: About, rows: list[Candidate], fixed: Candidate | None, design: Design, stages: StageResults
) -> Verdict:
    """The level is that of the worst check. `fixed` is the best fixed candidate, where PBT ran."""
    checks = [*_checks_of_search(about, design, stages), *check_comparisons(about)]
    if not all_play_log(about):
        checks += check_outside(about, rows)
    if stages.outcome.schedule:
        checks += check_schedule(rows[0], fixed, stages)
    checks.sort(key=lambda check: (get_args(Status).index(check.status), list(TITLES).index(check.name)))
    worst = checks[0].status
    level = worst if worst == "unsupported" or worst == "doubtful" else "trusted"
    reasons = [check.text for check in checks if check.status != "pass"]
    if level == "trusted":
        reasons = [check.text for check in checks if check.name in ("noise", "kinds", "drift")] + reasons
    return Verdict(level=level, reasons=reasons, checks=[replace(c, title=TITLES[c.name]) for c in checks])


def _checks_of_search(about: About, design: Design, stages: StageResults) -> Iterator[Check]:
    outcome = stages.outcome
    tuned = outcome.finished and stages.missing <= set(ONLINE_STAGES)
    if not tuned:
        yield _unfinished(outcome)
    elif stages.missing:
        text = "Online validation has not finished. Run the same command again to go on."
        yield Check("finished", "note", 1, text)
    # A population's scores flatter its survivors, so the fixed candidates stand in for its ranking.
    ranked = stages.fixed if outcome.schedule else outcome
    stable = 0
    if ranked and ranked.best:
        stable = sum(not each.diverged for each in ranked.candidates)
        yield from check_ranking(ranked, design.plan, [model.kind for model in about.models])
        if not outcome.schedule:
            yield from check_edges(ranked.best.params, design.space)
    yield from TASK_CHECKS[about.conditions.task].checks(about, tuned and stable > 1)


def _unfinished(outcome: Outcome) -> Check:
    stopped = outcome.ending == "unfinished"
    cause = "The study has not finished" if stopped else "The time budget ended the study"
    ranked = len(outcome.candidates)
    so_far = f"this is the best so far, of {ranked} of {outcome.planned} candidates"
    text = f"{cause}: {so_far}. Run the same command again to go on."
    return Check("finished", "doubtful", ranked / outcome.planned, text)
