"""Checks on the models that the runs took place in, for any task."""

import math
from collections.abc import Iterator, Sequence

from raycal.models.kinds import MODELS, find_model
from raycal.records import About, Check, ModelTest, Status


def check_rollouts(
    tests: Sequence[ModelTest], found: str, advice: str, useless: float = math.inf
) -> Iterator[Check]:
    """`found` words the worst kind's held-out error. If even the best is `useless`, no pick is supported."""
    tested = {test.kind: test for test in tests if test.used and test.error is not None}
    errors = {kind: test.error or 0.0 for kind, test in tested.items()}
    if not errors:
        return
    worst = max(errors, key=errors.__getitem__)
    status: Status = "pass" if all(test.passed for test in tested.values()) else "doubtful"
    status = "unsupported" if min(errors.values()) > useless else status
    text = found.format(kind=worst, error=errors[worst])
    yield Check("rollouts", status, errors[worst], f"{text}." if status == "pass" else f"{text}. {advice}")


def all_play_log(about: About) -> bool:
    """Whether every run played the log itself, so that no model's error or bias comes into it."""
    return all(model.kind in MODELS and find_model(model.kind).plays_log for model in about.models)


def check_comparisons(about: About) -> Iterator[Check]:
    """With one copy, or one kind, there is nothing to disagree with."""
    if about.models[0].copies == 1:
        text = (
            "There is only 1 copy of the model, so nothing was held out to test it, and the intervals cover "
            "the seeds alone. Use --bootstraps 5."
        )
        yield Check("copies", "doubtful", None, text)
    if len(about.models) == 1 and not all_play_log(about):
        dropped = [f"{test.kind} {test.why}" for test in about.evidence.kinds if not test.used]
        advice = f"{'; '.join(dropped)}. Validate the shortlist online." if dropped else "use --model auto."
        text = f"Only 1 kind of model ran ({about.models[0].kind}), so its bias cannot show: {advice}"
        yield Check("kinds", "doubtful", None, text)
