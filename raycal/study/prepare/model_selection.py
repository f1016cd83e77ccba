"""A study's --model: which kinds it may fit, and the evidence on those that it did."""

from collections.abc import Sequence
from typing import Any

from raycal.errors import InputError, unknown
from raycal.logs.log import Log
from raycal.models.kinds import MODELS, find_model
from raycal.quality.selection import AUTO, Selection, settings_for
from raycal.records import Evidence, ModelTest
from raycal.report.formatting import duration
from raycal.study.verdict.levels import TASK_CHECKS
from raycal.tasks.task import Task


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
    own = settings_for(task.auto_models, settings)
    return {kind: own[kind] for kind in kinds or [min(costs, key=costs.__getitem__)]}


def gather_evidence(selection: Selection, offered: Sequence[str], auto: bool, seed: int) -> Evidence:
    """Choose among the fitted models, and measure what the verdict needs. Kinds over the budget come last."""
    tests = selection.tests(auto)
    used = [selection.models[test.kind] for test in tests if test.used]
    log, task = used[0].log, used[0].task
    for kind in task.auto_models if auto else ():
        if kind not in offered:
            cost = duration(_cost(kind, log, used[0].copies))
            why = f"would take about {cost} to fit, more than --fit-budget leaves"
            tests.append(ModelTest(kind=kind, used=False, passed=False, error=None, why=why))
    return Evidence(
        auto=auto, kinds=tests, transitions=log.transitions, **TASK_CHECKS[task.form].measure(used, seed)
    )


def _cost(kind: str, log: Log, copies: int) -> float:
    return find_model(kind).fit_seconds(log.transitions, len(log.columns), copies)
