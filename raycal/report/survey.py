"""What the report shows of the log and the models, as small plain data, so that a redraw needs neither."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raycal.agents.scoring import Scoring, score
from raycal.logs.coverage import bin_choices, bin_column
from raycal.logs.log import Log
from raycal.logs.summary import summarise
from raycal.models.model import Model
from raycal.quality.rollouts import first_episode, long_segments, roll_out
from raycal.tasks.task import Task

COVERED_COLUMNS, ROLLED_COLUMNS = 6, 3
STATE_BINS, ACTION_BINS, MAX_CHOICES = 20, 5, 10
ROLLOUT_STEPS, EPISODIC_STEPS = 600, 250  # a plant moves more slowly than a robot
SAMPLE = 100_000  # transitions from which the columns to show are chosen
FACTS = ("transitions", "episodes", "continuing", "start", "end", "actions", "target", "notes")


def survey(
    log: Log, later: Log | None, models: Sequence[Model], scoring: Scoring, seed: int
) -> dict[str, Any]:
    task, summary = models[0].task, summarise(log)
    columns = _relevant_columns(log, task)
    covered = sorted(columns[:COVERED_COLUMNS], key=lambda column: (column != task.target, column))
    moved = [column for column in columns if log.columns[column] not in log.disturbances]
    return {
        "log": {name: summary[name] for name in FACTS} | {"columns": len(log.columns)},
        "held_out": models[0].copies > 1,
        "baseline": baseline(log, task, scoring),
        "online_baseline": None if later is None else baseline(later, task, scoring),
        "coverage": [_coverage(models[0].log, later, column) for column in covered],
        "rollouts": _rollouts(models, moved[:ROLLED_COLUMNS], seed),
    }


def baseline(log: Log, task: Task, scoring: Scoring) -> dict[str, float]:
    """The task's baseline, scored like a run."""
    history = task.baseline(log)
    return {
        name: float(score(history, task, Scoring(metric=scoring.metric, last=part)).scores[0])
        for name, part in task.baseline_parts.items()
    }


def _relevant_columns(log: Log, task: Task) -> list[int]:
    """The columns that vary: the target first, then by how closely they go with the reward."""
    every = log.transitions // SAMPLE + 1
    assert log.rewards is not None
    correlations = _correlations(log.rewards[::every], log.states[log.rows[::every] + 1])
    if task.target is not None:
        correlations[task.target] = np.inf
    order = np.argsort(-correlations, kind="stable")
    return order[(task.high > task.low)[order]].tolist()


def _correlations(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each column's absolute correlation with the values; 0 where either is constant."""
    a, b = (array - array.mean(0, dtype=float) for array in (values, columns))
    return np.abs(a @ b) / np.maximum(np.linalg.norm(a) * np.linalg.norm(b, axis=0), 1e-300)


def _coverage(log: Log, later: Log | None, column: int) -> dict[str, Any]:
    """Transitions counted along one column: for each action, or for the log and the later log."""
    values, action = log.states[log.rows, column], None
    if log.actions is None:
        rows = {"log": values} | ({} if later is None else {"later log": later.states[later.rows, column]})
        groups = list(rows.items())
    else:
        if log.action_values is not None and len(log.action_values) <= MAX_CHOICES:
            action, labels, bins = bin_choices(log)
        else:  # the action that this column decides most
            closest = int(_correlations(values, log.taken_values).argmax())
            action, labels, bins = bin_column(log, closest, ACTION_BINS)
        groups = [(label, values[bins == i]) for i, label in enumerate(labels)]
    edges = np.histogram_bin_edges(np.concatenate([own for _, own in groups], dtype=float), STATE_BINS)
    return {
        "column": log.columns[column],
        "action": action,
        "edges": edges.tolist(),
        "rows": [{"label": label, "counts": np.histogram(own, edges)[0].tolist()} for label, own in groups],
    }


def _rollouts(models: Sequence[Model], columns: list[int], seed: int) -> list[dict[str, Any]]:
    """Each model's first copy under the logged actions, along the block that it never saw, if any."""
    log = models[0].log
    held = np.flatnonzero(models[0].blocks <= 0)
    if log.continuing:
        held = max(np.split(held, np.flatnonzero(np.diff(log.rows[held]) != 1) + 1), key=len)
        # At the block's edge, the nearest known row is the one at which the copy's log stops.
        held = held[len(held) // 4 :]
    steps = min(ROLLOUT_STEPS if log.continuing else EPISODIC_STEPS, len(held))
    segments = long_segments(log, held, steps)

    def rolled(model: Model) -> np.ndarray:
        rollout = roll_out(model, segments, seed)
        return rollout.next_states if log.continuing else first_episode(rollout)[0]

    def series(states: np.ndarray, column: int) -> list[float]:
        values = states[..., column].T[segments.counted.T][:steps]
        return [float(f"{value:.6g}") for value in values]

    true, simulated = segments.states(log), {model.kind: rolled(model) for model in models}
    return [
        {
            "column": log.columns[column],
            "log": series(true, column),
            "models": {kind: series(states, column) for kind, states in simulated.items()},
        }
        for column in columns
    ]
