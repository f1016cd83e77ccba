"""What stands between a command and the plant: a valve's stiction, its speed, and its curve.

Each is kept only where it lowers the BIC, so that most actions pass unchanged.
"""

from collections.abc import Callable
from itertools import product

import numpy as np

from raycal.kernels import kernel
from raycal.models.memory.equations import simulation_error
from raycal.models.memory.lags import KNOTS as LAG_KNOTS
from raycal.models.memory.lags import Term, filtered, lags_of, least_squares, regressors
from raycal.models.memory.signals import Series

# A valve is one row of numbers, in the action's scaled units. It sticks until the command is BAND away, and
# then stops SHORTFALL short of it: 0 for a valve that slips, and BAND for backlash.
BAND, SHORTFALL, RATE, FIRST_KNOT, KNOT_STEP, CURVE = range(6)
KNOTS = 13
IDEAL = np.concatenate([[0, 0, np.inf, 0, 1], np.arange(KNOTS)])
BANDS = np.geomspace(0.01, 1, 21)
SMOOTHNESS = (1e3, 1e2, 10, 1, 0.1, 0.01)  # penalties on the curve's bends, in units of the noise's variance
CURVE_ROUNDS = 6
MAX_SPOILING = 1.1


@kernel(inline="always")
def move(valve: np.ndarray, position: float, command: float) -> float:
    """The valve's next position."""
    distance = abs(command - position)
    if distance <= valve[BAND]:
        return position
    return position + np.sign(command - position) * min(distance - valve[SHORTFALL], valve[RATE])


@kernel(inline="always")
def flow(valve: np.ndarray, position: float) -> float:
    """The curve, which goes on straight past its ends."""
    place = (position - valve[FIRST_KNOT]) / valve[KNOT_STEP]
    knot = CURVE + int(min(max(place, 0.0), KNOTS - 2.0))
    return valve[knot] + (place + CURVE - knot) * (valve[knot + 1] - valve[knot])


