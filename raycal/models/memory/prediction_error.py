"""Minimising one output's prediction errors in a state-space model, by Levenberg-Marquardt.

The weights are, in order: the coefficients, those of the linear inputs, and for each unit those of its gate
and of its linear part. Both read x, x's change, and the units' inputs.
"""

from typing import NamedTuple

import numpy as np

from raycal.kernels import kernel
from raycal.models.memory import equations as eq
from raycal.models.memory.equations import COEFFICIENTS, ORDER, advance, start

MAX_ITERATIONS, PATIENCE, PROGRESS = 60, 8, 0.999
SEGMENT_WORTH = 50  # a simulation's errors are not independent, and a segment's count as at most so many
POLES = np.array([eq.DRIFT_POLE, eq.NOISE_POLE])


class Problem(NamedTuple):
    readings: np.ndarray  # [rows]: of the output
    inputs: np.ndarray  # [rows, n]: the linear ones
    unit_inputs: np.ndarray  # [rows, n]
    limits: np.ndarray  # [2]: where the output saturates


class Segments(NamedTuple):
    """Each begins with a warm-up that follows the readings. Errors count after it."""

    rows: np.ndarray  # int64 [segments, 3]: its first row, the first that counts, and one past the last
    free: bool  # whether it simulates after the warm-up, or goes on predicting one step at a time


@np.errstate(over="ignore", invalid="ignore")  # an unstable trial
def mean_squared_error(problem: Problem, weights: np.ndarray, segments: Segments) -> float:
    errors = _errors(problem, weights, segments, False)[0]
    return float(np.nan_to_num(errors @ errors / len(errors), nan=np.inf))


@np.errstate(over="ignore", invalid="ignore")
def minimise(
    problem: Problem, weights: np.ndarray, priors: np.ndarray, training: Segments, validation: Segments
) -> np.ndarray:
    """The weights with the lowest validation error on the way.

    `priors` is each weight's standard deviation about 0: infinite to leave it free, and 0 to hold it.
    """
    best, lowest, waited, damping = weights, mean_squared_error(problem, weights, validation), 0, 1e-3
    moving = np.flatnonzero(priors)
    for _ in range(MAX_ITERATIONS):
        errors, jacobian = _errors(problem, weights, training, True)
        worth = min(len(errors), SEGMENT_WORTH * len(training.rows)) if training.free else len(errors)
        decay = np.square(errors).mean() / worth / np.square(priors[moving])
        curvature = (jacobian.T @ jacobian)[np.ix_(moving, moving)] / len(errors) + np.diag(decay)
        gradient = (jacobian.T @ errors)[moving] / len(errors) + decay * weights[moving]
        loss = np.square(errors).mean() + decay @ np.square(weights[moving])
        if not np.isfinite(curvature).all():
            break
        while (damping := damping * 4) < 1e4:
            trial = weights.copy()
            trial[moving] -= np.linalg.solve(
                curvature + np.diag(damping * curvature.diagonal() + 1e-20), gradient
            )
            trial[POLES] = trial[POLES].clip([0, -0.9], [1, 0.995])
            lower = mean_squared_error(problem, trial, training) + decay @ np.square(trial[moving])
            if lower < loss:
                break
        else:
            break
        weights, damping = trial, max(damping / 40, 1e-11)
        error = mean_squared_error(problem, weights, validation)
        waited = 0 if error < PROGRESS * lowest else waited + 1
        best, lowest = (weights, error) if error < lowest else (best, lowest)
        if waited == PATIENCE or (lower > (1 - 1e-5) * loss and damping < 1e-5):
            break
    return best


