"""Saturation: hard stops such as a wall, a full tank or a sensor's limit, which a linear step overshoots."""

import numpy as np

MIN_ARRIVALS = 5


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
