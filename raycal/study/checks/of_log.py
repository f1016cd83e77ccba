"""Checks on the log and its models, from the evidence that was gathered before any run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from raycal.report.words import counted, listed
from raycal.study.checks.check import Check, Status

FIXED_ACTIONS, NARROW_ACTIONS = 0.02, 0.05  # of an action's variation that the state does not foretell
FEW_TRANSITIONS = 10
FEW_OUTCOMES = 5
USELESS_ERROR = 1.5
MOST_PASSES = 1.25  # of a run over its copy's rows


def check_log(evidence: dict[str, Any], control: bool) -> Iterator[Check]:
    if control:
        yield _actions(evidence["actions"], evidence["transitions"])
        yield _outcome(evidence["outcomes"])
    yield from _rollouts([kind for kind in evidence["kinds"] if kind["used"]], control)


def check_repeats(result: dict[str, Any]) -> Check:
    """A predictor that meets the same rows again gains by learning them by heart, as it could not online."""
    steps, rows = result["conditions"]["steps"], result["evidence"]["rows"]
    found = f"A run takes {steps:,} steps, and a copy has {rows:,} rows in stretches long enough to score"
    if steps <= MOST_PASSES * rows:
        return Check("repeats", "pass", steps / rows, f"{found}.")
    advice = f"Log more, or give --steps {rows}."
    return Check("repeats", "doubtful", steps / rows, f"{found}, so learning them by heart pays. {advice}")


def _actions(actions: dict[str, Any], transitions: int) -> Check:
    freedom: dict[str, float | None] = actions["freedom"]
    least = min(share or 0.0 for share in freedom.values())
    fixed = [name for name, share in freedom.items() if (share or 0) < FIXED_ACTIONS]
    status: Status = "unsupported" if len(fixed) == len(freedom) else "doubtful"
    rare = [
        label
        for entry in actions["coverage"]
        for label, share in zip(entry["labels"], entry["shares"], strict=True)
        if actions["discrete"] and share * transitions < FEW_TRANSITIONS
    ]
    if constant := [name for name, share in freedom.items() if share is None]:
        others = f"the actions {listed(rare)}" if rare else "other actions"
        text = (
            f"The log has only one value of {listed(constant)} in {transitions:,} transitions, so it cannot "
            f"show what any other would do. Log {others} too."
        )
    elif least < NARROW_ACTIONS:
        status = status if fixed else "doubtful"
        narrow = [name for name, share in freedom.items() if (share or 0) < NARROW_ACTIONS]
        text = (
            f"The state fixes {listed(narrow)}, as under a controller: only {least:.1%} of its variation is "
            "free, so the log hardly tells an action's effect from the state's. Log step tests, or a period "
            "with random changes added to the controller's output."
        )
    elif rare:
        text = (
            f"The log has under {FEW_TRANSITIONS} transitions for {len(rare)} of the agent's actions, so "
            f"their effects are guesses. Log more of the actions {listed(rare)}."
        )
    else:
        status = "pass"
        text = f"The log shows the actions' effects: {least:.0%} of their variation is free of the state."
    return Check("actions", status, least, text)


def _outcome(count: int | None) -> Check:
    if count is None:
        return Check("outcome", "pass", None, "The reward varies from step to step, and guides the agent.")
    if count == 0:
        return Check(
            "outcome",
            "unsupported",
            0,
            "The log never shows the outcome that is rewarded: 0 episodes terminate, and no state earns a "
            "reward that sets it apart. Log episodes that reach the goal, or that fail.",
        )
    seen = (
        f"The log shows the outcome that is rewarded, such as a goal or a failure, {counted(count, 'time')}"
    )
    if count < FEW_OUTCOMES:
        return Check("outcome", "doubtful", count, f"{seen} only. Log at least {FEW_OUTCOMES} of them.")
    return Check("outcome", "pass", count, f"{seen}.")


def _rollouts(used: list[dict[str, Any]], control: bool) -> Iterator[Check]:
    tested = [kind for kind in used if kind["error"] is not None]
    if not tested:
        return
    worst, best = (pick(tested, key=lambda kind: kind["error"]) for pick in (max, min))
    error = worst["error"]
    status: Status = "pass" if all(kind["passed"] for kind in tested) else "doubtful"
    if control:
        found = f"Held-out rollouts of {worst['kind']} have {error:.0%} of the error of assuming no change"
        advice = "Log more, add the sensors that drive the process, or try a longer --period."
        status = "unsupported" if best["error"] > USELESS_ERROR else status
    else:
        found = (
            f"{worst['kind']}'s long rollouts differ from held-out rows by {error:.0%} in variety or movement"
        )
        advice = "Use --model replay, which plays the log itself."
    yield Check("rollouts", status, error, f"{found}." if status == "pass" else f"{found}. {advice}")
