"""`--model auto`: which kinds of model to fit, and which of them to run the candidates in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from raycal.errors import InputError, unknown
from raycal.logs.log import Log
from raycal.models.kinds import MODELS, find_model
from raycal.models.model import Model
from raycal.report.words import duration
from raycal.task import Task

AUTO = "auto"
CONTROL, PREDICTION = ("local-knn", "mlp", "knn"), ("replay", "knn")  # by preference
POOLED = 2
FAILING = {"control": 0.9, "prediction": 0.25}  # held-out errors
FAR_BEHIND = 0.35  # of the best kind's error

# Seconds on one core, from (transitions, columns, copies). An estimate, since a clock would make the
# choice, and so the result, depend on the machine. local-knn and mlp cap their own work.
FIT_SECONDS: dict[str, Callable[[int, int, int], float]] = {
    "replay": lambda rows, columns, copies: 0,
    "knn": lambda rows, columns, copies: rows * (50 + columns) * 1e-6,
    "local-knn": lambda rows, columns, copies: min(rows, 20_000) * copies * (170 + columns) * 1.5e-7,
    "mlp": lambda rows, columns, copies: min(rows, 16_000) * copies * (45 + columns) * 1.6e-6,
}


def check_names(names: Sequence[str]) -> None:
    """Refuse a bad --model before the log is read."""
    if AUTO in names and len(names) > 1:
        raise InputError("--model auto chooses the kinds itself. Give it alone, or name every kind.")
    for name in names:
        if name != AUTO and name not in MODELS:
            raise unknown("model", name, [AUTO, *MODELS])


def suitable(task: Task) -> tuple[str, ...]:
    return PREDICTION if task.form == "prediction" else CONTROL


def kinds_to_fit(
    names: Sequence[str], log: Log, task: Task, copies: int, budget: float, settings: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    """Each kind with its settings. Under auto, those that the budget covers, or else the cheapest."""
    if list(names) != [AUTO]:
        return dict.fromkeys(names, settings)
    costs, kinds = {kind: _cost(kind, log, copies) for kind in suitable(task)}, []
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


def choose(models: Sequence[Model], errors: Sequence[float | None], auto: bool) -> list[dict[str, Any]]:
    """A record of each kind: its held-out error, whether it passed and is used, and why."""
    first = models[0]
    control = first.task.form != "prediction"
    best = min((error for error in errors if error is not None), default=0.0)
    limit = min(FAILING["control"], best + FAR_BEHIND) if control else FAILING["prediction"]
    passed = [error is None or error <= limit for error in errors]
    used = [row for row, passes in enumerate(passed) if passes][:POOLED] or [errors.index(best)]
    records = []
    for row, (model, error) in enumerate(zip(models, errors, strict=True)):
        if model.kind == "replay":
            why = "plays the log itself"
        elif error is None:
            why = "is untested, since one copy holds nothing out"
        elif not passed[row]:
            why = f"failed on held-out rows, with an error of {error:.2f} where {limit:.2f} passes"
            why += ", but is the best there is" if auto and row in used else ""
        else:
            why = f"passed on held-out rows, with an error of {error:.2f}"
            why += ", and is not needed" if auto and row not in used else ""
        records.append(_record(model.kind, row in used or not auto, passed[row], error, why))
    for kind in suitable(first.task) if auto else ():
        if all(model.kind != kind for model in models):
            cost = duration(_cost(kind, first.log, first.copies))
            why = f"would take about {cost} to fit, more than --fit-budget leaves"
            records.append(_record(kind, False, False, None, why))
    return records


def _record(kind: str, used: bool, passed: bool, error: float | None, why: str) -> dict[str, Any]:
    return {"kind": kind, "used": used, "passed": passed, "error": error, "why": why}


def _cost(kind: str, log: Log, copies: int) -> float:
    return FIT_SECONDS[kind](log.transitions, len(log.columns), copies)
