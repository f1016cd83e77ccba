"""Pre-training a built-in agent on a log, by the update that it uses online (Coblin 7.4)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from raycal.agents.agent import AgentKind
from raycal.agents.learner import Arrays
from raycal.agents.returns import realised_returns
from raycal.agents.runs import Runs
from raycal.agents.trace import TERMINATED, TRUNCATED
from raycal.errors import InputError
from raycal.logs.log import Log
from raycal.task import Task

ROUND = 500  # updates between two looks at the held-out error
PATIENCE = 10  # rounds without a better one
HELD_OUT, HELD_OUT_STRETCHES = 0.1, 10
CHECKED_ROWS = 2000


def pretrain(
    agent: AgentKind,
    log: Log,
    task: Task,
    params: Mapping[str, Any],
    updates: int = 50_000,
    seed: int = 0,
    device: str = "cpu",
) -> Arrays:
    """Weights for `agent.run(..., weights=)`, which fit any candidate with the same `agent.architecture`.

    A predictor stops early on held-out rows, and keeps its best weights. A control agent does all `updates`.
    """
    runs = agent.start(task, dict(params), [seed], device=device)
    rounds = [min(ROUND, updates - done) for done in range(0, updates, ROUND)]
    with runs.learner.working():
        if task.form == "prediction":
            weights = _stop_early(runs, log, task, rounds)
        else:
            for size in rounds:
                runs.learner.study(log, size)
            weights = runs.learner.weights()
    runs.learner.act(log.states[:1].copy())
    if not runs.watch(np.abs(log.rewards).max(keepdims=True)):  # type: ignore[arg-type]
        raise InputError(f"Pre-training {agent.name} diverged with lr {runs.params[0]['lr']:g}. Lower it.")
    return {name: array[0] for name, array in weights.items()}


def _stop_early(runs: Runs, log: Log, task: Task, rounds: list[int]) -> Arrays:
    assert log.rewards is not None
    ends = np.zeros(log.transitions, np.int8)
    ends[np.cumsum(log.lengths) - 1] = np.where(log.terminated, TERMINATED, TRUNCATED)
    returns = realised_returns(log.rewards.astype(float), ends, task.gamma, task.horizon)
    # Several stretches, since one at the end of a long log would show a single season.
    held = np.arange(log.transitions) * HELD_OUT_STRETCHES / log.transitions % 1 >= 1 - HELD_OUT
    checked = np.flatnonzero(held & ~np.isnan(returns))
    if not len(checked):
        raise InputError(
            f"The log is too short to pre-train on: gamma {task.gamma:g} needs held-out rows with "
            f"{task.horizon} readings after them. Give a longer log, or lower --gamma."
        )
    checked = checked[:: -(-len(checked) // CHECKED_ROWS)]
    training, states = log.select(~held), log.states[log.rows[checked]]

    learner: Any = runs.learner
    best, lowest, waited = learner.weights(), np.inf, 0
    for size in rounds:
        learner.study(training, size)
        error = np.mean((learner.predict(states) - returns[checked]) ** 2)
        waited += 1
        if error < lowest:
            best, lowest, waited = learner.weights(), error, 0
        if waited == PATIENCE:
            break
    learner.set_weights(best)
    return best
