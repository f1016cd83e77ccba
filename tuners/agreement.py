"""How well a ranking holds up against runs in the true environment."""

from collections.abc import Sequence

import numpy as np

from tuners.jobs import Run
from tuners.ranking import RankedCandidate, ScoreTable
from tuners.rules import ranks
from tuners.uncertainty import CONFIDENCE, paired_upper_bound


def spearman(ranking: Sequence[RankedCandidate], true_runs: Sequence[Run]) -> float | None:
    """The rank correlation over the candidates that have true runs; None if either side is all ties."""
    table = ScoreTable(true_runs)
    both = [ranked for ranked in ranking if ranked.candidate in table.row]
    if len(both) < 2:
        return None
    means = _means(table)
    pairs = [(-np.inf if s.diverged else -s.rank, means[table.row[s.candidate]]) for s in both]
    places = ranks(np.array(pairs, float))
    return float(np.corrcoef(places.T)[0, 1]) if places.std(axis=0).all() else None


def regret(pick: int, true_runs: Sequence[Run]) -> float | None:
    """(best - picked) / (best - median candidate), at most 1; None where that gap is within noise.

    A pick that diverged has regret 1. Where the median candidate diverged, the worst that did not stands in.
    """
    table = ScoreTable(true_runs)
    if pick not in table.row:
        return None
    means = _means(table)
    stable = len(table.stable)
    if table.diverged[table.row[pick]]:
        return 1.0 if stable else None
    if stable == 1:
        return 0.0 if len(means) > 1 else None
    best_first = np.argsort(-means, kind="stable")
    best = best_first[0]
    middle = best_first[np.minimum([(len(means) - 1) // 2, len(means) // 2], stable - 1)]
    # Bonferroni correction: the best of many candidates is ahead by chance alone.
    confidence = 1 - (1 - CONFIDENCE) / max(stable / 2, 1)
    if paired_upper_bound(table.scores[middle].mean(axis=0) - table.scores[best], confidence) >= 0:
        return None
    return float(min((means[best] - means[table.row[pick]]) / (means[best] - means[middle].mean()), 1))


def _means(table: ScoreTable) -> np.ndarray:
    means = np.full(len(table.candidates), -np.inf)
    means[table.stable] = np.nanmean(table.scores[table.stable], axis=(1, 2))
    return means