@kernel(fastmath={"reassoc", "contract"})
def _errors(
    problem: Problem, weights: np.ndarray, segments: Segments, differentiate: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The errors, and perhaps their derivatives [errors, weights], which are carried forward in time."""
    readings, inputs, unit_inputs, limits = problem
    size, first_unit, width = len(weights), COEFFICIENTS + inputs.shape[1], 2 + unit_inputs.shape[1]
    total = (segments.rows[:, 2] - segments.rows[:, 1]).sum()
    errors, jacobian, n = np.empty(total), np.empty((total * differentiate, size)), 0
    state, before = np.empty(eq.STATE), np.empty(eq.STATE)
    # The derivatives of x and e are rings, whose newest entry is at `row % ORDER`.
    d_x, d_e, d_drift, d_noise = (
        np.empty((ORDER, size)),
        np.empty((ORDER, size)),
        np.empty(size),
        np.empty(size),
    )
    d_next, on_x, seen = np.empty(size), np.empty(ORDER), np.empty(width)
    for first, counted, stop in segments.rows:
        start(state, readings[first])
        d_x[:], d_e[:], d_drift[:], d_noise[:] = 0, 0, 0, 0
        for row in range(first, stop):
            follows, now = row <= counted or not segments.free, row % ORDER
            error = follows * (readings[row] - state[eq.X] - state[eq.NOISE])
            value = 0.0
            for i in range(inputs.shape[1]):
                value += weights[COEFFICIENTS + i] * inputs[row, i]
                d_next[COEFFICIENTS + i] = inputs[row, i]
            on_x[:] = weights[eq.A : eq.A + ORDER]
            seen[0], seen[1] = state[eq.X], state[eq.X] - state[eq.X + 1]
            for i in range(2, width):
                seen[i] = unit_inputs[row, i - 2]
            for gate in range(first_unit, size, 2 * width):
                local, opening, linear = gate + width, 0.0, 0.0
                for i in range(width):
                    opening += weights[gate + i] * seen[i]
                    linear += weights[local + i] * seen[i]
                activity = 1 - 2 / (1 + np.exp(2 * min(opening, 20.0)))  # tanh, at half its cost
                value += activity * linear
                slope = linear * (1 - activity * activity)
                for i in range(width):
                    d_next[gate + i], d_next[local + i] = slope * seen[i], activity * seen[i]
                on_change = slope * weights[gate + 1] + activity * weights[local + 1]
                on_x[0] += slope * weights[gate] + activity * weights[local] + on_change
                on_x[1] -= on_change
            for i in range(eq.STATE):
                before[i] = state[i]
            unsaturated = advance(weights, state, error, value, limits)

            if differentiate:
                for i in range(COEFFICIENTS):
                    d_next[i] = before[i] if i < ORDER else state[i] if i < 2 * ORDER else 0.0
                for i in range(size):
                    d_e[now, i] = -follows * (d_x[now, i] + d_noise[i])
                    d_next[i] += d_drift[i]
                for lag in range(ORDER):
                    then, by_x, by_e = (row - lag) % ORDER, on_x[lag], weights[eq.C + lag]
                    for i in range(size):
                        d_next[i] += by_x * d_x[then, i] + by_e * d_e[then, i]
                following = (row + 1) % ORDER
                for i in range(size):
                    d_x[following, i] = unsaturated * d_next[i]
                    d_drift[i] = weights[eq.DRIFT_POLE] * d_drift[i] + weights[eq.DRIFT_GAIN] * d_e[now, i]
                    d_noise[i] = weights[eq.NOISE_POLE] * d_noise[i] + weights[eq.NOISE_GAIN] * d_e[now, i]
                d_drift[eq.DRIFT_POLE] += before[eq.DRIFT]
                d_noise[eq.NOISE_POLE] += before[eq.NOISE]
                d_drift[eq.DRIFT_GAIN] += error
                d_noise[eq.NOISE_GAIN] += error
                if row >= counted:
                    for i in range(size):
                        jacobian[n, i] = d_x[following, i] + d_noise[i]
            if row >= counted:
                errors[n] = state[eq.X] + state[eq.NOISE] - readings[row + 1]
                n += 1
    return errors, jacobian
