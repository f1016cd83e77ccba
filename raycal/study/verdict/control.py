"""What the verdict measures and checks of a control log: its actions, its outcomes and its models."""

from collections.abc import Iterator, Sequence
from typing import Any

from raycal.models.model import Model
from raycal.quality.actions import FIXED_ACTIONS, action_coverage, excitation, setpoints_move
from raycal.quality.holdout import main_ood_region
from raycal.quality.outcomes import count_outcomes
from raycal.quality.step_response import measure_responses
from raycal.records import About, ActionEvidence, Check, Status
from raycal.report.formatting import counted, listed
from raycal.study.verdict.models import check_rollouts

# Shares of an action's variation that the state does not foretell.
NARROW_ACTIONS, OPEN_LOOP = 0.05, 0.5
AGREE, DISAGREE = 0.25, 0.75  # the step responses' disagreement
FEW_TRANSITIONS = 10
FEW_OUTCOMES = 5
USELESS_ERROR = 1.5
EXCITE = "Log step tests, setpoint changes, or a period with random changes added to the controller's output."


def measure(models: Sequence[Model], seed: int) -> dict[str, Any]:
    """This task's fields of `Evidence`."""
    log, task = models[0].log, models[0].task
    responses, disagreement = measure_responses(models)
    freedom, moves = excitation(log, task.scaling), setpoints_move(log)
    closed_loop = min(share or 0.0 for share in freedom.values()) < OPEN_LOOP
    exact = all(
        model.extrapolates for model in models
    )  # the others' responses are means over a few noisy runs
    actions = ActionEvidence(
        discrete=log.discrete,
        coverage=action_coverage(log),
        freedom=freedom,
        setpoints_move=moves,
        responses=responses,
        disagreement=disagreement if log.continuing and (exact or moves or closed_loop) else {},
    )
    ends_outside = not all(model.goes_on for model in models)  # one such step then ends an episode
    return {
        "episode_length": log.transitions / log.episodes if ends_outside and not log.continuing else None,
        "forfeit": task.forfeit_reward if ends_outside else None,
        "actions": actions,
        "outcomes": count_outcomes(log),
        "exit": next(filter(None, (main_ood_region(model, seed) for model in models)), None),
    }


def checks(about: About, ranked: bool) -> Iterator[Check]:
    evidence = about.evidence
    assert evidence.actions is not None
    yield _actions(evidence.actions, evidence.transitions)
    yield _outcome(evidence.outcomes)
    found = "Held-out rollouts of {kind} have {error:.0%} of the error of assuming no change"
    advice = "Log more, add the sensors that drive the process, or try a longer --period."
    yield from check_rollouts(evidence.kinds, found, advice, USELESS_ERROR)


def _actions(actions: ActionEvidence, transitions: int) -> Check:
    freedom = actions.freedom
    least = min(share or 0.0 for share in freedom.values())
    fixed = [name for name, share in freedom.items() if (share or 0) < FIXED_ACTIONS]
    status: Status = "unsupported" if len(fixed) == len(freedom) else "doubtful"
    rare = [
        label
        for entry in actions.coverage
        for label, share in zip(entry.labels, entry.shares, strict=True)
        if actions.discrete and share * transitions < FEW_TRANSITIONS
    ]
    if constant := [name for name, share in freedom.items() if share is None]:
        others = f"the actions {listed(rare)}" if rare else "other actions"
        text = (
            f"The log has only one value of {listed(constant)} in {transitions:,} transitions, so it cannot "
            f"show what any other would do. Log {others} too."
        )
    elif actions.disagreement and not rare and (actions.setpoints_move or not fixed):
        return _closed_loop(actions.disagreement)
    elif least < NARROW_ACTIONS:
        status = status if fixed else "doubtful"
        narrow = [name for name, share in freedom.items() if (share or 0) < NARROW_ACTIONS]
        text = (
            f"The state fixes {listed(narrow)}, as under a controller: only {least:.1%} of its variation is "
            f"free, so the log hardly tells an action's effect from the state's. {EXCITE}"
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


def _closed_loop(disagreement: dict[str, float]) -> Check:
    """Something besides feedback moved the actions. Whether that was enough shows in the step responses."""
    action = max(disagreement, key=disagreement.__getitem__)
    worst = disagreement[action]
    if worst <= AGREE:
        text = f"The log shows the actions' effects: the models' step responses agree to within {worst:.0%}."
        return Check("actions", "pass", worst, text)
    status: Status = "unsupported" if min(disagreement.values()) > DISAGREE else "doubtful"
    text = f"The models' responses to a step in {action} differ by {worst:.0%}, so its effect is unsure."
    return Check("actions", status, worst, f"{text} {EXCITE}")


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
    times = counted(count, "time")
    seen = f"The log shows the outcome that is rewarded, such as a goal or a failure, {times}"
    if count < FEW_OUTCOMES:
        return Check("outcome", "doubtful", count, f"{seen} only. Log at least {FEW_OUTCOMES} of them.")
    return Check("outcome", "pass", count, f"{seen}.")
