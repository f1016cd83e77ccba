"""How well a ranking holds up against runs in the true environment."""

from collections.abc import Sequence

import numpy as np

from tuners.jobs import Run
from tuners.ranking import Standing
from tuners.rules import ranks
from tuners.table import Table
from tuners.uncertainty import CONFIDENCE, upper_bound


def spearman(standings: Sequence[Standing], true_runs: Sequence[Run]) -> float | None:
    """The rank correlation over the candidates that have true runs; None if either side is all ties."""
    table = Table(true_runs)
    both = [standing for standing in standings if standing.candidate in table.row]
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
    table = Table(true_runs)
    if pick not in table.row:
        return None
    means = _means(table)
    healthy = len(table.healthy)
    if table.diverged[table.row[pick]]:
        return 1.0 if healthy else None
    if healthy == 1:
        return 0.0 if len(means) > 1 else None
    best_first = np.argsort(-means, kind="stable")
    best = best_first[0]
    middle = best_first[np.minimum([(len(means) - 1) // 2, len(means) // 2], healthy - 1)]
    # The best of many is ahead by luck alone, so the test is as much stricter as there are contenders.
    confidence = 1 - (1 - CONFIDENCE) / max(healthy / 2, 1)
    if upper_bound(table.scores[middle].mean(axis=0) - table.scores[best], confidence) >= 0:
        return None
    return float(min((means[best] - means[table.row[pick]]) / (means[best] - means[middle].mean()), 1))


def _means(table: Table) -> np.ndarray:
    means = np.full(len(table.candidates), -np.inf)
    means[table.healthy] = np.nanmean(table.scores[table.healthy], axis=(1, 2))
    return means
