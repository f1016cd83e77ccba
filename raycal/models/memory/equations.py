"""A fitted model with memory, as it is stored: filters over the signals' past, and one layer of tanh units."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from raycal.models.memory.lags import Term, filtered, least_squares, regressors
from raycal.models.memory.signals import Series


class Equation(NamedTuple):
    """The change of some outputs: the first filters give it, and tanh units on the others add to it."""

    filters: np.ndarray  # [lags, signals, outputs + units]
    biases: np.ndarray  # [outputs + units]
    readout: np.ndarray  # [units, outputs]

    @classmethod
    def linear(cls, series: Series, terms: list[Term], outputs: list[int], rows: np.ndarray) -> Self:
        weights = least_squares(regressors(series, terms, rows), series.changes(outputs, rows))
        return cls(basis_of(terms, series) @ weights[:-1], weights[-1], np.zeros((0, len(outputs))))

    @classmethod
    def joined(cls, parts: Sequence[tuple[list[int], Self]]) -> Self:
        """One equation for all outputs, from those of the listed ones."""
        outputs, units = sum(len(own) for own, _ in parts), sum(len(part.readout) for _, part in parts)
        filters = np.zeros((*parts[0][1].filters.shape[:2], outputs + units))
        biases, readout, first = np.zeros(outputs + units), np.zeros((units, outputs)), 0
        for own, part in parts:
            hidden = first + np.arange(len(part.readout))
            places = [*own, *(outputs + hidden)]
            filters[..., places], biases[places] = part.filters, part.biases
            readout[np.ix_(hidden, own)], first = part.readout, first + len(hidden)
        return cls(filters, biases, readout)

    def changes(self, series: Series, rows: np.ndarray) -> np.ndarray:
        """[rows, outputs]: the one-step predictions."""
        outputs = self.readout.shape[1]
        sums = self.biases + apply_filters(self.filters, series, rows)
        return sums[:, :outputs] + np.tanh(sums[:, outputs:]) @ self.readout


def apply_filters(filters: np.ndarray, series: Series, rows: np.ndarray) -> np.ndarray:
    """[rows, n], from filters [lags, signals, n]."""
    return np.sum([filtered(values, filters[:, i], rows) for i, values in enumerate(series.values.T)], axis=0)


def basis_of(terms: list[Term], series: Series) -> np.ndarray:
    """[lags, signals, parameters]: each parameter of these terms as a filter."""
    basis, first = np.zeros((series.lags.max(), len(terms), sum(term.order for term in terms))), 0
    for signal, term in enumerate(terms):
        basis[: len(term.basis), signal, first : first + term.order] = term.basis
        first += term.order
    return basis
