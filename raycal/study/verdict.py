"""How far to trust the pick. Only the log and the runs in its models count, and never the online runs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, get_args

from raycal.study.checks.check import Check, Status
from raycal.study.checks.of_log import check_log, check_repeats
from raycal.study.checks.of_pick import check_edges, check_halves, check_outside, check_schedule
from raycal.study.checks.of_ranking import check_ranking
from raycal.study.stages import ONLINE_STAGES, Course, Findings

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


def judge(result: dict[str, Any], course: Course, findings: Findings) -> dict[str, Any]:
    """The level is that of the worst check."""
    checks = sorted(
        _checks(result, course, findings),
        key=lambda check: (get_args(Status).index(check.status), list(TITLES).index(check.name)),
    )
    level = checks[0].status if checks[0].status in ("unsupported", "doubtful") else "trusted"
    reasons = [check.text for check in checks if check.status != "pass"]
    if level == "trusted":
        reasons = [check.text for check in checks if check.name in ("noise", "kinds", "drift")] + reasons
    rows = [{"title": TITLES[check.name]} | check._asdict() for check in checks]
    return {"level": level, "reasons": reasons, "checks": rows}


def _checks(result: dict[str, Any], course: Course, findings: Findings) -> Iterator[Check]:
    evidence, outcome = result["evidence"], findings.outcome
    control = result["conditions"]["task"] != "prediction"
    kinds = [model["kind"] for model in result["models"]]
    tuned = result["ending"] in ("settled", "complete") and findings.missing <= set(ONLINE_STAGES)
    if not tuned:
        yield _unfinished(result, outcome.planned)
    elif findings.missing:
        text = "Online validation has not finished. Run the same command again to go on."
        yield Check("finished", "note", 1, text)
    if not control:
        yield check_repeats(result)
    yield from check_log(evidence, control)
    yield from _missing_comparisons(result, kinds)
    if kinds != ["replay"]:
        yield from check_outside(result)
    # A population's scores flatter its survivors, so the fixed candidates stand in for its ranking.
    ranked = findings.fixed if outcome.schedule else outcome
    if ranked and ranked.best:
        yield from check_ranking(ranked, course.plan, kinds)
        if not outcome.schedule:
            yield from check_edges(ranked.best.params, course.space)
        if not control and tuned and sum(not each.diverged for each in ranked.candidates) > 1:
            yield check_halves(result.get("halves"))
    if outcome.schedule:
        yield from check_schedule(result, findings)


def _unfinished(result: dict[str, Any], planned: int) -> Check:
    cause = (
        "The study has not finished"
        if result["ending"] == "unfinished"
        else "The time budget ended the study"
    )
    ranked = len(result["candidates"])
    text = (
        f"{cause}: this is the best so far, of {ranked} of {planned} candidates. Run the same command again "
        "to go on."
    )
    return Check("finished", "doubtful", ranked / planned, text)


def _missing_comparisons(result: dict[str, Any], kinds: list[str]) -> Iterator[Check]:
    if result["models"][0]["copies"] == 1:
        text = (
            "There is only 1 copy of the model, so nothing was held out to test it, and the intervals cover "
            "the seeds alone. Use --bootstraps 5."
        )
        yield Check("copies", "doubtful", None, text)
    if len(kinds) == 1 and kinds != ["replay"]:  # replay is the log itself, and has no bias to show
        evidence = result["evidence"]
        dropped = [f"{kind['kind']} {kind['why']}" for kind in evidence["kinds"] if not kind["used"]]
        advice = f"{'; '.join(dropped)}. Validate the shortlist online." if dropped else "use --model auto."
        text = f"Only 1 kind of model ran ({kinds[0]}), so its bias cannot show: {advice}"
        yield Check("kinds", "doubtful", None, text)
