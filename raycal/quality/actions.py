"""Which actions a log holds, and whether they vary enough, state by state, to show their effects."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from raycal.logs.log import Log
from raycal.logs.scaling import Scaling
from raycal.models.blocks import LEAST_PER_BLOCK, cut_blocks

BINS = 10
KNOWN, TESTED = 4000, 1000  # transitions to learn the logged policy from, and to test it on
NEIGHBOURS = 5
LAGS = 2  # as many earlier states as a PID controller's increment depends on
MOST_CLASSES = 16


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
    held = cut_blocks(log, min(5, log.transitions // LEAST_PER_BLOCK)) == 0
    rng = np.random.default_rng(0)
    tested = rng.permutation(np.flatnonzero(held))[:TESTED]
    some = np.append(tested, rng.permutation(np.flatnonzero(~held))[:KNOWN])
    known = np.arange(len(some)) >= len(tested) * (not held.all())
    test = slice(len(tested))

    def earlier(steps: int) -> np.ndarray:
        return some - np.minimum(steps, log.rows[some] - log.bounds[log.episode[some]])

    states, *history = (
        scaling.apply(log.states[log.rows[earlier(log.delay + lag)]]).astype(float) for lag in range(LAGS + 1)
    )
    near = _neighbours(states[known], states[test])
    freedom: dict[str, float | None] = {}
    for name, column in zip(log.action_columns, values.T, strict=True):
        if np.ptp(column) == 0:
            freedom[name] = None
            continue
        now, before = column[some], column[earlier(1)]
        spread, going = column.var(), earlier(log.delay + LAGS) == some - log.delay - LAGS
        misses = [(now[known][near].mean(1) - now[test]) ** 2, _linear_misses(states, now, known)[test]]
        shares = [miss.mean() / spread for miss in misses]
        if (changes := np.square(now - before)[test][going[test]]).any():
            past = np.column_stack([states, *history, before / np.sqrt(spread)])
            shares.append(_linear_misses(past, now, known & going)[test][going[test]].sum() / changes.sum())
        levels, classes = np.unique(now, return_inverse=True)
        if 1 < len(levels) <= MOST_CLASSES:
            votes = np.eye(len(levels))[classes[known][near]].sum(1).argmax(1)
            guesses = [votes, _logistic(states[known], classes[known], states[test])]
            unusual = 1 - np.bincount(classes).max() / len(classes)
            shares += [np.mean(guess != classes[test]) / unusual for guess in guesses]
        freedom[name] = float(min(*shares, 1))
    return freedom


def _neighbours(points: np.ndarray, queries: np.ndarray) -> np.ndarray:
    distances = np.square(points).sum(1) - 2 * queries @ points.T
    return np.argpartition(distances, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]


def _with_ones(inputs: np.ndarray) -> np.ndarray:
    return np.column_stack([inputs, np.ones(len(inputs))])


def _linear_misses(inputs: np.ndarray, actions: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The squared errors of a linear controller that saturates at the logged limits."""
    inputs, low, high = _with_ones(inputs), actions.min(), actions.max()
    free = known & (low < actions) & (actions < high)
    rows = free if free.sum() > 5 * inputs.shape[1] else known
    gains = np.linalg.lstsq(inputs[rows], actions[rows], rcond=None)[0]
    return np.square(np.clip(inputs @ gains, low, high) - actions)


def _logistic(points: np.ndarray, classes: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """The classes that a linear switching rule gives. Neighbours blur its boundary, where it chatters."""
    inputs, wanted = _with_ones(points), np.eye(classes.max() + 1)[classes]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        chances = log_softmax(inputs @ weights.reshape(inputs.shape[1], -1), axis=1)
        return -(wanted * chances).sum(), (inputs.T @ (np.exp(chances) - wanted)).ravel()

    start = np.zeros(inputs.shape[1] * wanted.shape[1])
    weights = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60}).x
    return (_with_ones(queries) @ weights.reshape(inputs.shape[1], -1)).argmax(1)
