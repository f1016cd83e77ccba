"""Confidence bounds: on the difference between two candidates, and on one candidate's score."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95


def paired_upper_bound(differences: np.ndarray, confidence: float = CONFIDENCE) -> float:
    """The one-sided paired t test's upper bound on the mean difference. NaN is a pair that was not run."""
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
    seed_dof = counts.sum() - len(counts)
    copy_dof = len(counts) - len(set(kinds))
    if not seed_dof and not copy_dof:
        return None
    noise = squared_width = 0.0
    if seed_dof:
        noise = np.nansum((scores - means[:, None]) ** 2) / seed_dof
        squared_width = stdtrit(seed_dof, 0.975) ** 2 * noise * np.mean(1 / used) / len(used)
    if copy_dof:
        same_kind = np.equal.outer(kinds, kinds)
        spread = np.sum((means - same_kind @ means / same_kind.sum(axis=1)) ** 2) / copy_dof
        # Noise can hide a spread that the jackknife would magnify, so a part of the spread always counts.
        spread = max(spread - noise * np.mean(1 / counts), spread / 3)
        jackknife = max((blocks - 1) ** 2 / blocks, 1 / len(used))
        squared_width += stdtrit(copy_dof, 0.975) ** 2 * spread * jackknife
    return float(np.sqrt(squared_width))
