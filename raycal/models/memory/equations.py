"""The equations of a model with memory. For each output, with y its reading and e the prediction error:

    e[t]   = y[t] - x[t] - n[t]
    x[t+1] = A x + C e + d[t] + filters over the signals' past + units
    d[t+1] = drift pole * d[t] + drift gain * e[t]      an unmeasured load
    n[t+1] = noise pole * n[t] + noise gain * e[t]      coloured noise in the sensor

A unit is tanh of one linear function, its gate, times another: it schedules the gains by the operating point.
Unlike a plain tanh unit, it goes on responding to an action that is larger than any that was logged.

That is a state-space model in innovations form. With A = C = 1 alone, x + e is y, and it is an ARX model.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.signal import lfilter

from raycal.kernels import kernel
from raycal.models.memory.lags import JITTER, Term, lags_of, least_squares, regressors
from raycal.models.memory.signals import Series

ORDER = 4  # the lags of x and of e
A, C, DRIFT_POLE, DRIFT_GAIN, NOISE_POLE, NOISE_GAIN = 0, ORDER, *range(2 * ORDER, 2 * ORDER + 4)
COEFFICIENTS = NOISE_GAIN + 1
X, E, DRIFT, NOISE = 0, ORDER, 2 * ORDER, 2 * ORDER + 1  # the parts of an output's state
STATE = NOISE + 1
ARX = np.isin(np.arange(COEFFICIENTS), [A, C]).astype(float)
OWN_LAGS = 4
HORIZON = 100  # of a simulation that judges a fit


class Equation(NamedTuple):
    """For some outputs. The first filters are theirs, and the others are the units', two each."""

    coefficients: np.ndarray  # [outputs, COEFFICIENTS]
    filters: np.ndarray  # [lags, signals, outputs + 2 * units]
    biases: np.ndarray  # [outputs + 2 * units]
    # [2 * units, 3], for a gate and then its linear part: the output, and the weights on x and on x's change
    units: np.ndarray

    @classmethod
    def arx(cls, series: Series, terms: list[Term], outputs: list[int]) -> Self:
        """Outputs that share terms also get their own last readings, which help none of the others."""
        own_order = min(OWN_LAGS, series.lags[outputs[0]]) * (len(outputs) > 1)
        wider = [
            Term(0, max(term.order, own_order)) if i in outputs else term for i, term in enumerate(terms)
        ]
        rows = series.rows(lags_of(wider))
        inputs = regressors(series, wider, rows)
        gram, products = (
            inputs.T @ inputs + JITTER * len(rows) * np.eye(inputs.shape[1]),
            inputs.T @ series.changes(outputs, rows),
        )
        signal, place = (
            np.array([(i, k) for i, term in enumerate(wider) for k in range(term.order)], int)
            .reshape(-1, 2)
            .T
        )
        shared, weights = place < np.array([term.order for term in terms])[signal], np.zeros_like(products)
        for i, output in enumerate(outputs):
            read = np.append(shared | (signal == output), True)
            weights[read, i] = np.linalg.solve(gram[np.ix_(read, read)], products[read, i])
        return cls(
            np.tile(ARX, (len(outputs), 1)),
            basis_of(wider, series) @ weights[:-1],
            weights[-1],
            np.zeros((0, 3)),
        )

    @classmethod
    def joined(cls, parts: Sequence[tuple[list[int], Self]]) -> Self:
        """One equation for all outputs, from those of the listed ones. Only a lone output has units."""
        outputs = sum(len(own) for own, _ in parts)
        units = np.vstack([part.units + np.array([own[0], 0, 0]) for own, part in parts])
        filters = np.zeros((*parts[0][1].filters.shape[:2], outputs + len(units)))
        coefficients, biases = np.zeros((outputs, COEFFICIENTS)), np.zeros(filters.shape[2])
        first = outputs
        for own, part in parts:
            places = [*own, *range(first, first + len(part.units))]
            coefficients[own], filters[..., places], biases[places] = part[:3]
            first += len(part.units)
        return cls(coefficients, filters, biases, units)


def basis_of(terms: list[Term], series: Series) -> np.ndarray:
    """[lags, signals, parameters]: each parameter of these terms as a filter."""
    basis, first = np.zeros((series.lags.max(), len(terms), sum(term.order for term in terms))), 0
    for signal, term in enumerate(terms):
        basis[: len(term.basis), signal, first : first + term.order] = term.basis
        first += term.order
    return basis


def simulation_error(series: Series, terms: list[Term], output: int, rows: np.ndarray) -> float:
    """An ARX model's mean squared error in simulations along these rows, with other signals as logged."""
    inputs, changes = regressors(series, terms, rows), series.changes([output], rows)[:, 0]
    weights = least_squares(inputs, changes)
    own = basis_of(terms, series)[: max(1, len(terms[output].basis)), output] @ weights[:-1]
    own[0] += 1
    horizon = min(HORIZON, len(rows))
    errors = (inputs @ weights - changes)[: len(rows) // horizon * horizon].reshape(-1, horizon)
    return float(np.square(lfilter([1], np.append(1, -own), errors)).mean())


@kernel(inline="always")
def start(state: np.ndarray, reading: float) -> None:
    """At rest."""
    for i in range(STATE):
        state[i] = reading if i < E else 0.0


@kernel(inline="always")
def advance(
    coefficients: np.ndarray, state: np.ndarray, error: float, inputs: float, limits: np.ndarray
) -> bool:
    """One step, where `inputs` is what the filters and units give. False if x met one of its limits."""
    for lag in range(ORDER - 1, 0, -1):
        state[E + lag] = state[E + lag - 1]
    state[E], following = error, inputs + state[DRIFT]
    for i in range(2 * ORDER):
        following += coefficients[i] * state[i]
    for lag in range(ORDER - 1, 0, -1):
        state[X + lag] = state[X + lag - 1]
    state[X] = min(max(following, limits[0]), limits[1])
    state[DRIFT] = coefficients[DRIFT_POLE] * state[DRIFT] + coefficients[DRIFT_GAIN] * error
    state[NOISE] = coefficients[NOISE_POLE] * state[NOISE] + coefficients[NOISE_GAIN] * error
    return state[X] == following
