"""Rolling a model out from its held-out transitions, under the logged actions."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from raycal.logs.log import Log, steps_left
from raycal.models.model import Model
from raycal.quality.measures import Embedding, rollout_rmse
from raycal.testbeds.recording import Transitions, record_actions

SHORT_ROLLOUTS = 200
MIN_COUNTED = 10


class Segments(NamedTuple):
    """Stretches of a log to follow: [steps, runs] each."""

    transitions: np.ndarray
    counted: np.ndarray  # False once the stretch has ended

    def states(self, log: Log) -> np.ndarray:
        """[steps, runs, columns]: where the log went."""
        return log.states[log.rows[self.transitions] + 1]


def _segments(starts: np.ndarray, lengths: np.ndarray, steps: int) -> Segments:
    time = np.arange(steps)[:, None]
    return Segments(starts + np.minimum(time, lengths - 1), time < lengths)


def _unbroken_steps(log: Log, held: np.ndarray) -> np.ndarray:
    """For each of the `held` transitions, how many follow in its episode without a break, itself included."""
    return steps_left(np.diff(log.rows[held], append=-1) != 1)


def short_segments(log: Log, held: np.ndarray, horizon: int, seed: int) -> Segments:
    """Segments from random held-out transitions, for as many steps as enough of them last."""
    chosen = np.random.default_rng(seed).permutation(len(held))[:SHORT_ROLLOUTS]
    lengths = _unbroken_steps(log, held)[chosen]
    return _segments(held[chosen], lengths, min(horizon, np.sort(lengths)[-MIN_COUNTED:][0]))


def long_segments(log: Log, held: np.ndarray, steps: int) -> Segments:
    """A segment of `steps` through a continuing log, repeated if need be; or episodes that add up to it."""
    if log.continuing:
        time = np.arange(steps)[:, None]
        return Segments(held[time % len(held)], time < len(held))
    left = _unbroken_steps(log, held)
    first = np.flatnonzero(np.append(True, left[:-1] == 1))
    first = first[:: -(-len(held) // steps)]  # spread over the log, since a learning agent changes
    lengths = np.minimum(left[first], steps)
    return _segments(held[first], lengths, lengths.max())


def logged_transitions(log: Log, transitions: np.ndarray) -> Transitions:
    """These transitions of the log, as if a model had made them."""
    never = np.zeros(transitions.shape, bool)
    rows = log.rows[transitions]
    actions = never.astype(np.int64) if log.actions is None else log.actions[transitions]
    rewards = never.astype(np.float32) if log.rewards is None else log.rewards[transitions]
    states, next_states = log.states[rows], log.states[rows + 1]
    return Transitions(states, actions, next_states, rewards, log.terminal[transitions], never, never)


def roll_out(model: Model, segments: Segments, seed: int) -> Transitions:
    """Start the model where each segment starts, and take the segment's actions."""
    log, (steps, runs) = model.log, segments.transitions.shape
    starts = segments.transitions[0]
    batch = model.batch([0] * runs, np.random.SeedSequence(seed).generate_state(runs).tolist())
    # Placed on a held-out transition, such a model would play back the answer.
    batch.reset_to(_nearest_known(model, starts) if model.plays_log else starts)
    if log.actions is None:
        return record_actions(batch, np.zeros((steps, runs), np.int64))
    # An action is chosen `delay` steps before the transition that it acts in.
    chosen = np.minimum(np.arange(steps) + log.delay, steps - 1)
    return record_actions(batch, log.actions[segments.transitions[chosen]])


def _nearest_known(model: Model, starts: np.ndarray) -> np.ndarray:
    log, known = model.log, np.flatnonzero(model.blocks != 0)
    known = known[:: len(known) // 50_000 + 1]
    points, queries = (
        model.task.scaling.apply(log.states[log.rows[t]]).astype(float) for t in (known, starts)
    )
    return known[(np.square(points).sum(1) - 2 * queries @ points.T).argmin(1)]


def first_episode(rollout: Transitions) -> tuple[np.ndarray, np.ndarray]:
    """The states [steps, runs, columns] of each run's first episode, and whether it is still going on.

    After its end the last state stands, so that a model cannot escape its error by giving up.
    """
    ended = rollout.terminated | rollout.truncated
    going = np.cumsum(ended, axis=0) - ended == 0
    time = np.minimum(np.arange(len(ended))[:, None], going.sum(0) - 1)
    return rollout.next_states[time, np.arange(ended.shape[1])], going


def short_errors(model: Model, segments: Segments, seed: int, spaces: dict[str, Embedding]) -> pd.DataFrame:
    """A row per step, with the RMSE along the segments in each of the spaces."""
    predicted, true = first_episode(roll_out(model, segments, seed))[0], segments.states(model.log)
    errors = {name: rollout_rmse(predicted, true, segments.counted, space) for name, space in spaces.items()}
    return pd.DataFrame({"step": np.arange(len(true)) + 1, **errors})
