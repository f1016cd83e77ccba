"""Termination, and rewards that move in steps, for the models that predict a change.

A smooth predictor blurs a goal or a fall. So both come from the logged transition that arrived nearest to
the predicted state, unless held-out rows show that the action decides them.
"""

import numpy as np

from raycal.batch import Step
from raycal.kernels import BoundKernel, kernel, read_only
from raycal.models.model import Model
from raycal.models.neighbours.kd_tree import KdTree, draw_near
from raycal.models.parts.features import Features
from raycal.models.parts.ood import QUERIES


def fit_termination(
    model: Model, rewards: np.ndarray, training: np.ndarray, basis: np.ndarray, departures: KdTree
) -> None:
    """Cross-validate the nearest arrival against the nearest departure, and store its tree if it wins."""
    log, folds, features, terminal = model.log, model.folds, Features(model), model.log.terminal
    if not terminal.any() and not np.ptp(rewards):
        return
    next_states = log.states[log.rows[training] + 1]
    bounds = _terminal_bounds(next_states, terminal[training])
    beyond = ((next_states < bounds[0]) | (next_states > bounds[1])).any(1).astype(np.int64)
    keys = features.next_states(training)
    arrivals = KdTree.build(keys, beyond, 2, folds[training], basis, training)

    places = np.union1d(np.arange(len(training))[:QUERIES], np.flatnonzero(terminal[training])[:QUERIES])
    tested = training[places]
    arrived = arrivals.draw(keys[places], beyond[places], folds[tested])[0]
    departed = departures.draw(features.of(tested), features.choices(tested), folds[tested])[0]
    end_errors, reward_errors = (
        [np.mean(values[found] != values[tested]) for found in (arrived, departed)]
        for values in (terminal, rewards)
    )
    model.notes["by_arrival"] = by_arrival = {
        "termination": bool(terminal.any() and end_errors[0] <= 2 * end_errors[1] + 1e-3),
        "reward": bool(np.ptp(rewards) and reward_errors[0] <= min(0.5, reward_errors[1])),
    }
    if any(by_arrival.values()):
        model.store("arrivals", arrivals)
        if np.isfinite(bounds).any():  # where exactly they lie is for each copy's own rows to say
            owned = (model.blocks[training] != copy for copy in range(model.copies))
            bounds = np.stack([_terminal_bounds(next_states[own], terminal[training][own]) for own in owned])
        model.arrays["limits"] = bounds
        outcomes = np.column_stack([terminal[training], rewards[training] * by_arrival["reward"]])
        model.arrays["clearances"] = np.zeros(log.transitions, np.float32)
        model.arrays["clearances"][training] = _clearances(keys, outcomes, basis)


def _clearances(keys: np.ndarray, outcomes: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The squared distance from each key with the usual outcome to the nearest with another; else 0."""
    odd = (outcomes != np.median(outcomes, axis=0)).any(1)
    if not odd.any():
        return np.full(len(keys), np.inf)
    none = np.zeros(len(keys), np.int64)
    return KdTree.build(keys[odd], none[odd], 1, none[odd], basis).nearest(keys, none, none - 1, 1)[1][:, 0]


def _terminal_bounds(next_states: np.ndarray, terminal: np.ndarray) -> np.ndarray:
    """float32 [2, columns]: bounds that all terminal states pass and no others do, or else infinite ones."""
    none = np.full((2, next_states.shape[1]), np.inf)
    limits, left = none.copy(), np.stack([-next_states[terminal], next_states[terminal]], axis=1)
    if not terminal.all():
        furthest = np.stack([-next_states[~terminal].min(0), next_states[~terminal].max(0)])
        while (beyond := left > furthest).any():
            side, column = np.unravel_index(beyond.sum(0).argmax(), furthest.shape)
            passed = beyond[:, side, column]
            limits[side, column] = (furthest[side, column] + left[passed, side, column].min()) / 2
            left = left[~passed]
    return ((none if len(left) else limits) * [[-1], [1]]).astype(np.float32)


def outcome_lookup(model: Model, rewards: np.ndarray, copies: np.ndarray, step: Step) -> BoundKernel | None:
    """A function of the drawn neighbours and the streams' state that sets the outcomes in `step`."""
    if "limits" not in model.arrays:
        return None
    log, arrays, by_arrival = model.log, model.arrays, model.notes["by_arrival"]
    bounds = np.broadcast_to(arrays["limits"], (model.copies, 2, len(log.columns)))
    logged = tuple(map(read_only, (log.states, log.rows, rewards, log.terminal, arrays["clearances"])))
    fitted = model.stored("arrivals", KdTree), read_only(bounds), read_only(arrays["feature_scaling"])
    sets, runs = (by_arrival["reward"], by_arrival["termination"]), (copies, model.held_out_folds(copies))
    return BoundKernel(_look_up, fitted, logged, sets, runs, step)


@kernel
def _look_up(
    fitted: tuple, logged: tuple, sets: tuple, runs: tuple, step: Step, drawn: np.ndarray, random: np.ndarray
) -> None:
    (tree, bounds, scaling), (states, rows, rewards, terminal, clearances) = fitted, logged
    (sets_reward, sets_termination), (copies, held) = sets, runs
    key, beyond = np.empty((1, states.shape[1]), np.float32), np.empty(1, np.int64)
    arrived, distance = np.empty(1, np.int64), np.empty(1)
    for run, near in enumerate(drawn):
        beyond[0], gap, copy = 0, 0.0, copies[run]
        for i, value in enumerate(step.next_states[run]):
            key[0, i] = (value - scaling[0, i]) / scaling[1, i]
            beyond[0] |= value < bounds[copy, 0, i] or value > bounds[copy, 1, i]
            gap += ((value - states[rows[near] + 1, i]) / scaling[1, i]) ** 2
        # Within half its clearance of the drawn transition's arrival, the nearest one has the same outcome.
        if near >= 0 and 4 * gap < clearances[near] and not (beyond[0] or terminal[near]):
            arrived[0] = near
        else:
            one = slice(run, run + 1)
            draw_near(tree, (held[one], np.int64(1), 0.0), (arrived, distance), key, beyond, random[one])
        if arrived[0] < 0:
            step.outside[run] = True
            continue
        if sets_termination:
            step.terminated[run] = terminal[arrived[0]]
        if sets_reward or (sets_termination and step.terminated[run]):
            step.rewards[run] = rewards[arrived[0]]
