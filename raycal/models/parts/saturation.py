"""Saturation: hard stops such as a wall, a full tank or a sensor's limit, which a linear step overshoots."""

import numpy as np

from raycal.logs.log import Log

MIN_ARRIVALS = 5
FEW_LEVELS = 8
MAX_EXCESS = 3  # times a column's logged range: far enough to be no plant's, and it keeps a run finite
MAX_SEARCHED = 500_000


def find_saturations(states: np.ndarray, next_states: np.ndarray) -> np.ndarray:
    """For each value of `next_states` [n, columns]: 1 if it stops a rise, -1 if it stops a fall, or else 0.

    Far more transitions move onto a stop than onto the values beside it, unlike the steps of a coarse sensor.
    """
    sides = np.zeros(next_states.shape, np.int8)
    for i, (before, after) in enumerate(zip(states.T, next_states.T, strict=True)):
        values, place = np.unique(after, return_inverse=True)
        rises, falls = (np.bincount(place, moved, len(values)) for moved in (after > before, after < before))
        padded = np.pad(rises + falls, 1)
        beside = np.maximum(np.maximum(padded[:-2], padded[2:]), 1)
        sides[:, i] = (np.sign(rises - falls) * (np.abs(rises - falls) >= MIN_ARRIVALS * beside))[place]
    return sides


def saturations_around(states: np.ndarray, next_states: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """From each anchor's neighbours [anchors, n, columns], nearest first: its stops [anchors, 2, columns].

    The lower and the upper one are each the nearest neighbour's, unless most neighbours passed it.
    """
    stops = []
    for side in (-1, 1):
        before, after = side * states, side * next_states
        met = (sides == side) & (after >= before[:, :1])
        stop = np.take_along_axis(after, met.argmax(1)[:, None], 1)
        holds = met.any(1) & (2 * (after == stop).sum(1) >= ((before <= stop) & (after > stop)).sum(1))
        stops.append(side * np.where(holds, stop[:, 0], np.inf))
    return np.stack(stops, axis=1)


def state_limits(log: Log) -> np.ndarray:
    """float32 [2, columns]: how far a model's states may go.

    The log's range is not the plant's, so a limit lies well past it, unless the states pile up at its edge.
    """
    edges = np.array([log.states.min(0), log.states.max(0)])
    limits = edges + MAX_EXCESS * np.outer([-1, 1], edges[1] - edges[0]).astype(np.float32)
    rows = log.rows[:: log.transitions // MAX_SEARCHED + 1]
    for column, before, after in zip(
        range(edges.shape[1]), log.states[rows].T, log.states[rows + 1].T, strict=True
    ):
        few_levels = len(np.unique(after[:1000])) <= FEW_LEVELS and len(np.unique(after)) <= FEW_LEVELS
        for side, sign in enumerate((-1, 1)):
            if few_levels or _piles_up(sign * before, sign * after, sign * edges[side, column]):
                limits[side, column] = edges[side, column]
    return limits


def _piles_up(before: np.ndarray, after: np.ndarray, top: float) -> bool:
    """A reading that merely settles at its top creeps up to it. One that saturates arrives at speed."""
    at_top = after == top
    if at_top.sum() < MIN_ARRIVALS or at_top.all():
        return bool(at_top.all())
    beside = after[~at_top].max()
    arrivals = before[at_top & (before < top)]
    return bool(
        at_top.sum() >= 3 * np.sum(after == beside) and 2 * np.sum(arrivals < beside) >= len(arrivals)
    )
