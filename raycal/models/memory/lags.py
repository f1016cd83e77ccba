"""Finding how much of each signal's past a linear model should read, and each input's dead time.

Both are chosen by the Bayesian information criterion (BIC) of the one-step prediction error. Unlike a
simulation's error, that has no bias under feedback, as long as the past readings can explain the noise.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from raycal.models.memory.signals import Series, windows

# The weights of a signal's lags are linear between these, so that a long memory takes few parameters.
KNOTS = np.array([0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 26, 32, 40, 48])
MAX_PRODUCTS = 4e9  # in the Gram matrix of all lags, which sets how many rows the search gets
JITTER = 1e-11  # against signals that are exact copies of others
SWEEPS = 3


class Term(NamedTuple):
    """How a model reads one signal."""

    dead_time: int
    order: int  # the parameters for its lags from there on; 0 leaves the signal out

    @property
    def basis(self) -> np.ndarray:
        """[lags, order]: from its parameters to the weights of its lags."""
        hats = _hats(self.order)
        return np.vstack([np.zeros((self.dead_time, self.order)), hats]) if self.dead_time else hats


@cache
def _hats(order: int) -> np.ndarray:
    lags = np.arange(KNOTS[order])
    return (
        np.array([np.interp(lags, KNOTS, one) for one in np.eye(len(KNOTS))[:order]])
        .reshape(order, len(lags))
        .T
    )


def lags_of(terms: list[Term]) -> int:
    return max(1, *(len(term.basis) for term in terms))


def regressors(series: Series, terms: list[Term], rows: np.ndarray) -> np.ndarray:
    """[rows, parameters]: those of each term in turn, then a column of ones."""
    parts = [filtered(values, term.basis, rows) for values, term in zip(series.values.T, terms, strict=True)]
    return np.hstack([*parts, np.ones((len(rows), 1))])


def filtered(values: np.ndarray, basis: np.ndarray, rows: np.ndarray) -> np.ndarray:
    used = np.flatnonzero(basis.any(1))
    if not len(used):
        return np.zeros((len(rows), basis.shape[1]))
    return windows(values, rows - used[0], used[-1] + 1 - used[0]) @ basis[used[0] : used[-1] + 1]


def least_squares(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.linalg.solve(
        inputs.T @ inputs + JITTER * len(inputs) * np.eye(inputs.shape[1]), inputs.T @ targets
    )


class LagSearch:
    """Works on the covariances of all lags, so that trying a structure takes no pass over the rows."""

    def __init__(self, series: Series, outputs: int, max_order: int = len(KNOTS)) -> None:
        self._lags = series.lags
        self._orders = np.minimum(np.searchsorted(KNOTS, series.lags, "right") - 1, max_order).tolist()
        self._starts = np.append(0, series.lags.cumsum())
        rows = series.rows(
            series.lags.max(), int(max(MAX_PRODUCTS / self._starts[-1] ** 2, 4 * self._starts[-1]))
        )
        parts = [
            windows(values, rows, lags) for values, lags in zip(series.values.T, series.lags, strict=True)
        ]
        table = np.hstack([*parts, series.changes(list(range(outputs)), rows)])
        table -= table.mean(0)
        self._rows = len(rows)
        self._covariance = table.T @ table / len(rows) + JITTER * np.eye(table.shape[1])

    def best_terms(self, outputs: list[int], delayed: np.ndarray, least_order: int = 0) -> list[Term]:
        """For outputs that share one structure. Signals where `delayed` is true may have a dead time.

        Each signal in turn gets its best term, given the others'. That starts from the full model, and
        again from one with no memory, which is the right one where the state is Markov.
        """
        targets = self._starts[-1] + np.array(outputs)
        full = [Term(0, order) for order in self._orders]
        # Inputs come first: an output's lags can stand in for an input's, but not the other way round.
        order, results = range(len(full) - 1, -1, -1), []
        for terms in ([Term(0, 1)] * len(full), full):
            for _ in range(SWEEPS):
                before = list(terms)
                for signal in order:
                    terms[signal], cost = self._best_term(
                        terms, signal, targets, delayed[signal], least_order
                    )
                if terms == before:
                    break
            results.append((cost + sum(self._price(term, len(outputs)) for term in terms[1:]), terms))
        return min(results)[1]

    def _price(self, term: Term, outputs: int) -> float:
        """BIC's price for its parameters. Choosing a dead time counts as one more."""
        return float(np.log(self._rows) * (term.order * outputs + (term.dead_time > 0)))

    def _best_term(
        self, terms: list[Term], signal: int, targets: np.ndarray, delayed: bool, least_order: int
    ) -> tuple[Term, float]:
        lags = int(self._lags[signal])
        left = self._unexplained(terms, signal, np.append(self._starts[signal] + np.arange(lags), targets))
        own, cross, variances = left[:lags, :lags], left[:lags, lags:], left.diagonal()[lags:]

        # Every dead time at once. The orders are nested, so one factorisation gives the errors of all.
        hats = _hats(self._orders[signal])
        dead_times = np.arange(lags if delayed else 1)
        places = dead_times[:, None] + np.arange(len(hats))
        own, cross = block_diag(own, np.eye(len(hats))), np.pad(cross, [(0, len(hats)), (0, 0)])
        grams = hats.T @ own[places[:, :, None], places[:, None]] @ hats + JITTER * np.eye(hats.shape[1])
        explained = np.square(np.linalg.solve(np.linalg.cholesky(grams), hats.T @ cross[places])).cumsum(1)
        errors = variances - np.pad(explained, [(0, 0), (1, 0), (0, 0)])

        orders = np.arange(errors.shape[1])
        costs = self._rows * np.log(np.maximum(errors, 0) + 100 * JITTER).sum(2)
        costs += np.log(self._rows) * (orders * len(targets) + (dead_times[:, None] > 0))
        costs[(dead_times[:, None] + KNOTS[orders] > lags) | (orders < least_order)] = np.inf
        best = np.unravel_index(costs.argmin(), costs.shape)
        return Term(*map(int, best)), float(costs[best])

    def _unexplained(self, terms: list[Term], signal: int, columns: np.ndarray) -> np.ndarray:
        """The covariance of these columns, less what the terms of the other signals explain."""
        others = [(start, term.basis) for start, term in zip(self._starts, terms, strict=False)]
        others = [each for i, each in enumerate(others) if i != signal and each[1].size]
        whole = self._covariance[np.ix_(columns, columns)]
        if not others:
            return whole
        rows = np.vstack([basis.T @ self._covariance[start : start + len(basis)] for start, basis in others])
        gram = np.hstack([rows[:, start : start + len(basis)] @ basis for start, basis in others])
        return whole - rows[:, columns].T @ np.linalg.solve(gram, rows[:, columns])
