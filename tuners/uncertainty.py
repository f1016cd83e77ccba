"""How far a score, or a difference between two candidates, can be trusted."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95


def paired_upper_bound(differences: np.ndarray, confidence: float = CONFIDENCE) -> float:
    """A one-sided bound on the mean of paired differences. NaN stands for a pair that was not run."""
    differences = differences[~np.isnan(differences)]
    count = len(differences)
    if count < 2:
        return np.inf
    # One huge loss swells the variance so much that a t test would excuse it. Capping losses only raises
    # the mean, so a bound on the capped mean also holds for the real one.
    capped = np.maximum(differences, -np.median(np.abs(differences)))
    margin = stdtrit(count - 1, confidence) / np.sqrt(count)
    return float(min(sample.mean() + margin * sample.std(ddof=1) for sample in (differences, capped)))


def interval_half_width(
    scores: np.ndarray, used: np.ndarray, kinds: Sequence[str], blocks: int
) -> float | None:
    """Half the 95% interval of a mean over copies that used `used[copy]` runs on each.

    `scores` is all of the candidate's runs, [copies, runs] with NaN where not run. The interval covers the
    seeds and the data. Each copy leaves out one of `blocks` blocks, so the copies' spread is scaled up as
    in a jackknife. A gap between kinds of model is bias, and is left out.
    """
    counts = (~np.isnan(scores)).sum(axis=1)
    means = np.nanmean(scores, axis=1)
    seed_freedom = counts.sum() - len(counts)
    copy_freedom = len(counts) - len(set(kinds))
    if not seed_freedom and not copy_freedom:
        return None
    noise = square = 0.0
    if seed_freedom:
        noise = np.nansum((scores - means[:, None]) ** 2) / seed_freedom
        square = stdtrit(seed_freedom, 0.975) ** 2 * noise * np.mean(1 / used) / len(used)
    if copy_freedom:
        same_kind = np.equal.outer(kinds, kinds)
        spread = np.sum((means - same_kind @ means / same_kind.sum(axis=1)) ** 2) / copy_freedom
        # Noise can hide a spread that the jackknife would magnify, so a part of the spread always counts.
        spread = max(spread - noise * np.mean(1 / counts), spread / 3)
        square += stdtrit(copy_freedom, 0.975) ** 2 * spread * max((blocks - 1) ** 2 / blocks, 1 / len(used))
    return float(np.sqrt(square))
