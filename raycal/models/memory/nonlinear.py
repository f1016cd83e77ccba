"""What a linear model leaves of one output, learned by small networks with Levenberg-Marquardt.

A network reads a few means over each signal's recent past. It trains first on one-step errors, and then on
the errors of many-step simulation, in which the other signals are the logged ones.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raycal.kernels import kernel
from raycal.models.memory.equations import Equation, apply_filters, basis_of
from raycal.models.memory.lags import Term, least_squares
from raycal.models.memory.signals import Series

E = lambda name, value: type(value)(os.environ.get(name, value))
MAX_ROWS = 8000
MAX_SIGNALS = 4  # that a network reads
SPANS = (1, 4, 12, 32)[: E("SPANS", 3)]  # of those means, in steps
FOLDS = 5
MAX_ITERATIONS, PATIENCE = E("ITS", 40), E("PAT", 5)
WEIGHT_DECAY = E("WD", 1.0)
MIN_GAIN = E("MING", 0.98)  # a network must lower the linear model's validation error to this share
SIMULATION_GAIN = E("SIMG", 0.7)


class Problem(NamedTuple):
    """One output's training data. The inputs are those of the linear part, then those of the network."""

    inputs: np.ndarray  # [rows, inputs], as logged
    feedback: np.ndarray  # [lags, inputs]: how they depend on the output's own past
    levels: np.ndarray  # [rows, 2]: the output, and its next value
    limits: np.ndarray  # [2]: where it saturates
    linear: int  # how many inputs the linear part has
    units: int


