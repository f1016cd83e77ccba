"""Rollout error, state histograms, invalid transitions and distance maps (Coblin 4.8), on plain arrays."""

from collections.abc import Callable, Mapping

import numpy as np

from raycal.errors import InputError
from raycal.logs.log import Log
from raycal.quality.mdp import Grid

BINS = 20

# (states [n, columns], action values [n, action columns] or None, next states) -> bool [n], or one per kind
InvalidRule = Callable[[np.ndarray, np.ndarray | None, np.ndarray], np.ndarray | Mapping[str, np.ndarray]]
Embedding = Callable[[np.ndarray], np.ndarray]  # states [n, columns] -> coordinates [n, any]


def unit_space(low: np.ndarray, high: np.ndarray) -> Embedding:
    """Each column scaled to [0, 1], so that all count alike."""
    return lambda states: (states - low) / np.where(high > low, high - low, 1)


def rollout_rmse(
    predicted: np.ndarray, true: np.ndarray, counted: np.ndarray, space: Embedding
) -> np.ndarray:
    """[steps]: Eq. 4.11 over the rollouts [steps, runs, columns] that are `counted` [steps, runs]."""
    squares = np.zeros(counted.shape)
    squares[counted] = np.square(space(predicted[counted]) - space(true[counted]), dtype=float).sum(1)
    return np.sqrt(squares.sum(1) / counted.sum(1))


def state_histograms(states: np.ndarray, low: np.ndarray, high: np.ndarray, bins: int = BINS) -> np.ndarray:
    """[columns, bins]: the share of `states` [n, columns] in each bin (Eq. 4.13)."""
    cells = Grid.by_count(low, high, bins).cells(states)
    return np.array([np.bincount(column, minlength=bins) for column in cells.T]) / len(states)


def histogram_distance(a: np.ndarray, b: np.ndarray) -> float:
    """Total variation, averaged over columns: the share of states that would have to change bins."""
    return float(np.abs(a - b).sum(1).mean() / 2)


def invalid_shares(
    rule: InvalidRule, states: np.ndarray, actions: np.ndarray | None, next_states: np.ndarray
) -> dict[str, float]:
    """The share of transitions that are of each of the rule's kinds, and under "any", of one or more."""
    try:
        found = rule(states, actions, next_states)
    except Exception as error:
        raise InputError(
            f"The rule for invalid transitions failed: {type(error).__name__}: {error}"
        ) from error
    kinds = found if isinstance(found, Mapping) else {"any": found}
    flags = {str(kind): np.asarray(values) for kind, values in kinds.items()}
    if not flags or any(flag.shape != (len(states),) or flag.dtype != bool for flag in flags.values()):
        raise InputError(
            "The rule for invalid transitions gets arrays of n states, actions and next states. "
            "It must return n booleans, or a dict of such arrays."
        )
    flags["any"] = np.any(list(flags.values()), axis=0)
    return {kind: float(flag.mean()) for kind, flag in flags.items()}


def max_step_rule(log: Log) -> InvalidRule:
    """The default rule: a step is invalid if a column moves over 1.1 times as far as it ever did in `log`."""
    largest = np.array([np.abs(np.diff(column)[log.rows]).max() for column in log.states.T])

    def rule(
        states: np.ndarray, actions: np.ndarray | None, next_states: np.ndarray
    ) -> dict[str, np.ndarray]:
        return {"larger than any logged step": (np.abs(next_states - states) > 1.1 * largest).any(1)}

    return rule


def distance_map(
    states: np.ndarray, origin: np.ndarray, space: Embedding, axes: tuple[int, int], bins: int = 22
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Figure 4.1: the mean distance from `origin` to the `states` in each cell of a grid over two columns.

    Returns the distances [bins, bins], NaN where no state lies, and the edges of the first and second axis.
    """
    from scipy.stats import binned_statistic_2d  # slow to import, and no study needs it

    distances = np.linalg.norm(space(states) - space(origin[None]), axis=1)
    return binned_statistic_2d(states[:, axes[0]], states[:, axes[1]], distances, bins=bins)[:3]
