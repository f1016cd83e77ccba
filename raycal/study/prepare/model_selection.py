"""`--model auto`: which kinds of model to fit, and which of them to run the candidates in."""

from collections.abc import Sequence
from typing import Any

from raycal.errors import InputError, unknown
from raycal.logs.log import Log
from raycal.models.kinds import MODELS, find_model
from raycal.models.model import Model
from raycal.records import Evidence, ModelTest
from raycal.report.formatting import duration
from raycal.study.verdict.levels import TASK_CHECKS
from raycal.tasks.task import Task

AUTO = "auto"
MAX_KINDS = 2  # that share the runs


def check_names(names: Sequence[str]) -> None:
    """Refuse a bad --model before the log is read."""
    if AUTO in names and len(names) > 1:
        raise InputError("--model auto chooses the kinds itself. Give it alone, or name every kind.")
    for name in names:
        if name != AUTO and name not in MODELS:
            raise unknown("model", name, [AUTO, *MODELS])


def kinds_to_fit(
    names: Sequence[str], log: Log, task: Task, copies: int, budget: float, settings: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    """Each kind with its settings. Under auto, those that the budget covers, or else the cheapest."""
    if list(names) != [AUTO]:
        return dict.fromkeys(names, settings)
    costs, kinds = {kind: _cost(kind, log, copies) for kind in task.auto_models}, []
    for kind, cost in costs.items():
        if cost <= budget:
            kinds.append(kind)
            budget -= cost
    fields = {kind: find_model(kind).settings_class.model_fields for kind in costs}
    known = sorted(set().union(*fields.values()))
    for name in settings.keys() - set(known):
        raise unknown("model setting", name, known)
    return {
        kind: {name: value for name, value in settings.items() if name in fields[kind]}
        for kind in kinds or [min(costs, key=costs.__getitem__)]
    }


def gather_evidence(models: Sequence[Model], auto: bool, seed: int) -> Evidence:
    """Test the fitted models on held-out rows, choose among them, and measure what the verdict needs."""
    checks = TASK_CHECKS[models[0].task.form]
    errors = [None if m.copies == 1 or m.plays_log else checks.held_out_error(m, seed) for m in models]
    tests = choose(models, errors, auto)
    used = [model for model, test in zip(models, tests, strict=False) if test.used]
    return Evidence(auto=auto, kinds=tests, transitions=used[0].log.transitions, **checks.measure(used, seed))


def choose(models: Sequence[Model], errors: Sequence[float | None], auto: bool) -> list[ModelTest]:
    """From each model's held-out error. The kinds that the budget left out come last."""
    first = models[0]
    best = min((error for error in errors if error is not None), default=0.0)
    limit = first.task.passing_error(best)
    passed = [error is None or error <= limit for error in errors]
    chosen = [row for row, passes in enumerate(passed) if passes][:MAX_KINDS] or [errors.index(best)]
    tests = []
    for row, (model, error) in enumerate(zip(models, errors, strict=True)):
        used = row in chosen or not auto
        if model.plays_log:
            why = "plays the log itself"
        elif error is None:
            why = "is untested, since one copy holds nothing out"
        elif not passed[row]:
            why = f"failed on held-out rows, with an error of {error:.2f} where {limit:.2f} passes"
            why += ", but is the best there is" if auto and used else ""
        else:
            why = f"passed on held-out rows, with an error of {error:.2f}"
            why += "" if used else ", and is not needed"
        tests.append(ModelTest(kind=model.kind, used=used, passed=passed[row], error=error, why=why))
    for kind in first.task.auto_models if auto else ():
        if all(model.kind != kind for model in models):
            cost = duration(_cost(kind, first.log, first.copies))
            why = f"would take about {cost} to fit, more than --fit-budget leaves"
            tests.append(ModelTest(kind=kind, used=False, passed=False, error=None, why=why))
    return tests


def _cost(kind: str, log: Log, copies: int) -> float:
    return find_model(kind).fit_seconds(log.transitions, len(log.columns), copies)
