"""Which candidates deserve another round."""

from collections.abc import Sequence

import numpy as np

from tuners.jobs import Run
from tuners.plan import Rule
from tuners.ranking import order, tables
from tuners.rules import mean_score
from tuners.uncertainty import CONFIDENCE, upper_bound

# A gain below this share of the gap between the best and the median candidate is not worth more runs.
_NEGLIGIBLE = 0.02
# A few runs can all miss a candidate's good side, so stopping it that early takes more evidence.
_FEW_RUNS, _EARLY_CONFIDENCE = 10, 0.975


def contenders(runs: Sequence[Run], rule: str | Rule) -> list[int]:
    """The leader, and then the candidates that may still beat it by a margin that matters.

    Nothing is remembered between rounds, so a stopped candidate returns if the one that beat it falls.
    """
    table, _ = tables(runs)
    if not len(table.healthy):
        return []
    leader, *others = order(table, rule)[: len(table.healthy)]
    means = np.sort(mean_score(table.levelled()))
    # The better of two middle candidates: the worse may have blown up without quite diverging.
    margin = _NEGLIGIBLE * (means[(len(means) - 1) // 2] - means[0])
    confidence = np.where(table.counts < _FEW_RUNS, _EARLY_CONFIDENCE, CONFIDENCE)
    gains = table.scores - table.scores[leader]
    rivals = [row for row in others if upper_bound(gains[row], confidence[row]) > margin]
    return [table.candidates[row] for row in [leader, *rivals]]