@kernel
def positions(valve: np.ndarray, commands: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Along a series, whose stretches begin where `first` is true."""
    result = np.empty(len(commands))
    for t, command in enumerate(commands):
        result[t] = command if first[t] else move(valve, result[t - 1], command)
    return result


@kernel
def flows(valve: np.ndarray, opened: np.ndarray) -> np.ndarray:
    return np.array([flow(valve, position) for position in opened])


def through(valve: np.ndarray, series: Series, signal: int) -> np.ndarray:
    """What the plant gets of this action."""
    return flows(valve, positions(valve, series.values[:, signal], series.age == 0))


def fit_valve(series: Series, signal: int, structures: dict[int, list[Term]]) -> np.ndarray:
    """From the output, among those with these `structures`, on which the action has the clearest effect."""
    fits = [
        _Fit(series, signal, output, terms) for output, terms in structures.items() if terms[signal].order
    ]
    if not fits:
        return IDEAL
    fit = max(fits, key=lambda each: each.cost_without - each.cost(IDEAL))
    valve = fit.improved(IDEAL, fit.with_stiction, fit.with_rate, fit.with_curve)
    if valve[BAND] and not np.array_equal(valve[CURVE:], IDEAL[CURVE:]):  # each was fitted without the other
        valve = fit.improved(valve, fit.with_stiction, fit.with_curve)
    return valve


class _Fit:
    """The one-step error of one output, with the linear part fitted anew for each valve."""

    def __init__(self, series: Series, signal: int, output: int, terms: list[Term]) -> None:
        self._series, self._signal = series, signal
        self._rows = series.rows(min(lags_of(terms) + 16, series.lags.max()))
        # Two lags more on each side, as a fit without the valve takes its stiction for dead time or lag.
        dead_time = max(0, terms[signal].dead_time - 2)
        wider = (Term(dead_time, terms[signal].order + more) for more in range(4, 0, -1))
        most = min(series.lags[signal], lags_of(terms) + 16)
        fitting = (term for term in wider if term.order < len(LAG_KNOTS) and len(term.basis) <= most)
        self._basis = next(fitting, terms[signal]).basis
        others = [Term(0, 0) if i == signal else term for i, term in enumerate(terms)]
        self._output, self._terms = output, terms
        self._others = np.linalg.qr(regressors(series, others, self._rows))[0]
        self._targets = self._unexplained(series.changes([output], self._rows))[:, 0]
        self._parameter = np.log(len(self._rows))  # BIC's price
        self.cost_without = self._cost_of(self._targets)

    def _unexplained(self, columns: np.ndarray) -> np.ndarray:
        return columns - self._others @ (self._others.T @ columns)

    def _cost_of(self, errors: np.ndarray) -> float:
        return float(len(errors) * np.log(np.square(errors).mean() + 1e-9))

    def _linear(self, valve: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The action's parameters, and the errors."""
        inputs = self._unexplained(
            filtered(through(valve, self._series, self._signal), self._basis, self._rows)
        )
        parameters = least_squares(inputs, self._targets)
        return parameters, self._targets - inputs @ parameters

    def cost(self, valve: np.ndarray) -> float:
        return self._cost_of(self._linear(valve)[1])

    def improved(self, valve: np.ndarray, *stages: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A stage that spoils the simulation stands in for some other nonlinearity, and is left out."""
        for stage in stages:
            changed = stage(valve)
            if (changed != valve).any() and self._simulated(changed) < MAX_SPOILING * self._simulated(valve):
                valve = changed
        return valve

    def _simulated(self, valve: np.ndarray) -> float:
        series = self._series.with_signal(self._signal, through(valve, self._series, self._signal))
        return simulation_error(series, self._terms, self._output, self._rows)

    def _best(self, make: Callable[..., np.ndarray], *grids: np.ndarray) -> np.ndarray:
        return min((make(*point) for point in product(*grids)), key=self.cost)

    def with_stiction(self, valve: np.ndarray) -> np.ndarray:
        def make(band: float, share: float) -> np.ndarray:
            return np.concatenate([[band, band * min(max(share, 0), 1)], valve[RATE:]])

        best = self._best(make, BANDS, np.array([0, 0.5, 1]))
        if self.cost(best) > self.cost(make(0, 0)):
            return make(0, 0)
        for width in (0.2, 0.07, 0.02, 0.006):  # a slip's moment turns on the exact band
            steps = width * np.linspace(-1, 1, 7)
            best = self._best(make, best[BAND] * (1 + steps), best[SHORTFALL] / best[BAND] + 1.5 * steps[::3])
        return best if self.cost(best) + 4 * self._parameter < self.cost(make(0, 0)) else make(0, 0)

    def with_rate(self, valve: np.ndarray) -> np.ndarray:
        def make(rate: float) -> np.ndarray:
            return np.concatenate([valve[:RATE], [rate], valve[RATE + 1 :]])

        best = self._best(make, np.geomspace(0.02, 2, 9))
        for width in (1.4, 1.1) if self.cost(best) < self.cost(valve) else ():
            best = self._best(make, best[RATE] * np.geomspace(1 / width, width, 5))
        return best if self.cost(best) + 3 * self._parameter < self.cost(valve) else valve

    def with_curve(self, valve: np.ndarray) -> np.ndarray:
        """By alternating least squares: the curve for given lags, then the lags for that curve."""
        opened = positions(valve, self._series.values[:, self._signal], self._series.age == 0)
        if not np.ptp(opened):
            return valve
        knots = np.linspace(opened.min(), opened.max(), KNOTS)
        hats = [np.interp(opened, knots, one) for one in np.eye(KNOTS)]
        bends = np.diff(np.eye(KNOTS), 2, axis=0) / (knots[1] - knots[0]) ** 2
        straight = np.concatenate([valve[:FIRST_KNOT], IDEAL[FIRST_KNOT:]])
        bent = straight
        for _ in range(CURVE_ROUNDS):
            parameters, errors = self._linear(bent)
            response = self._basis @ parameters[:, None]
            inputs = self._unexplained(np.hstack([filtered(hat, response, self._rows) for hat in hats]))
            penalty = np.square(errors).mean() * bends.T @ bends
            _, freedom, curve = min(
                (self._smoothed(inputs, weight * penalty) for weight in SMOOTHNESS), key=lambda fit: fit[0]
            )
            values = np.interp(opened, knots, curve)
            if not values.std():
                return straight
            curve = (curve - values.mean()) * opened.std() / values.std() + opened.mean()
            bent = np.concatenate([valve[:FIRST_KNOT], [knots[0], knots[1] - knots[0]], curve])
        return bent if self.cost(bent) + (freedom + 1) * self._parameter < self.cost(straight) else straight

    def _smoothed(self, inputs: np.ndarray, penalty: np.ndarray) -> tuple[float, float, np.ndarray]:
        """A penalised fit's AIC, its degrees of freedom, and the curve."""
        gram = inputs.T @ inputs
        inverse = np.linalg.pinv(gram + penalty, rcond=1e-11, hermitian=True)
        curve, freedom = inverse @ (inputs.T @ self._targets), float(np.trace(inverse @ gram))
        return self._cost_of(self._targets - inputs @ curve) + 2 * freedom, freedom, curve