def fit_nonlinear(
    series: Series,
    terms: list[Term],
    output: int,
    limits: np.ndarray,
    units: int,
    horizon: int,
    rng: np.random.Generator,
) -> Equation | None:
    """The mean of a few networks, each stopped early on another part of the rows. None if they gain nothing."""
    rows = series.sample(MAX_ROWS)
    problem, filters, offsets = _problem(series, terms, output, limits, units, rows)
    horizon = int(np.clip(len(rows) // (3 * FOLDS), 1, horizon))
    segments = _segments(rows, horizon)
    folds = np.arange(len(segments)) % FOLDS
    members, gains = [], []
    for member in range(int(np.clip(E("MEM", 12000) // len(rows), 1, 2 * FOLDS))):
        training, validation = (segments[side] for side in (folds != member % FOLDS, folds == member % FOLDS))
        start = _start(problem, _single_steps(training)[:, 0], rng)
        one_step = _minimise(problem, start, _single_steps(training), _single_steps(validation))
        simulated = _minimise(problem, one_step, training, validation)
        gains.append([_error(problem, weights, validation) for weights in (start, one_step, simulated)])
        members.append((one_step, simulated))
    linear, one_step_error, simulation_error = np.sum(gains, axis=0)
    # Under feedback, the logged actions give away later noise, and a simulation gains a little by its bias.
    simulates = simulation_error < SIMULATION_GAIN * one_step_error
    if E("V", 0):
        print(output, len(members), np.round(np.sum(gains, 0) / linear, 3), simulates)
    if (simulation_error if simulates else one_step_error) > MIN_GAIN * linear:
        return None
    return _mean_equation([pair[int(simulates)] for pair in members], problem, filters, offsets)


def _problem(
    series: Series, terms: list[Term], output: int, limits: np.ndarray, units: int, rows: np.ndarray
) -> tuple[Problem, np.ndarray, np.ndarray]:
    """With the filters [lags, signals, inputs] and the offsets that give its inputs."""
    basis = basis_of(terms, series)
    linear = apply_filters(basis, series, rows)
    changes = series.changes([output], rows)
    # Lags are nearly collinear, so the linear part works on uncorrelated combinations of them.
    spreads, axes = (
        np.linalg.eigh(np.atleast_2d(np.cov(linear.T))) if basis.shape[2] else (np.ones(0), np.eye(0))
    )
    whitened = basis @ (axes / np.sqrt(np.maximum(spreads, 0) + 1e-8))

    weights = least_squares(linear - linear.mean(0), changes)[:, 0]
    effects = np.add.reduceat(
        np.pad(linear * weights, [(0, 0), (0, 1)]), np.cumsum([0, *(t.order for t in terms[:-1])]), 1
    )
    strength = np.where([term.order > 0 for term in terms], effects.std(0), 0)
    strength[output] = np.inf
    means = []
    for signal in np.argsort(-strength)[: min(MAX_SIGNALS, np.count_nonzero(strength))]:
        first = terms[signal].dead_time
        for span in dict.fromkeys(min(span, series.lags[signal] - first) for span in SPANS):
            means.append(np.zeros(basis.shape[:2]))
            means[-1][first : first + span, signal] = 1 / span
            if E("EMA", 0):
                w = (1 - 2 / (span + 1)) ** np.arange(min(2 * span, series.lags[signal] - first))
                means[-1][first : first + len(w), signal] = w / w.sum()
    filters = np.dstack([whitened, *means])
    inputs = apply_filters(filters, series, rows)
    offsets = -inputs.mean(0)
    feedback = filters[: np.flatnonzero(filters[:, output].any(1))[-1] + 1, output].copy()
    levels = series.values[rows[:, None] + [0, 1], output]
    return Problem(inputs + offsets, feedback, levels, limits, basis.shape[2], units), filters, offsets


def _segments(rows: np.ndarray, horizon: int) -> np.ndarray:
    """[segments, 2]: the first and one past the last of up to `horizon` successive rows, as places in `rows`."""
    breaks = np.append(True, np.diff(rows) != 1)
    age = np.arange(len(rows)) - np.flatnonzero(breaks)[breaks.cumsum() - 1]
    starts = np.flatnonzero(age % horizon == 0)
    return np.column_stack([starts, np.append(starts[1:], len(rows))])


def _single_steps(segments: np.ndarray) -> np.ndarray:
    return np.concatenate([np.arange(*segment) for segment in segments])[:, None] + np.arange(2)


def _start(problem: Problem, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The weights, in order: the linear part's, its bias, and for each unit its readout, bias and inputs'."""
    inputs = np.column_stack([problem.inputs[rows, : problem.linear], np.ones(len(rows))])
    width = problem.inputs.shape[1] - problem.linear
    hidden = (
        rng.normal(size=(problem.units, 2 + width))
        * np.r_[0, 0.7, np.full(width, E("INIT", 1.0) * width**-0.5)]
    )
    return np.append(least_squares(inputs, np.diff(problem.levels[rows])), hidden)


def _error(problem: Problem, weights: np.ndarray, segments: np.ndarray) -> float:
    return float(np.square(_simulate(problem, weights, segments, False)[0]).sum())


def _minimise(
    problem: Problem, weights: np.ndarray, training: np.ndarray, validation: np.ndarray
) -> np.ndarray:
    """Levenberg-Marquardt with weight decay. Gives the weights with the lowest validation error."""
    decays = np.zeros(len(weights))
    decays[problem.linear + 1 :] = WEIGHT_DECAY
    best, lowest, waited, damping = weights, _error(problem, weights, validation), 0, 1e-2
    for _ in range(MAX_ITERATIONS):
        errors, jacobian = _simulate(problem, weights, training, True)
        penalty = decays * np.square(errors).mean() * len(errors) / len(training)
        curvature = (jacobian.T @ jacobian).astype(float) + np.diag(penalty)
        gradient = jacobian.T @ errors.astype(np.float32) + penalty * weights
        loss, scale = errors @ errors + penalty @ weights**2, np.diag(curvature.diagonal() + 1e-12)
        while damping < 1e6:
            trial = weights - np.linalg.solve(curvature + damping * scale, gradient)
            if _error(problem, trial, training) + penalty @ trial**2 < loss:
                weights, damping = trial, max(damping / 5, 1e-6)
                break
            damping *= 4
        error = _error(problem, weights, validation)
        waited = 0 if error < 0.998 * lowest else waited + 1
        best, lowest = (weights, error) if error < lowest else (best, lowest)
        if waited == PATIENCE:
            break
    return best


def _mean_equation(
    members: Sequence[np.ndarray], problem: Problem, filters: np.ndarray, offsets: np.ndarray
) -> Equation:
    count = problem.linear
    linear = np.mean(members, axis=0)[: count + 1]
    hidden = np.vstack([weights[count + 1 :].reshape(problem.units, -1) for weights in members])
    mix = np.zeros((len(offsets), 1 + len(hidden)))
    mix[:count, 0], mix[count:, 1:] = linear[:-1], hidden[:, 2:].T
    return Equation(
        filters @ mix, offsets @ mix + np.append(linear[-1], hidden[:, 1]), hidden[:, :1] / len(members)
    )


@kernel(fastmath={"reassoc", "contract"})
def _simulate(
    problem: Problem, weights: np.ndarray, segments: np.ndarray, differentiate: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The errors along the segments, and perhaps their derivatives [errors, weights], carried forward in time."""
    logged, feedback, levels, limits, count, units = problem
    total, width = (segments[:, 1] - segments[:, 0]).sum(), logged.shape[1] - count
    errors, jacobian = np.zeros(total), np.zeros((total * differentiate, len(weights)), np.float32)
    hidden = weights[count + 1 :].reshape(units, 2 + width)
    inputs, slopes = np.empty(logged.shape[1]), np.empty(logged.shape[1])
    n = 0
    for start, stop in segments:
        for row in range(start, stop):
            lags = min(row - start, len(feedback))  # errors[n - 1 - lag] is how far the output is off
            for i in range(len(inputs)):
                inputs[i], slopes[i] = logged[row, i], weights[i] if i < count else 0.0
            for lag in range(lags):
                for i in range(len(inputs)):
                    inputs[i] += errors[n - 1 - lag] * feedback[lag, i]
            value = levels[row, 0] + (errors[n - 1] if lags else 0.0) + weights[count]
            for i in range(count):
                value += weights[i] * inputs[i]
            for unit in range(units):
                total_input = hidden[unit, 1]
                for i in range(width):
                    total_input += hidden[unit, 2 + i] * inputs[count + i]
                activity = 1 - 2 / (1 + np.exp(2 * min(total_input, 20.0)))  # tanh, at half its cost
                value += hidden[unit, 0] * activity
                if differentiate:
                    slope, first = hidden[unit, 0] * (1 - activity * activity), count + 1 + unit * (2 + width)
                    jacobian[n, first], jacobian[n, first + 1] = activity, slope
                    for i in range(width):
                        jacobian[n, first + 2 + i] = slope * inputs[count + i]
                        slopes[count + i] += slope * hidden[unit, 2 + i]
            errors[n] = min(max(value, limits[0]), limits[1]) - levels[row, 1]
            if differentiate and limits[0] <= value <= limits[1]:
                here = jacobian[n]
                for i in range(count):
                    here[i] = inputs[i]
                here[count] = 1
                for lag in range(lags):
                    effect = 1.0 if lag == 0 else 0.0
                    for i in range(len(inputs)):
                        effect += feedback[lag, i] * slopes[i]
                    earlier, factor = jacobian[n - 1 - lag], np.float32(effect)
                    for i in range(len(here)):
                        here[i] += factor * earlier[i]
            elif differentiate:
                jacobian[n] = 0
            n += 1
    return errors, jacobian
