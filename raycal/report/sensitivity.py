"""What each hyperparameter does to the score, from the candidates' rows in result.json."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raycal.records import Candidate, Metric, Params, ScheduleEntry
from raycal.report.formatting import value_text
from tuners.space import parse_space


def values_of(rows: Sequence[Candidate | ScheduleEntry], name: str) -> list[Any]:
    return [row.params[name] for row in rows]


def numeric(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def levels(values: Sequence[Any], most: int) -> np.ndarray:
    """A level for each value. Numbers of more than `most` values share levels with their neighbours."""
    if not numeric(values):
        return np.unique([value_text(value) for value in values], return_inverse=True)[1]
    distinct, index = np.unique(values, return_inverse=True)
    return index * min(most, len(distinct)) // len(distinct)


def profile(rows: Sequence[Candidate], name: str, most: int) -> list[Candidate]:
    """The best-ranked candidate on each level of a hyperparameter, for the `most` best levels."""
    first = np.unique(levels(values_of(rows, name), most), return_index=True)[1]
    return [rows[i] for i in np.sort(first)[:most]]


def importance(rows: Sequence[Candidate], space: Params, metric: Metric) -> dict[str, float]:
    """Optuna's share for each hyperparameter, largest first. Empty where the candidates cannot tell."""
    from tuners.importance import importances  # Optuna is slow to import, and one hyperparameter needs none

    scores = [None if row.score is None else metric.sign * row.score for row in rows]
    return importances([row.params for row in rows], scores, parse_space(space))
