"""What each hyperparameter does to the score, from the candidates' rows in result.json."""

from collections.abc import Mapping, Sequence
from math import isqrt, prod
from typing import Any

import numpy as np
import pandas as pd

from raycal.report.words import value_text

Row = Mapping[str, Any]


def values_of(rows: Sequence[Row], name: str) -> list[Any]:
    return [row["params"][name] for row in rows]


def numeric(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def levels(values: Sequence[Any], most: int) -> np.ndarray:
    """A level for each value. Numbers of more than `most` values share levels with their neighbours."""
    if not numeric(values):
        return np.unique([value_text(value) for value in values], return_inverse=True)[1]
    distinct, index = np.unique(values, return_inverse=True)
    return index * min(most, len(distinct)) // len(distinct)


def profile(rows: Sequence[Row], name: str, most: int) -> list[Row]:
    """The best-ranked candidate on each level of a hyperparameter, for the `most` best levels."""
    first = np.unique(levels(values_of(rows, name), most), return_index=True)[1]
    return [rows[i] for i in np.sort(first)[:most]]


def importance(rows: Sequence[Row], names: Sequence[str], higher_is_better: bool) -> dict[str, float]:
    """The share of the variance of the scores' ranks that each hyperparameter explains, largest first.

    Ranks, so that a blow-up counts as bad and no more, and a diverged candidate as worst. Empty where
    there are too few candidates to tell, or their scores are all equal.
    """
    scores = pd.Series([row["score"] for row in rows], dtype=float)
    ranks = scores.rank(ascending=not higher_is_better, na_option="bottom").to_numpy()
    left = ranks - ranks.mean()
    total = left @ left
    groups = {name: levels(values_of(rows, name), len(rows)) for name in names}
    cells = set(zip(*groups.values(), strict=True))
    whole_grid = len(rows) == len(cells) == prod(int(group.max()) + 1 for group in groups.values())
    if not total or not (whole_grid or len(rows) >= 3 * len(names)):
        return {}
    if not whole_grid:
        groups = {name: levels(values_of(rows, name), isqrt(len(rows))) for name in names}

    def effect(name: str) -> np.ndarray:
        return (np.bincount(groups[name], left) / np.bincount(groups[name]))[groups[name]]

    def share(name: str) -> float:
        explained, freedom = np.sum(effect(name) ** 2), groups[name].max()
        # Where the others vary freely too, any grouping explains a part by chance.
        spare = len(rows) - 1 - freedom
        chance = 0 if whole_grid else (left @ left - explained) * freedom / spare if spare else explained
        return max(0.0, float((explained - chance) / total))

    shares = {}
    while groups:  # the strongest goes first, so that no other gets credit for having varied along with it
        strongest = max(groups, key=share)
        shares[strongest] = share(strongest)
        left = left - effect(strongest)
        del groups[strongest]
    return dict(sorted(shares.items(), key=lambda item: -item[1]))
