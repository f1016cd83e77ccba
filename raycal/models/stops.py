"""Hard stops, such as a wall, a full tank or a saturated sensor, which a linear correction would overshoot."""

import numpy as np

LEAST_ARRIVALS = 5


def find_stops(states: np.ndarray, following: np.ndarray) -> np.ndarray:
    """Whether each value of `following` [n, columns] is a stop.

    Far more transitions move onto a stop than onto the values beside it, which a sensor's steps do not share.
    """
    stopped = np.zeros(following.shape, bool)
    for i, (before, after) in enumerate(zip(states.T, following.T, strict=True)):
        values, counts = np.unique(after[after != before], return_counts=True)
        padded = np.pad(counts, 1)
        beside = np.maximum(np.maximum(padded[:-2], padded[2:]), 1)
        stopped[:, i] = np.isin(after, values[counts >= LEAST_ARRIVALS * beside])
    return stopped


def stops_around(following: np.ndarray, stopped: np.ndarray) -> np.ndarray:
    """From neighbours [anchors, n, columns], the stops [anchors, 2, columns] that none of them got past."""
    bounds = []
    for extreme, none in ((following.min(1), -np.inf), (following.max(1), np.inf)):
        bounds.append(np.where((stopped & (following == extreme[:, None])).any(1), extreme, none))
    return np.stack(bounds, axis=1)
