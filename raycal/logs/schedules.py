"""Telling a setpoint's schedule, which holds and ramps, from a measurement, by the values alone."""

import numpy as np

MIN_STRETCH = 5  # steps
MIN_SHARE = 0.7  # of a schedule's steps lie in long holds and ramps
STRAIGHTNESS = 0.05  # how far a ramp may stray from a line, as a share of its rise


def moves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows at which each step or ramp begins and ends. A reversal or a long hold ends one."""
    steps = np.diff(values)
    changes = np.flatnonzero(steps)
    ends = (np.diff(changes) > MIN_STRETCH) | (np.diff(np.sign(steps[changes])) != 0)
    return np.append(changes[:1], changes[1:][ends]), np.append(changes[:-1][ends], changes[-1:]) + 1


def is_schedule(values: np.ndarray) -> bool:
    """Whether the values hold or ramp for long stretches."""
    knots = np.unique(np.concatenate([[0, len(values) - 1], *moves(values)]))
    lengths = np.diff(knots)
    is_long = lengths >= min(MIN_STRETCH, max(2, len(values) // 10))
    # Steps and holds take turns, while noise and flicker make many short stretches in a row.
    if not len(lengths) or is_long.mean() < 1 / 3:
        return False
    strayed = np.abs(values - np.interp(np.arange(len(values)), knots, values[knots]))
    is_straight = np.maximum.reduceat(strayed, knots[:-1]) <= STRAIGHTNESS * np.abs(np.diff(values[knots]))
    return bool(lengths[is_long & is_straight].sum() >= MIN_SHARE * lengths.sum())


def is_quantised(values: np.ndarray) -> bool:
    """Whether the values creep through several levels one at a time, as a slow and coarse sensor's do."""
    begins, ends = moves(values)
    if len(np.unique(values[ends])) < 3:
        return False
    steps = np.abs(np.diff(values))
    return bool(np.mean(np.abs(values[ends] - values[begins]) < 1.2 * steps[steps > 0].min()) > 0.6)


def is_tracked(values: np.ndarray, measurement: np.ndarray, factor: float = 2) -> bool:
    """Whether each move of the values opens an error that the measurement has closed before the next."""
    begins, _ = moves(values)
    if len(begins) < 2:
        return False
    before, after = (np.median(np.abs(values[rows] - measurement[begins])) for rows in (begins, begins + 1))
    return bool(factor * before < after)
