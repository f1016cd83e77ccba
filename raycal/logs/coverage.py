"""Action coverage: how a log's transitions divide among its actions."""

from typing import NamedTuple

import numpy as np

from raycal.logs.log import Log


class ActionBins(NamedTuple):
    column: str  # or several, for a discrete action that combines them
    labels: list[str]
    bins: np.ndarray  # int [transitions]

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.bins, minlength=len(self.labels))


def bin_choices(log: Log, digits: int = 6) -> ActionBins:
    """A bin for each discrete action, labelled in the log's own words or numbers."""
    assert log.actions is not None and log.action_values is not None
    words = log.preparation.get("labels", {})

    def spell(column: str, value: float) -> str:
        return words[column][int(value)] if column in words else f"{value:.{digits}g}"

    labels = [", ".join(map(spell, log.action_columns, row)) for row in log.action_values]
    return ActionBins(", ".join(log.action_columns), labels, log.actions)


def bin_column(log: Log, column: int, count: int = 10) -> ActionBins:
    """Equal bins over the range of one action column."""
    values = log.taken_values[:, column].astype(float)
    edges = np.histogram_bin_edges(values, count)
    labels = [f"{edges[i]:.3g} to {edges[i + 1]:.3g}" for i in range(count)]
    return ActionBins(log.action_columns[column], labels, np.digitize(values, edges[1:-1]))
