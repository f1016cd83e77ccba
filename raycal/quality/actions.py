"""Which actions a log holds, and whether they vary enough, state by state, to show their effects."""

from __future__ import annotations

from statistics import fmean
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from raycal.logs.log import Log
from raycal.logs.scaling import Scaling
from raycal.models.blocks import LEAST_PER_BLOCK, cut_blocks

BINS = 10
FOLDS = 5
KNOWN, TESTED = 3000, 400  # transitions to learn the logged policy from, and to test it on
NEIGHBOURS = 5
LAGS = 2  # as many earlier states as a PID controller's increment depends on
MOST_CLASSES = 16
LEAST_STEPS, SURPRISE = 3, 0.7


def action_coverage(log: Log) -> list[dict[str, Any]]:
    """The share of transitions with each discrete action, or in each bin of each continuous column."""
    assert log.actions is not None
    if log.action_values is not None:
        words = [log.preparation.get("labels", {}).get(name) for name in log.action_columns]
        labels = [
            ", ".join(
                own[int(value)] if own else f"{value:.4g}" for own, value in zip(words, row, strict=True)
            )
            for row in log.action_values
        ]
        counted = [(", ".join(log.action_columns), labels, np.bincount(log.actions, minlength=len(labels)))]
    else:
        counted = []
        for name, values in zip(log.action_columns, log.actions.T.astype(float), strict=True):
            counts, edges = np.histogram(values, BINS)
            counted.append((name, [f"{edges[i]:.3g} to {edges[i + 1]:.3g}" for i in range(BINS)], counts))
    return [
        {"column": name, "labels": labels, "shares": (counts / log.transitions).tolist()}
        for name, labels, counts in counted
    ]


def action_freedom(log: Log, scaling: Scaling) -> dict[str, float | None]:
    """For each action column, the share of its variation that no rule on the states foretells.

    It is near 1 for random actions, near 0 under a controller, and None for a column that never changes.
    The rules are tested on other stretches than they were learned on: a held action is no rule.
    """
    assert log.actions is not None
    values = (log.actions if log.action_values is None else log.action_values[log.actions]).astype(float)
    count = min(FOLDS, log.transitions // LEAST_PER_BLOCK)
    blocks = cut_blocks(log, count)
    folds = [_Fold(log, scaling, blocks == block) for block in range(count)]
    return {
        name: fmean(fold.freedom(column) for fold in folds) if np.ptp(column) else None
        for name, column in zip(log.action_columns, values.T, strict=True)
    }


class _Fold:
    """A sample of `held` transitions to test rules on, and of the others to learn them from."""

    def __init__(self, log: Log, scaling: Scaling, held: np.ndarray) -> None:
        rng = np.random.default_rng(0)
        tested = rng.permutation(np.flatnonzero(held))[:TESTED]
        self.some = some = np.append(tested, rng.permutation(np.flatnonzero(~held))[:KNOWN])
        self.tested = np.arange(len(some)) < len(tested)
        self.known = self.tested if held.all() else ~self.tested
        age = log.rows[some] - log.bounds[log.episode[some]]
        self.before, self.whole = some - np.minimum(1, age), age >= log.delay + LAGS
        self.states = [
            scaling.apply(log.states[log.rows[some - np.minimum(log.delay + lag, age)]]).astype(float)
            for lag in range(LAGS + 1)
        ]
        self.near = _neighbours(self.states[0][self.known], self.states[0][self.tested])

    def freedom(self, column: np.ndarray) -> float:
        actions, before = column[self.some], column[self.before]
        states, known, tested = self.states[0], self.known, self.tested
        true, spread = actions[tested], actions.var()
        if not spread:
            return 0.0
        guesses = [actions[known][self.near].mean(1), _linear_rule(states, actions, known)[tested]]
        shares = [np.square(guess - true).mean() / spread for guess in guesses]

        changes = np.square(true - before[tested]) * self.whole[tested]
        if changes.any():  # a controller with integral action is a rule for the action's change
            past = np.column_stack([*self.states, before / np.sqrt(spread)])
            guesses.append(_linear_rule(past, actions, known & self.whole)[tested])
            misses = np.square(guesses[-1] - true) * self.whole[tested]
            shares.append(misses.mean() / min(changes.mean(), spread))

        levels, classes = np.unique(actions, return_inverse=True)
        if len(levels) <= MOST_CLASSES:
            votes = np.eye(len(levels))[classes[known][self.near]].sum(1).argmax(1)
            guesses += [levels[votes], levels[_logistic(states[known], classes[known], states[tested])]]
            unusual = 1 - np.bincount(classes).max() / len(classes)
            shares += [np.mean(guess != true) / unusual for guess in guesses[-2:]]

        # In a step test the state soon follows the held action, but no rule sees a step coming.
        stepped = changes > 0
        if stepped.sum() >= LEAST_STEPS:
            surprise = min(np.square(guess - true)[stepped].sum() / changes.sum() for guess in guesses)
            if surprise > SURPRISE:
                return float(min(surprise, 1))
        return float(min(*shares, 1))


def _neighbours(points: np.ndarray, queries: np.ndarray) -> np.ndarray:
    distances = np.square(points).sum(1) - 2 * queries @ points.T
    return np.argpartition(distances, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]


def _with_ones(inputs: np.ndarray) -> np.ndarray:
    return np.column_stack([inputs, np.ones(len(inputs))])


def _linear_rule(inputs: np.ndarray, actions: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The actions of a linear controller that saturates at the logged limits."""
    inputs, low, high = _with_ones(inputs), actions.min(), actions.max()
    free = known & (low < actions) & (actions < high)
    rows = free if free.sum() > 5 * inputs.shape[1] else known
    gains = np.linalg.lstsq(inputs[rows], actions[rows], rcond=None)[0]
    return np.clip(inputs @ gains, low, high)


def _logistic(points: np.ndarray, classes: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """The classes that a linear switching rule gives. Neighbours blur its boundary, where it chatters."""
    inputs, wanted = _with_ones(points), np.eye(classes.max() + 1)[classes]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        chances = log_softmax(inputs @ weights.reshape(inputs.shape[1], -1), axis=1)
        return -(wanted * chances).sum(), (inputs.T @ (np.exp(chances) - wanted)).ravel()

    start = np.zeros(inputs.shape[1] * wanted.shape[1])
    weights = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60}).x
    return (_with_ones(queries) @ weights.reshape(inputs.shape[1], -1)).argmax(1)
