"""Rules that reconcile the copies' rankings.

A rule takes scores [candidates, copies, runs], NaN where a run was not made, and gives a number for
each candidate. The lowest wins. It never sees a candidate that diverged.
"""

import numpy as np

from tuners.plan import Rule

_DRAWS = 256


def ranks(scores: np.ndarray) -> np.ndarray:
    """Ranks down each column, 1 for the highest score. Equal scores share the mean of their places."""
    ordered = np.sort(-scores, axis=0)
    columns = [
        np.searchsorted(column, -values, "left") + np.searchsorted(column, -values, "right") + 1
        for column, values in zip(ordered.T, scores.T, strict=True)
    ]
    return np.transpose(columns) / 2


def worst_rank(scores: np.ndarray) -> np.ndarray:
    """The candidate's worst place on any copy (Coblin 2024, section 4.6)."""
    return ranks(np.nanmean(scores, axis=2)).max(axis=1)


def mean_rank(scores: np.ndarray) -> np.ndarray:
    return ranks(np.nanmean(scores, axis=2)).mean(axis=1)


def mean_score(scores: np.ndarray) -> np.ndarray:
    return -np.nanmean(scores, axis=2).mean(axis=1)


def expected_rank(scores: np.ndarray) -> np.ndarray:
    """The mean score's place, averaged over a Bayesian bootstrap of the copies and of the runs on each."""
    rng = np.random.default_rng(0)
    means = np.zeros((len(scores), _DRAWS))
    for copy in scores.transpose(1, 0, 2):
        weights = rng.exponential(size=(copy.shape[1], _DRAWS))
        # Not by BLAS, which rounds some rows differently and would part candidates that tie.
        total, mass = np.einsum("kcr,rd->kcd", np.stack([np.nan_to_num(copy), ~np.isnan(copy)]), weights)
        means += rng.exponential(size=_DRAWS) * total / mass
    return ranks(means).mean(axis=1)


def find_rule(rule: str | Rule) -> Rule:
    known = {
        "expected-rank": expected_rank,
        "worst-rank": worst_rank,
        "mean-rank": mean_rank,
        "mean-score": mean_score,
    }
    return rule if callable(rule) else known[rule]
