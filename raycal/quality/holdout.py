"""How well a model's rollouts hold on its held-out block, and where its runs leave the data."""

from __future__ import annotations

from typing import Any

import numpy as np

from raycal.models.model import Model
from raycal.quality.rollouts import Paths, first_episode, follow, short_paths
from raycal.testbeds.policies import random_actions
from raycal.testbeds.recording import record_actions

CONTROL_STEPS = 10
STREAM_STEPS, STREAM_RUNS = 1000, 16
EXPLORING_STEPS, EXPLORING_RUNS = 200, 30


def held_out_error(model: Model, seed: int) -> float:
    """0 is perfect, and 1 is no better than a model in which nothing moves. It needs several copies."""
    held = np.flatnonzero(model.blocks == 0)
    if model.task.form != "prediction":
        return _control_error(model, short_paths(model.log, held, CONTROL_STEPS, seed), seed)
    paths = short_paths(model.log, held, STREAM_STEPS, seed)
    longest = np.argsort(-paths.counted.sum(0), kind="stable")[:STREAM_RUNS]
    return _stream_error(model, Paths(*(array[:, longest] for array in paths)), seed)


def _control_error(model: Model, paths: Paths, seed: int) -> float:
    """The energy score of two rollouts a path, so a model loses nothing by being as noisy as the plant."""
    log = model.log
    assert log.rewards is not None
    moved = [i for i, name in enumerate(log.columns) if name not in log.disturbances]
    reward_scale = float(log.rewards.std()) or 1.0

    def points(states: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        scaled = model.task.scaling.apply(states)[..., moved]
        return np.dstack([scaled, rewards / reward_scale])[paths.counted]

    def rollout(seed: int) -> np.ndarray:
        made = follow(model, paths, seed)
        states, going = first_episode(made)
        # The forfeit for leaving the data is no prediction: the states, which stand still, pay for that.
        return points(states, np.where(going & ~made.outside, made.rewards, usual_reward))

    def distance(a: np.ndarray, b: np.ndarray) -> float:
        return float(np.linalg.norm(a - b, axis=1).mean())

    usual_reward = np.full(paths.counted.shape, np.median(log.rewards))
    logged = paths.states(log)
    true = points(logged, log.rewards[paths.transitions])
    still = points(np.broadcast_to(log.states[log.rows[paths.transitions[0]]], logged.shape), usual_reward)
    one, other = rollout(seed), rollout(seed + 1)
    energy = (distance(one, true) + distance(other, true) - distance(one, other)) / 2
    return energy / max(distance(still, true), 1e-9)


def _stream_error(model: Model, paths: Paths, seed: int) -> float:
    """A long rollout cannot follow the log row by row, but it must be as varied and as lively."""

    def traits(states: np.ndarray) -> np.ndarray:
        runs = [states[counted, run] for run, counted in enumerate(paths.counted.T)]
        targets = [run[:, model.task.target].astype(float) for run in runs]
        variety = sum(len({row.tobytes() for row in run}) for run in runs)
        return np.array(
            [variety, sum(t.std() for t in targets), sum(np.abs(np.diff(t)).sum() for t in targets)]
        )

    made, true = traits(follow(model, paths, seed).next_states), traits(paths.states(model.log))
    return float((np.abs(made - true) / np.maximum(np.maximum(made, true), 1e-30)).max())


def usual_exit(model: Model, seed: int) -> dict[str, Any] | None:
    """Where an agent that explores mostly leaves the data: the column that is most unusual there."""
    log, seeds = model.log, range(seed, seed + EXPLORING_RUNS)
    batch = model.batch([run % model.copies for run in range(EXPLORING_RUNS)], seeds)
    made = record_actions(batch, random_actions(model.task.action_space, EXPLORING_STEPS, seeds))
    leaving = np.diff(made.outside.astype(int), axis=0, prepend=0) > 0
    if not leaving.any():
        return None
    exits, sample = made.states[leaving], log.states[:: len(log.states) // 10_000 + 1]
    low, high = np.quantile(sample, [0.1, 0.9], axis=0)
    side, column = divmod(int(np.argmax([(exits < low).mean(0), (exits > high).mean(0)])), len(low))
    value = float((low, high)[side][column])
    return {"column": log.columns[column], "side": ("below", "above")[side], "value": value}
