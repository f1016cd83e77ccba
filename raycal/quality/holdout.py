"""How well a model's rollouts hold on its held-out block, and where its runs go out of distribution.

An error of 0 is perfect, and 1 is no better than a model in which nothing moves. It needs several copies.
"""

import numpy as np

from raycal.models.model import Model
from raycal.quality.rollouts import Segments, first_episode, roll_out, short_segments
from raycal.records import OodRegion
from raycal.testbeds.policies import random_actions
from raycal.testbeds.recording import record_actions

EPISODIC_STEPS, PLANT_STEPS = 10, 40  # a plant's lags and dead time must have time to show
PREDICTION_STEPS, PREDICTION_RUNS = 1000, 16
EXPLORING_STEPS, EXPLORING_RUNS = 200, 30


def held_out_error(model: Model, seed: int) -> float:
    return (prediction_error if model.task.predicts else control_error)(model, seed)


def control_error(model: Model, seed: int) -> float:
    """The energy score of two rollouts a segment, so a model loses nothing by being as noisy as the plant."""
    log = model.log
    steps = PLANT_STEPS if log.continuing else EPISODIC_STEPS
    segments = short_segments(log, np.flatnonzero(model.blocks == 0), steps, seed)
    assert log.rewards is not None
    moved = log.scored_columns or [i for i, name in enumerate(log.columns) if name not in log.disturbances]
    # An expression's reward follows from the states, and any model would get credit for the setpoint.
    reward_scale = np.inf if log.reward_expression else float(log.rewards.std()) or 1.0

    def points(states: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        scaled = model.task.scaling.apply(states)[..., moved]
        return np.dstack([scaled, rewards / reward_scale])[segments.counted]

    def rollout(seed: int) -> np.ndarray:
        simulated = roll_out(model, segments, seed)
        states, going = first_episode(simulated)
        # The price of leaving the data is no prediction.
        return points(states, np.where(going & ~simulated.outside, simulated.rewards, usual_reward))

    def distance(a: np.ndarray, b: np.ndarray) -> float:
        return float(np.linalg.norm(a - b, axis=1).mean())

    usual_reward = np.full(segments.counted.shape, np.median(log.rewards))
    logged = segments.states(log)
    true = points(logged, log.rewards[segments.transitions])
    still = points(np.broadcast_to(log.states[log.rows[segments.transitions[0]]], logged.shape), usual_reward)
    one, other = rollout(seed), rollout(seed + 1)
    energy = (distance(one, true) + distance(other, true) - distance(one, other)) / 2
    return energy / max(distance(still, true), 1e-9)


def prediction_error(model: Model, seed: int) -> float:
    """The largest relative error in distinct states, the target's spread, and its total variation."""
    segments = short_segments(model.log, np.flatnonzero(model.blocks == 0), PREDICTION_STEPS, seed)
    longest = np.argsort(-segments.counted.sum(0), kind="stable")[:PREDICTION_RUNS]
    segments = Segments(*(array[:, longest] for array in segments))

    def statistics(states: np.ndarray) -> np.ndarray:
        runs = [states[counted, run] for run, counted in enumerate(segments.counted.T)]
        targets = [run[:, model.task.target].astype(float) for run in runs]
        variety = sum(len({row.tobytes() for row in run}) for run in runs)
        return np.array(
            [variety, sum(t.std() for t in targets), sum(np.abs(np.diff(t)).sum() for t in targets)]
        )

    simulated = statistics(roll_out(model, segments, seed).next_states)
    true = statistics(segments.states(model.log))
    return float((np.abs(simulated - true) / np.maximum(np.maximum(simulated, true), 1e-30)).max())


def main_ood_region(model: Model, seed: int) -> OodRegion | None:
    """Where an agent that explores mostly leaves the data: the column that is most unusual there."""
    log, seeds = model.log, range(seed, seed + EXPLORING_RUNS)
    batch = model.batch([run % model.copies for run in range(EXPLORING_RUNS)], seeds)
    simulated = record_actions(batch, random_actions(model.task.action_space, EXPLORING_STEPS, seeds))
    leaving = np.diff(simulated.outside.astype(int), axis=0, prepend=0) > 0
    if not leaving.any():
        return None
    exits, sample = simulated.states[leaving], log.states[:: len(log.states) // 10_000 + 1]
    low, high = np.quantile(sample, [0.1, 0.9], axis=0)
    side, column = divmod(int(np.argmax([(exits < low).mean(0), (exits > high).mean(0)])), len(low))
    value = float((low, high)[side][column])
    return OodRegion(column=log.columns[column], side="above" if side else "below", value=value)
