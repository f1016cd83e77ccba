"""Fitting a small state-space model of one output, with a nonlinear part where the log shows one.

It minimises the one-step errors, which has no bias under feedback, and goes on to many-step simulation only
without feedback. With it, the logged actions give away later noise, and a simulation learns the controller.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from raycal.models.memory import equations as eq
from raycal.models.memory.equations import COEFFICIENTS, HORIZON, ORDER, Equation, basis_of, simulation_error
from raycal.models.memory.first_estimate import Estimate, first_estimates
from raycal.models.memory.lags import Term, lags_of, regressors
from raycal.models.memory.prediction_error import Problem, Segments, mean_squared_error, minimise
from raycal.models.memory.signals import Series

MAX_ROWS, WARMUP, FOLDS = 10_000, 50, 5
MAX_UNIT_INPUTS = 3
MEMBER_ROWS = 10_000  # a shorter log gets several members, so that they see this many rows between them
MAX_MIXING_LOSS = 3  # a mean of members may have so many times the best one's error on the rows that it saw
MAX_SIMULATION_ERROR = 1.5  # times the ARX's
MAX_ERROR = 1.12, 3  # times the ARX's in one step: after training on single steps, and on simulations
# A fit beats another with these shares of its simulation's error, or else of its one-step error.
FEEDBACK_GAIN, OPEN_LOOP_GAIN, ONE_STEP_GAIN = 0.7, 0.9, 0.985


class Errors(NamedTuple):
    """Mean squared errors on the inner split."""

    one_step: float
    simulation: float
    simulates: bool = False  # the fit was trained on simulations, since one step misleads on this log

    def beat(self, other: "Errors", feedback: bool = True) -> bool:
        lower, higher = sorted([self.simulation, other.simulation])
        if lower < (FEEDBACK_GAIN if feedback else OPEN_LOOP_GAIN) * higher:
            return self.simulation < other.simulation
        if self.simulates or other.simulates:
            return self.simulation < OPEN_LOOP_GAIN * other.simulation
        return self.one_step < ONE_STEP_GAIN * other.one_step


def fit_observer(
    series: Series,
    arx: list[Term],
    output: int,
    delayed: np.ndarray,
    limits: np.ndarray,
    units: int,
    rng: np.random.Generator,
) -> tuple[Equation, Errors] | None:
    """None where the log has too few segments, or the ARX model predicts clearly better."""
    estimates, arx_error, feedback = first_estimates(series, arx, output, delayed)
    # The same for every estimate, so that their errors compare. The whole stretches show a filter that is
    # slowly unstable, and does well enough on short segments.
    lags = max(lags_of(estimate.terms) for estimate in estimates)
    segments, whole = _segments(series, lags), Segments(_segments(series, lags, MAX_ROWS), False)
    best, arx_simulation = None, simulation_error(series, arx, output, series.rows(lags_of(arx), MAX_ROWS))
    for estimate in estimates if len(segments) >= FOLDS else ():
        fit = _Fit(series, estimate, output, limits)
        weights, errors = fit.best_stage(segments, units, feedback, rng)
        if not fit.error(weights, whole) < MAX_ERROR[errors.simulates] * arx_error:
            continue
        if not fit.error(weights, Segments(segments, True)) < MAX_SIMULATION_ERROR * arx_simulation:
            continue
        if best is None or errors.beat(best[1]):
            best = fit.equation(weights), errors
        if len(weights) == len(
            estimate.weights
        ):  # it is linear, and then the first estimate's order is right
            break
    return best


def _segments(series: Series, lags: int, horizon: int | None = None) -> np.ndarray:
    """The rows of `Segments`. An episode needs no warm-up, since runs start there without one too."""
    rows = series.rows(lags, MAX_ROWS, saturated=True)
    horizon, found = horizon or int(np.clip(len(rows) // (2 * FOLDS), 1, HORIZON)), []
    for run in np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1):
        first, stop = run[0], run[-1] + 1
        at_start = series.age[first] == 0 or not series.logged[first - 1]
        for counted in range(first + (0 if at_start else min(WARMUP, len(run)) // 3), stop, horizon):
            found.append((max(first, counted - WARMUP), counted, min(stop, counted + horizon)))
    return np.array(found, np.int64)


class _Fit:
    def __init__(self, series: Series, estimate: Estimate, output: int, limits: np.ndarray) -> None:
        order, terms, weights, _ = estimate
        self._start, self._basis = weights, basis_of(terms, series)
        rows = series.rows(lags_of(terms), saturated=True)
        inputs = np.zeros((len(series.values), self._basis.shape[2] + 1))
        inputs[rows] = regressors(series, terms, rows)
        # A unit reads the mean over the lags of each of the inputs with the largest effects.
        signals = np.repeat(np.arange(len(terms)), [term.order for term in terms])
        owned = signals[:, None] == np.unique(signals)
        effects = ((inputs[rows, :-1] * weights[COEFFICIENTS:-1]) @ owned).std(0)
        self._means = (owned / owned.sum(0))[:, np.argsort(-effects)[:MAX_UNIT_INPUTS]]
        unit_inputs = np.column_stack([inputs[:, :-1] @ self._means, inputs[:, -1]])
        self._problem = Problem(series.values[:, output].copy(), inputs, unit_inputs, limits.copy())

        self._priors = np.full(len(weights), np.inf)
        self._priors[eq.A + order : eq.A + ORDER] = self._priors[eq.C + order : eq.C + ORDER] = 0
        change = max(np.diff(self._problem.readings)[rows].std(), 1e-6)
        effect, inputs_read = max(np.linalg.norm(effects), 1e-6), np.ones(self._means.shape[1])
        gate = np.r_[1, 0.05 / change, 0.3 * inputs_read, 1]  # it opens mostly with the level
        local = np.r_[effect, 0.05, effect * inputs_read, effect]
        self._unit_priors = np.append(gate, local)

    def error(self, weights: np.ndarray, segments: Segments) -> float:
        return mean_squared_error(self._problem, weights, segments)

    def best_stage(
        self, segments: np.ndarray, units: int, feedback: bool, rng: np.random.Generator
    ) -> tuple[np.ndarray, Errors]:
        """Each member is stopped early on another part of the segments, and those parts choose the stage."""
        count = int(np.clip(MEMBER_ROWS // np.diff(segments[:, 1:]).sum(), 1, 2 * FOLDS))
        held = [np.arange(len(segments)) % FOLDS == member % FOLDS for member in range(count)]
        # The linear part has too few parameters to overfit, and a plant test may lie in a few segments alone.
        whole = Segments(segments, False)
        linear = minimise(self._problem, self._stable_start(whole), self._priors, whole, whole)
        members = [self._stages(linear, segments[~own], segments[own], units, feedback, rng) for own in held]
        means = np.mean([[own[:2] for _, own in member] for member in members], axis=0)
        errors, best = [Errors(*own) for own in means.tolist()], 0
        for stage in range(1, len(errors)):
            best = stage if errors[stage].beat(errors[best], feedback) else best
        simulates = best == 2
        weights = self._combined([member[best][0] for member in members], Segments(segments, simulates))
        return weights, errors[best]._replace(simulates=simulates)

    def _stages(
        self,
        start: np.ndarray,
        training: np.ndarray,
        validation: np.ndarray,
        units: int,
        feedback: bool,
        rng: np.random.Generator,
    ) -> list[tuple[np.ndarray, Errors]]:
        """The weights and errors of each fit: linear, with units, and perhaps trained on simulations."""
        problem = self._problem

        def train(weights: np.ndarray, priors: np.ndarray, free: bool) -> np.ndarray:
            return minimise(problem, weights, priors, Segments(training, free), Segments(validation, free))

        def judged(weights: np.ndarray) -> tuple[np.ndarray, Errors]:
            one_step, simulation = (self.error(weights, Segments(validation, free)) for free in (False, True))
            return weights, Errors(one_step, simulation)

        linear, integrator = judged(start), judged(self._as_integrator(start))
        linear = linear if linear[1].beat(integrator[1]) else integrator
        hidden = 0.5 * self._unit_priors * rng.normal(size=(units, len(self._unit_priors)))
        hidden[:, len(self._unit_priors) // 2 :] = 0
        priors = np.append(self._priors, np.tile(self._unit_priors, units))
        one_step = train(np.append(linear[0], hidden), priors, False)
        if feedback:
            return [linear, judged(one_step)]
        is_noise = np.isin(np.arange(len(priors)), np.arange(eq.C, COEFFICIENTS))
        return [linear, judged(one_step), judged(train(one_step, np.where(is_noise, 0, priors), True))]

    def _as_integrator(self, weights: np.ndarray) -> np.ndarray:
        """An integrator's pole is as likely to be fitted just past 1, from where a simulation runs away."""
        weights, excess = weights.copy(), max(0.0, weights[eq.A : eq.A + ORDER].sum() - 1)
        weights[eq.A] -= excess
        weights[-1] += excess * self._problem.readings.mean()
        return weights

    def _stable_start(self, segments: Segments) -> np.ndarray:
        """The first estimate's filter for the errors may be unstable, and a milder one then does better."""
        starts = []
        for damping in (1, 0.97, 0.9, 0.7, 0):
            weights = self._start.copy()
            own = weights[eq.A : eq.A + ORDER]
            weights[eq.C : eq.C + ORDER] = own + (weights[eq.C : eq.C + ORDER] - own) * damping ** np.arange(
                1, ORDER + 1
            )
            starts += [weights, np.where(np.arange(len(weights)) == eq.DRIFT_GAIN, 0, weights)]
        return min(starts, key=lambda weights: mean_squared_error(self._problem, weights, segments))

    def _combined(self, members: list[np.ndarray], segments: Segments) -> np.ndarray:
        """The mean of the members' right-hand sides, without those too unlike the best to be mixed."""
        error = partial(self.error, segments=segments)

        def mean(chosen: list[np.ndarray]) -> np.ndarray:
            linear, hidden = map(np.array, np.split(np.array(chosen), [len(self._start)], axis=1))
            hidden.reshape(len(chosen), -1, 2, len(self._unit_priors) // 2)[:, :, 1] /= len(chosen)
            return np.append(linear.mean(0), hidden)

        best, *others = sorted(members, key=error)
        chosen = [best]
        for member in others:
            chosen += [member] if error(mean([*chosen, member])) < MAX_MIXING_LOSS * error(best) else []
        return mean(chosen)

    def equation(self, weights: np.ndarray) -> Equation:
        linear, hidden = (
            weights[: len(self._start)],
            weights[len(self._start) :].reshape(-1, len(self._unit_priors) // 2),
        )
        filters = self._basis @ np.column_stack([linear[COEFFICIENTS:-1], self._means @ hidden[:, 2:-1].T])
        units = np.column_stack([np.zeros(len(hidden)), hidden[:, :2]])
        return Equation(linear[None, :COEFFICIENTS], filters, np.append(linear[-1], hidden[:, -1]), units)
