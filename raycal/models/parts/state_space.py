"""The bounds and angles of a state, for the models that predict its change.

An angle that wraps changes by the short way round. A cosine and its sine change by one angle, which keeps a
long rollout on their circle.
"""

from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from raycal.kernels import kernel, read_only
from raycal.logs.log import Log
from raycal.models.parts.saturation import state_limits

UNPAIRED, SECOND = -1, -2
SAMPLE = 50_000
USUAL_PERIODS = np.array([1, 2 * np.pi, 24, 360])


class StateSpace(NamedTuple):
    periods: np.ndarray  # float64 [columns]; 0 for a column that does not wrap
    partners: np.ndarray  # int64 [columns]: the other column of its circle, SECOND for that one, or UNPAIRED
    states: np.ndarray  # float64 [2, columns]: the lowest and highest state that a run can reach
    changes: np.ndarray  # float64 [2, columns]: the lowest and highest change

    @classmethod
    def fit(cls, log: Log, transitions: np.ndarray) -> Self:
        """From transitions in random order."""
        span = np.array([log.states.min(0), log.states.max(0)], float)
        some, widths = transitions[:SAMPLE], span[1] - span[0]
        rows = log.rows[some]
        triples = rows[rows > log.bounds[log.episode[some]]] + np.arange(-1, 2)[:, None]
        periods = [_period(log.states[triples, i].astype(float), width) for i, width in enumerate(widths)]
        partners = _sine_cosine_pairs(log.states[rows[:2000]])
        limits = np.where((np.array(periods) > 0) | (partners != UNPAIRED), span, state_limits(log))
        space = cls(*map(read_only, (np.array(periods), partners, limits, span)))
        changes = space.deltas(log, transitions)
        return space._replace(changes=read_only(np.array([changes.min(0), changes.max(0)], float)))

    def deltas(self, log: Log, transitions: np.ndarray) -> np.ndarray:
        """float32 [n, columns]: how these transitions change the state."""
        return _differences(self, read_only(log.states), log.rows[transitions])


def _period(triples: np.ndarray, width: float) -> float:
    """A column wraps if it runs towards one end, and then goes on from the other as it went before."""
    earlier, before, after = triples
    jumps = np.abs(after - before) > 0.6 * width
    jump, lead = (after - before)[jumps], (before - earlier)[jumps]
    jump, lead = jump[np.abs(lead) < 0.4 * width], lead[np.abs(lead) < 0.4 * width]
    if len(jump) < 2 or jumps.mean() > 0.25:
        return 0.0
    lengths = np.abs(jump - lead)
    period = float(np.median(lengths))
    if np.mean((jump * lead < 0) & (np.abs(lengths - period) < 0.1 * period)) < 0.7 or period < 0.97 * width:
        return 0.0
    usual = USUAL_PERIODS[np.abs(USUAL_PERIODS / period - 1) < 0.03]
    return max(float(usual[0]) if len(usual) else period, width)


def _sine_cosine_pairs(states: np.ndarray) -> np.ndarray:
    partners, squares = np.full(states.shape[1], UNPAIRED), np.square(states, dtype=float)
    possible = [i for i, own in enumerate(squares.T) if own.max() < 1.01 and len(np.unique(own)) > 10]
    for i, j in combinations(possible, 2):
        error = np.abs(squares[:, i] + squares[:, j] - 1).max()
        # A column that only stays near 1 is not the partner of one that only stays near 0.
        if partners[i] == partners[j] == UNPAIRED and error < 0.01 * min(
            np.ptp(squares[:, i]), np.ptp(squares[:, j])
        ):
            partners[i], partners[j] = j, SECOND
    return partners


@kernel
def difference(space: StateSpace, before: np.ndarray, after: np.ndarray, change: np.ndarray) -> None:
    """Write the change from one state to another into `change`."""
    for i in range(len(before)):
        j, period = space.partners[i], space.periods[i]
        step = np.float64(after[i]) - before[i]
        if j >= 0:
            step, period = np.arctan2(after[j], after[i]) - np.arctan2(before[j], before[i]), 2 * np.pi
        if period:
            step -= period * np.rint(step / period)
        change[i] = 0.0 if j == SECOND else step


@kernel
def _differences(space: StateSpace, states: np.ndarray, rows: np.ndarray) -> np.ndarray:
    changes = np.empty((len(rows), states.shape[1]), np.float32)
    for i, row in enumerate(rows):
        difference(space, states[row], states[row + 1], changes[i])
    return changes


@kernel
def integrate(space: StateSpace, before: np.ndarray, change: np.ndarray, after: np.ndarray) -> None:
    """Apply a change, no larger than any that was logged, and stay within the state's limits."""
    for i in range(len(before)):
        j, period, low, high = space.partners[i], space.periods[i], space.states[0, i], space.states[1, i]
        step = min(max(change[i], space.changes[0, i]), space.changes[1, i])
        value = before[i] + step
        if j >= 0:
            angle = np.arctan2(before[j], before[i]) + step
            value, after[j] = np.cos(angle), np.sin(angle)
        elif j == SECOND:
            value = after[i]
        elif period:
            value -= period * np.rint((value - (low + high) / 2) / period)
        after[i] = min(max(value, low), high)
