"""Fitting a small state-space model of one output, with a nonlinear part where the log shows one.

It starts from the ARX model's errors (Hannan and Rissanen), and minimises its one-step errors, which has no
bias under feedback. It goes on to many-step simulation only where that gains much.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from raycal.models.memory import equations as eq
from raycal.models.memory.equations import COEFFICIENTS, HORIZON, ORDER, Equation, basis_of
from raycal.models.memory.lags import LagSearch, Term, filtered, lags_of, least_squares, regressors
from raycal.models.memory.prediction_error import Problem, Segments, mean_squared_error, minimise
from raycal.models.memory.signals import Series

MAX_ROWS, WARMUP, FOLDS = 10_000, 50, 5
MAX_INPUTS, MAX_UNIT_INPUTS, MAX_INPUT_ORDER = 6, 3, 6  # signals, and the lags of each
MEMBER_ROWS = 10_000  # a shorter log gets several members, so that they see this many rows between them
MAX_MIXING_LOSS = 3  # a mean of members may have so many times the best one's error on the rows that it saw
MAX_ERROR = 1.3, 3  # times the ARX's in one step: after training on single steps, and on simulations
LOW_ORDER, ORDER_GAIN = 2, 0.98  # a higher order must lower the error to this share
DRIFT_POLE, NOISE_POLE = 0.995, 0.5  # where they start
# Under feedback the logged actions give away later noise, so a simulation gains a little by being biased.
SIMULATION_GAIN, ONE_STEP_GAIN = 0.7, 0.985


class Errors(NamedTuple):
    """Mean squared errors on the inner split."""

    one_step: float
    simulation: float
    simulates: bool = False  # the fit was trained on simulations, since one step misleads on this log

    def beat(self, other: "Errors") -> bool:
        lower, higher = sorted([self.simulation, other.simulation])
        if lower < SIMULATION_GAIN * higher or self.simulates or other.simulates:
            return self.simulation < other.simulation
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
    terms, weights, arx_error = _first_estimate(series, arx, output, delayed)
    order, terms[output] = terms[output].order, Term(0, 0)
    segments = _segments(series, lags_of(terms))
    if len(segments) < FOLDS:
        return None
    fit = _Fit(series, terms, output, limits, weights, order)
    count = int(np.clip(MEMBER_ROWS // np.diff(segments[:, 1:]).sum(), 1, 2 * FOLDS))
    held = [np.arange(len(segments)) % FOLDS == member % FOLDS for member in range(count)]
    members = [fit.stages(segments[~own], segments[own], units, rng) for own in held]
    errors = [Errors(*own) for own in np.mean([[own[:2] for _, own in member] for member in members], axis=0)]
    best = 0
    for stage in range(1, len(errors)):
        best = stage if errors[stage].beat(errors[best]) else best
    simulates = best == len(errors) - 1
    weights = fit.combined([member[best][0] for member in members], Segments(segments, simulates))
    # Along whole stretches, since a slowly unstable filter does well enough on short ones.
    whole = Segments(_segments(series, lags_of(terms), MAX_ROWS), False)
    if not fit.error(weights, whole) < MAX_ERROR[simulates] * arx_error:
        return None
    return fit.equation(weights), errors[best]._replace(simulates=simulates)


def _first_estimate(
    series: Series, arx: list[Term], output: int, delayed: np.ndarray
) -> tuple[list[Term], np.ndarray, float]:
    """Short terms for the signals, and their weights, from the ARX's errors. Also those errors' variance."""
    rows = series.rows(lags_of(arx))
    inputs, changes = regressors(series, arx, rows), series.changes([output], rows)[:, 0]
    weights = least_squares(inputs, changes)
    errors = np.zeros(len(series.values))
    errors[rows + 1] = changes - inputs @ weights
    filters = basis_of(arx, series) @ weights[:-1]
    effects = [
        filtered(values, filters[: max(1, len(term.basis)), i, None], rows).std()
        for i, (values, term) in enumerate(zip(series.values.T, arx, strict=True))
    ]
    read = [output, *(i for i in np.argsort(effects)[::-1].tolist() if arx[i].order and i != output)][
        : 1 + MAX_INPUTS
    ]

    drift = lfilter([0, 1], [1, -DRIFT_POLE], errors)
    values = np.asfortranarray(np.column_stack([series.values[:, read], errors, drift]))
    input_lags, searched = (
        [len(arx[i].basis) for i in read[1:]],
        np.r_[False, delayed[read[1:]], False, False],
    )

    def estimate(most: int) -> tuple[float, list[Term], np.ndarray]:
        own = min(most, series.lags[output])
        short = replace(series, values=values, lags=np.array([own, *input_lags, own, 1]))
        found = LagSearch(short, 1, MAX_INPUT_ORDER).best_terms([0], searched)
        order = max(found[0].order, found[-2].order, min(own, LOW_ORDER))
        found[0], found[-2], found[-1] = Term(0, order), Term(0, order), Term(0, 1)
        rows = short.rows(short.lags.max())
        inputs, changes = regressors(short, found, rows), short.changes([0], rows)[:, 0]
        weights = least_squares(inputs, changes)
        return float(np.square(changes - inputs @ weights).mean()), found, weights

    # A high order can stand in for a dead time, which a nonlinear part then cannot make sense of.
    low, high = estimate(LOW_ORDER), estimate(ORDER)
    _, found, weights = high if high[0] < ORDER_GAIN * low[0] else low
    order = found[0].order
    coefficients = np.zeros(COEFFICIENTS)
    coefficients[eq.A : eq.A + order] = weights[:order] + (np.arange(order) == 0)
    coefficients[eq.C : eq.C + order] = coefficients[eq.A : eq.A + order] + weights[-2 - order : -2]
    coefficients[[eq.DRIFT_POLE, eq.DRIFT_GAIN, eq.NOISE_POLE]] = DRIFT_POLE, weights[-2], NOISE_POLE
    terms = [found[read.index(i)] if i in read else Term(0, 0) for i in range(len(arx))]
    parts = dict(zip(read, np.split(weights, np.cumsum([term.order for term in found])), strict=False))
    linear = [parts[i] for i in sorted(read[1:])]
    return terms, np.concatenate([coefficients, *linear, weights[-1:]]), float(errors[rows + 1].var())


def _segments(series: Series, lags: int, horizon: int | None = None) -> np.ndarray:
    """The rows of `Segments`. An episode needs no warm-up, since runs start there without one too."""
    rows = series.rows(lags, MAX_ROWS)
    horizon, found = horizon or int(np.clip(len(rows) // (2 * FOLDS), 1, HORIZON)), []
    for run in np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1):
        first, stop = run[0], run[-1] + 1
        at_start = series.age[first] == 0 or not series.logged[first - 1]
        for counted in range(first + (0 if at_start else min(WARMUP, len(run)) // 3), stop, horizon):
            found.append((max(first, counted - WARMUP), counted, min(stop, counted + horizon)))
    return np.array(found, np.int64)


class _Fit:
    def __init__(
        self,
        series: Series,
        terms: list[Term],
        output: int,
        limits: np.ndarray,
        weights: np.ndarray,
        order: int,
    ) -> None:
        self._start, self._basis = weights, basis_of(terms, series)
        rows = series.rows(lags_of(terms))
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

    def stages(
        self, training: np.ndarray, validation: np.ndarray, units: int, rng: np.random.Generator
    ) -> list[tuple[np.ndarray, Errors]]:
        """The weights and errors of three fits: linear, with units, and then trained on simulations."""
        problem, found = self._problem, []

        def train(weights: np.ndarray, priors: np.ndarray, free: bool) -> np.ndarray:
            return minimise(problem, weights, priors, Segments(training, free), Segments(validation, free))

        def keep(weights: np.ndarray) -> np.ndarray:
            errors = (
                mean_squared_error(problem, weights, Segments(validation, free)) for free in (False, True)
            )
            found.append((weights, Errors(next(errors), next(errors))))
            return weights

        linear = keep(train(self._stable_start(Segments(training, False)), self._priors, False))
        hidden = 0.5 * self._unit_priors * rng.normal(size=(units, len(self._unit_priors)))
        hidden[:, len(self._unit_priors) // 2 :] = 0
        priors = np.append(self._priors, np.tile(self._unit_priors, units))
        one_step = keep(train(np.append(linear, hidden), priors, False))
        is_noise = np.isin(np.arange(len(priors)), np.arange(eq.C, COEFFICIENTS))
        keep(train(one_step, np.where(is_noise, 0, priors), True))
        return found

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

    def combined(self, members: list[np.ndarray], segments: Segments) -> np.ndarray:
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
