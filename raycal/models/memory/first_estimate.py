"""Where a state-space model's fit starts: least squares on an ARX model's errors (Hannan and Rissanen)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from raycal.models.memory import equations as eq
from raycal.models.memory.equations import COEFFICIENTS, ORDER, basis_of
from raycal.models.memory.lags import LagSearch, Term, filtered, lags_of, least_squares, regressors
from raycal.models.memory.signals import Series, windows

MAX_INPUTS, MAX_INPUT_ORDER = 6, 6  # signals, and the lags of each
LOW_ORDER, ORDER_GAIN = 2, 0.98  # a higher order must lower the error to this share
FEEDBACK_LAGS, FEEDBACK_EVIDENCE = 8, 40  # a chi-squared that chance all but never gives
DRIFT_POLE, NOISE_POLE = 0.995, 0.5


class Estimate(NamedTuple):
    order: int
    terms: list[Term]  # for the signals other than the output
    weights: np.ndarray  # the coefficients, the terms' parameters, and a bias
    error: float  # its mean square


class FirstEstimates(NamedTuple):
    estimates: list[Estimate]  # of a low and of a higher order, the likelier first
    arx_error: float  # the variance of the ARX model's errors
    feedback: bool  # some input reacts to the output


def first_estimates(series: Series, arx: list[Term], output: int, delayed: np.ndarray) -> FirstEstimates:
    rows = series.rows(lags_of(arx))
    inputs, changes = regressors(series, arx, rows), series.changes([output], rows)[:, 0]
    weights = least_squares(inputs, changes)
    errors = np.zeros(len(series.values))
    errors[rows + 1] = changes - inputs @ weights
    filters = basis_of(arx, series) @ weights[:-1]
    effects = [filtered(values, filters[:, i, None], rows).std() for i, values in enumerate(series.values.T)]
    read = [i for i in np.argsort(effects)[::-1].tolist() if arx[i].order and i != output][:MAX_INPUTS]
    read.sort()

    drift = lfilter([0, 1], [1, -DRIFT_POLE], errors)
    values = np.asfortranarray(np.column_stack([series.values[:, [output, *read]], errors, drift]))

    def estimate(least: int, most: int) -> Estimate:
        own = min(most, series.lags[output])
        short = replace(
            series, values=values, lags=np.array([own, *(len(arx[i].basis) for i in read), own, 1])
        )
        found = LagSearch(short, 1, MAX_INPUT_ORDER).best_terms(
            [0], np.r_[False, delayed[read], False, False], least_order=1
        )
        order = max(found[0].order, found[-2].order, min(own, least))
        found[0], found[-2], found[-1] = Term(0, order), Term(0, order), Term(0, 1)
        weights, error = _regress(short, found)
        terms = [found[1 + read.index(i)] if i in read else Term(0, 0) for i in range(len(arx))]
        return Estimate(order, terms, weights, error)

    # A high order can stand in for a dead time, which a nonlinear part then cannot make sense of.
    low, high = estimate(LOW_ORDER, LOW_ORDER), estimate(LOW_ORDER + 1, ORDER)
    both = [high, low] if high.error < ORDER_GAIN * low.error else [low, high]
    feedback = any(_reacts(series.values[:, i], errors, rows) for i in read)
    return FirstEstimates(both if high.order > low.order else [low], float(errors[rows + 1].var()), feedback)


def _reacts(values: np.ndarray, errors: np.ndarray, rows: np.ndarray) -> bool:
    """Whether the output's errors foretell an input beyond what its own past does (Granger's test)."""
    rows = rows[rows >= FEEDBACK_LAGS]
    own = np.column_stack([windows(values, rows - 1, FEEDBACK_LAGS), np.ones(len(rows))])
    without, with_errors = (
        np.square(values[rows] - inputs @ least_squares(inputs, values[rows])).sum()
        for inputs in (own, np.hstack([own, windows(errors, rows, FEEDBACK_LAGS)]))
    )
    return bool(len(rows) * (without - with_errors) >= FEEDBACK_EVIDENCE * without)


def _regress(series: Series, terms: list[Term]) -> tuple[np.ndarray, float]:
    """The signals are the output, the inputs, the errors, and their drift."""
    rows, order = series.rows(series.lags.max()), terms[0].order
    inputs, changes = regressors(series, terms, rows), series.changes([0], rows)[:, 0]
    weights = least_squares(inputs, changes)
    own, linear, on_errors, on_drift, bias = np.split(weights, [order, -2 - order, -2, -1])
    own = own + (np.arange(order) == 0)  # from the change to the next value
    coefficients = np.zeros(COEFFICIENTS)
    coefficients[eq.A : eq.A + order], coefficients[eq.C : eq.C + order] = own, own + on_errors
    coefficients[[eq.DRIFT_POLE, eq.DRIFT_GAIN, eq.NOISE_POLE]] = DRIFT_POLE, on_drift[0], NOISE_POLE
    return np.concatenate([coefficients, linear, bias]), float(np.square(changes - inputs @ weights).mean())
