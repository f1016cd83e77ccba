"""Pre-training a built-in agent on a log, by the update that it uses online (Coblin 7.4)."""

from typing import Any

import numpy as np

from raycal.agents.builtin import BuiltIn
from raycal.agents.learner import Arrays, Params
from raycal.agents.runs import Runs
from raycal.errors import InputError
from raycal.logs.log import Log
from raycal.tasks.history import RunHistory
from raycal.tasks.prediction import realised_returns
from raycal.tasks.task import Task

ROUND = 500  # updates between two validations
PATIENCE = 10  # rounds without a lower validation error
HELD_OUT, HELD_OUT_STRETCHES = 0.1, 10
VALIDATION_ROWS = 2000


def pretrain(
    agent: BuiltIn, log: Log, task: Task, params: Params, updates: int = 50_000, seed: int = 0, **kw: Any
) -> Arrays:
    """Weights for `agent.run(..., weights=)`, which fit any candidate with the same `agent.architecture`.

    A predictor uses early stopping on held-out rows, and keeps its best weights. Others do all `updates`.
    """
    runs = agent.start(task, params, [seed], **kw)
    log = task.past.along(log) if task.past else log
    rounds = [min(ROUND, updates - done) for done in range(0, updates, ROUND)]
    with runs.learner.running():
        if task.predicts:
            weights = _train_with_early_stopping(runs, log, task, rounds)
        else:
            for size in rounds:
                runs.learner.learn_offline(log, size)
            weights = runs.learner.weights()
    runs.learner.act(log.states[:1].copy())
    if not runs.check_divergence(np.abs(log.rewards).max(keepdims=True)):  # type: ignore[arg-type]
        raise InputError(f"Pre-training {agent.name} diverged with lr {runs.params[0]['lr']:g}. Lower it.")
    return {name: array[0] for name, array in weights.items()}


def _train_with_early_stopping(runs: Runs, log: Log, task: Task, rounds: list[int]) -> Arrays:
    logged = RunHistory.of_log(log)
    returns = realised_returns(logged.rewards[0].astype(float), logged.ends[0], task.gamma, task.horizon)
    # Several stretches, since one at the end of a long log would show a single season.
    held = np.arange(log.transitions) * HELD_OUT_STRETCHES / log.transitions % 1 >= 1 - HELD_OUT
    validation = np.flatnonzero(held & ~np.isnan(returns))
    if not len(validation):
        raise InputError(
            f"The log is too short to pre-train on: gamma {task.gamma:g} needs held-out rows with "
            f"{task.horizon} readings after them. Give a longer log, or lower --gamma."
        )
    validation = validation[:: -(-len(validation) // VALIDATION_ROWS)]
    training, states = log.select(~held), log.states[log.rows[validation]]

    learner: Any = runs.learner
    best, lowest, waited = learner.weights(), np.inf, 0
    for size in rounds:
        learner.learn_offline(training, size)
        error = np.mean((learner.predict(states) - returns[validation]) ** 2)
        waited += 1
        if error < lowest:
            best, lowest, waited = learner.weights(), error, 0
        if waited == PATIENCE:
            break
    learner.set_weights(best)
    return best
