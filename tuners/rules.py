"""Ranking rules: ways to aggregate the scores on all copies into one order of the candidates.

A rule takes scores [candidates, copies, runs], NaN where a run was not made, and gives a number for
each candidate. The lowest wins. It never sees a candidate that diverged.
"""

import numpy as np

_BOOTSTRAP_DRAWS = 256


def ranks(scores: np.ndarray) -> np.ndarray:
    """Ranks down each column, 1 for the highest score. Ties share their mean rank, and NaN comes last."""
    from scipy.stats import rankdata  # slow to import, and workers never rank

    return rankdata(np.nan_to_num(-scores, nan=np.inf), axis=0)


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
    means = np.zeros((len(scores), _BOOTSTRAP_DRAWS))
    for copy in scores.transpose(1, 0, 2):
        weights = rng.exponential(size=(copy.shape[1], _BOOTSTRAP_DRAWS))
        # Not by BLAS, which rounds some rows differently and would break exact ties.
        total, mass = np.einsum("kcr,rd->kcd", np.stack([np.nan_to_num(copy), ~np.isnan(copy)]), weights)
        means += rng.exponential(size=_BOOTSTRAP_DRAWS) * total / mass
    return ranks(means).mean(axis=1)


BY_NAME = {
    "expected-rank": expected_rank,
    "worst-rank": worst_rank,
    "mean-rank": mean_rank,
    "mean-score": mean_score,
}
