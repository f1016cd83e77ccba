"""What the report shows of the log and the models, as small plain data, so that a redraw needs neither."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from raycal.agents.scoring import Scoring, score
from raycal.agents.trace import TERMINATED, TRUNCATED, Trace
from raycal.logs.log import Log
from raycal.logs.summary import summarise
from raycal.models.model import Model
from raycal.quality.rollouts import first_episode, follow, long_paths
from raycal.task import Task

COVERED_COLUMNS, ROLLED_COLUMNS = 6, 3
STATE_BINS, ACTION_BINS, MOST_CHOICES = 20, 5, 10
ROLLOUT_STEPS, EPISODIC_STEPS = 600, 250  # a plant moves more slowly than a robot
SAMPLE = 100_000  # transitions from which the columns to show are chosen
LAST_PART = 0.2
FACTS = ("transitions", "episodes", "continuing", "start", "end", "actions", "target", "notes")


def survey(
    log: Log, later: Log | None, models: Sequence[Model], scoring: Scoring, seed: int
) -> dict[str, Any]:
    task, summary = models[0].task, summarise(log)
    columns = _telling_columns(log, task)
    moved = [column for column in columns if log.columns[column] not in log.disturbances]
    return {
        "log": {name: summary[name] for name in FACTS} | {"columns": len(log.columns)},
        "held_out": models[0].copies > 1,
        "baseline": baseline(log, task, scoring),
        "online_baseline": None if later is None else baseline(later, task, scoring),
        "coverage": [
            _coverage(models[0].log, later, column, summary["action_coverage"])
            for column in sorted(
                columns[:COVERED_COLUMNS], key=lambda column: (column != task.target, column)
            )
        ],
        "rollouts": _rollouts(models, moved[:ROLLED_COLUMNS], seed),
    }


def baseline(log: Log, task: Task, scoring: Scoring) -> dict[str, float]:
    """The logged behaviour, scored like a run. For prediction: a forecast that the reading stays as it is."""
    # An episode that a gap cut short has only part of its return.
    whole = log.resets & (log.terminated | (log.lengths >= (log.time_limit or 0)))
    if task.form != "prediction" and not log.continuing and whole.any():
        log = log.select(whole[log.episode])
    trace = Trace.empty(1, log.transitions)
    trace.rewards[0] = log.rewards
    trace.ends[0, np.cumsum(log.lengths) - 1] = np.where(log.terminated, TERMINATED, TRUNCATED)
    parts = {"score": 1.0, "last": LAST_PART}
    if task.form == "prediction":
        trace.predictions[0] = log.states[log.rows, task.target] / (1 - task.gamma)
        del parts["last"]
    return {
        name: float(score(trace, task, Scoring(metric=scoring.metric, last=part)).scores[0])
        for name, part in parts.items()
    }


def _telling_columns(log: Log, task: Task) -> list[int]:
    """The columns that vary: the target first, then by how closely they go with the reward."""
    every = log.transitions // SAMPLE + 1
    assert log.rewards is not None
    closeness = _closeness(log.rewards[::every], log.states[log.rows[::every] + 1])
    if task.target is not None:
        closeness[task.target] = np.inf
    return [
        int(column)
        for column in np.argsort(-closeness, kind="stable")
        if task.high[column] > task.low[column]
    ]


def _closeness(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each column's absolute correlation with the values; 0 where either is constant."""
    a, b = (array - array.mean(0, dtype=float) for array in (values, columns))
    return np.abs(a @ b) / np.maximum(np.linalg.norm(a) * np.linalg.norm(b, axis=0), 1e-300)


def _coverage(log: Log, later: Log | None, column: int, choices: list[dict[str, Any]]) -> dict[str, Any]:
    """Transitions counted along one column: for each action, or for the log and the later log."""
    values, action = log.states[log.rows, column], None
    if log.actions is None:
        rows = {"log": values} | ({} if later is None else {"later log": later.states[later.rows, column]})
        groups = list(rows.items())
    elif log.action_values is not None and len(choices) <= MOST_CHOICES:
        action = ", ".join(log.action_columns)
        groups = [(choice["choice"], values[log.actions == i]) for i, choice in enumerate(choices)]
    else:
        actions = log.actions if log.action_values is None else log.action_values[log.actions]
        tied = _closeness(values, actions).argmax()  # the action that this column decides most
        action, taken = log.action_columns[tied], actions[:, tied]
        edges = np.histogram_bin_edges(taken.astype(float), ACTION_BINS)
        bins = np.digitize(taken, edges[1:-1])
        groups = [(f"{edges[i]:.3g} to {edges[i + 1]:.3g}", values[bins == i]) for i in range(ACTION_BINS)]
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
    paths = long_paths(log, held, steps)

    def rolled(model: Model) -> np.ndarray:
        made = follow(model, paths, seed)
        return made.next_states if log.continuing else first_episode(made)[0]

    def series(states: np.ndarray, column: int) -> list[float]:
        values = states[..., column].T[paths.counted.T][:steps]
        return [float(f"{value:.6g}") for value in values]

    true, made = paths.states(log), {model.kind: rolled(model) for model in models}
    return [
        {
            "column": log.columns[column],
            "log": series(true, column),
            "models": {kind: series(states, column) for kind, states in made.items()},
        }
        for column in columns
    ]
