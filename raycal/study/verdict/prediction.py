"""What the verdict measures and checks of a prediction log: its length, its models, and drift."""

from collections.abc import Iterator, Sequence
from typing import Any

from raycal.models.model import Model
from raycal.records import About, Check, HalfErrors
from raycal.report.formatting import settings_text
from raycal.study.verdict.models import check_rollouts

MAX_PASSES = 1.25  # of a run over its copy's rows
DRIFT_LOSS = 0.1
TOO_SHORT = "as they are too short to score. Log more"


def measure(models: Sequence[Model], seed: int) -> dict[str, Any]:
    """This task's fields of `Evidence`."""
    for_control = dict.fromkeys(["episode_length", "forfeit", "actions", "outcomes", "exit"])
    return for_control | {"rows": models[0].max_run_steps}


def checks(about: About, ranked: bool) -> Iterator[Check]:
    """`ranked` says that the search has ended with more than one candidate that did not diverge."""
    yield check_repeats(about.conditions.steps, about.evidence.rows)
    found = "{kind}'s long rollouts differ from held-out rows by {error:.0%} in variety or movement"
    yield from check_rollouts(about.evidence.kinds, found, "Use --model replay, which plays the log itself.")
    if ranked:
        yield check_drift(about.halves)


def check_repeats(steps: int, rows: int) -> Check:
    """A predictor that meets the same rows again gains by learning them by heart, as it could not online."""
    found = f"A run takes {steps:,} steps, and a copy has {rows:,} rows in stretches long enough to score"
    if steps <= MAX_PASSES * rows:
        return Check("repeats", "pass", steps / rows, f"{found}.")
    advice = f"Log more, or give --steps {rows}."
    return Check("repeats", "doubtful", steps / rows, f"{found}, so learning them by heart pays. {advice}")


def check_drift(halves: list[HalfErrors] | None) -> Check:
    """`halves` holds the leaders' errors on the earlier and the later half of the log, the pick's first."""
    if not halves:
        why = "yet. Run the same command again" if halves is None else TOO_SHORT
        return Check("drift", "doubtful", None, f"The ranking was not tried on the log's 2 halves {why}.")
    losses = {}
    for half in ("earlier", "later"):
        errors = [getattr(row, half) for row in halves]
        if errors[0] is None:
            text = f"The pick diverged on the log's {half} half. Take a lower step size."
            return Check("drift", "doubtful", None, text)
        best = min(error for error in errors if error is not None)
        losses[half] = (errors[0] - best) / (best or 1), halves[errors.index(best)].params
    half = max(losses, key=lambda half: losses[half][0])
    loss, rival = losses[half]
    if loss <= DRIFT_LOSS:
        how = f"within {loss:.1%} of the lowest" if loss else "the lowest"
        text = f"On the log's earlier and later half alike, the pick's error is {how}."
        return Check("drift", "pass", loss, text)
    text = (
        f"The ranking changes over time: on the log's {half} half, the pick's error is {loss:.0%} above "
        f"that of {settings_text(rival)}. Tune on the rows most like the deployment (--start, --starts)."
    )
    return Check("drift", "doubtful", loss, text)
