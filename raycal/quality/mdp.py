"""Comparing two sets of transitions as small MDPs (Jeeva 3.5, 3.6)."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from raycal.errors import InputError


class Grid:
    """Cuts each column at its `edges`, outer ones included. A value beyond them joins the nearest bin."""

    def __init__(self, edges: Sequence[ArrayLike]) -> None:
        self.edges = [np.asarray(column, float) for column in edges]
        if any(len(column) < 2 or not (np.diff(column) >= 0).all() for column in self.edges):
            raise InputError("Each column needs two or more edges, in rising order.")

    @classmethod
    def by_count(cls, low: ArrayLike, high: ArrayLike, bins: ArrayLike) -> Self:
        """Equal bins between the bounds."""
        return cls([np.linspace(a, b, max(n, 0) + 1) for a, b, n in _per_column(low, high, bins)])

    @classmethod
    def by_count_unbounded(cls, low: ArrayLike, high: ArrayLike, bins: ArrayLike) -> Self:
        """Equal bins between the bounds, and one more beyond each bound."""
        return cls([[-np.inf, *column, np.inf] for column in cls.by_count(low, high, bins).edges])

    @classmethod
    def by_size(cls, low: ArrayLike, high: ArrayLike, size: ArrayLike) -> Self:
        """Bins of a given width, from the lower bound until the upper one is covered."""
        if not (np.asarray(size) > 0).all():
            raise InputError(f"A bin's size must be positive, not {size!r}.")
        columns = _per_column(low, high, size)
        return cls([a + step * np.arange(max(1, ceil((b - a) / step - 1e-9)) + 1) for a, b, step in columns])

    def cells(self, states: np.ndarray) -> np.ndarray:
        """int [n, columns]: the bin of each value in `states` [n, columns]. A bin holds its lower edge."""
        if states.shape[1] != len(self.edges):
            raise InputError(f"The grid has {len(self.edges)} columns and the states {states.shape[1]}.")
        pairs = zip(self.edges, states.T, strict=True)
        return np.stack([np.searchsorted(edges[1:-1], values, side="right") for edges, values in pairs], 1)


def _per_column(*values: ArrayLike) -> list[tuple]:
    try:
        return list(zip(*np.broadcast_arrays(*map(np.atleast_1d, values)), strict=True))
    except ValueError:
        raise InputError(f"Give one value, or one for each column, not {values[-1]!r}.") from None


@dataclass(frozen=True, eq=False)
class MDP:
    counts: pd.Series  # by (state, action, next_state); a state is its bins as text, such as "1,0,2"

    @classmethod
    def count(cls, grid: Grid, states: np.ndarray, actions: np.ndarray, next_states: np.ndarray) -> Self:
        """`actions` is int [n]."""
        cells, index = np.unique(
            grid.cells(np.concatenate([states, next_states])), axis=0, return_inverse=True
        )
        before, after = np.array([",".join(map(str, cell)) for cell in cells])[index.reshape(2, -1)]
        return cls(pd.DataFrame({"state": before, "action": actions, "next_state": after}).value_counts())

    @property
    def states(self) -> set[str]:
        return {*self.counts.index.unique("state"), *self.counts.index.unique("next_state")}

    @property
    def size(self) -> int:
        """How many distinct states occur."""
        return len(self.states)

    @property
    def probabilities(self) -> pd.Series:
        """Each count over the total of its state and action."""
        return self.counts / self.counts.groupby(["state", "action"]).transform("sum")


def kl_divergence(truth: MDP, model: MDP) -> float:
    """KL(truth || model) of the next state in nats, averaged over the truth's transitions.

    In both MDPs, each state and action gets one extra transition, shared evenly among all states that either
    has seen. So equal MDPs give 0, and where the model has never been it counts as guessing blindly.
    """
    states = len(truth.states | model.states)
    counts = pd.concat([truth.counts, model.counts], axis=1, keys=["truth", "model"]).fillna(0)
    pairs = counts.groupby(["state", "action"])
    totals = pairs.sum()

    def terms(count: pd.DataFrame, total: pd.DataFrame) -> pd.Series:
        p = (count + 1 / states) / (total + 1)
        return total["truth"] * p["truth"] * np.log(p["truth"] / p["model"])

    seen = terms(counts, pairs.transform("sum")).sum()
    unseen = (terms(0 * totals, totals) * (states - pairs.size())).sum()
    return max(0.0, float((seen + unseen) / truth.counts.sum()))
