"""The out-of-distribution (OOD) test: is a step too far from every logged transition (Coblin 4.5.1)?"""

import numpy as np
from pydantic import Field
from scipy.linalg import block_diag

from raycal.kernels import kernel
from raycal.models.model import Model, ModelSettings
from raycal.models.neighbours.groups import TIE_FLOOR
from raycal.models.neighbours.kd_tree import KdTree
from raycal.models.parts.features import Features

ACTION_WEIGHTS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
# Cross-validation searches for this many transitions, among this many.
QUERIES, TUNING_SAMPLE = 2000, 20_000
REACH = (
    "A step is out of distribution when its nearest neighbour is this many times further away than 99% of "
    "held-out transitions have theirs. None lets every step stand."
)


class OodSettings(ModelSettings):
    reach: float | None = Field(5.0, gt=0, description=REACH)
    action_weight: float | None = Field(
        None, gt=0, description="A continuous action's weight in the distance; cross-validated if None."
    )


def fit_index(model: Model, transitions: np.ndarray, state_basis: np.ndarray) -> KdTree:
    """Store the tree of these transitions, given in random order, and note how far apart they lie."""
    features = Features(model)
    keys, choices, folds = features.of(transitions), features.choices(transitions), model.folds[transitions]
    basis = fit_action_weight(model, state_basis, transitions[:TUNING_SAMPLE], keys[:TUNING_SAMPLE])
    tree = KdTree.build(keys, choices, features.choice_count, folds, basis, transitions)
    model.store("tree", tree)
    model.notes["usual_gap"] = distance_quantile(
        tree.draw(keys[:QUERIES], choices[:QUERIES], folds[:QUERIES])[1]
    )
    return tree


def fit_action_weight(
    model: Model, state_basis: np.ndarray, transitions: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """The distance's basis for keys that end in an action (Algorithm 2), from that of their first columns.

    The action gets the weight under which neighbours from other folds best predict the step.
    """
    log, width = model.log, keys.shape[1] - len(state_basis)
    if not width:
        return state_basis
    targets, folds = Features(model).next_states(transitions), model.folds[transitions]
    if log.reward_expression is None:  # without the last rewards: a prize would drown what an action costs
        rewards = np.where(log.terminal, np.nan, np.asarray(log.rewards))[transitions]
        if np.isfinite(rewards).any() and (spread := np.nanstd(rewards)):
            targets = np.column_stack([targets, np.nan_to_num(rewards - np.nanmean(rewards)) / spread / 2])

    def error(weight: float) -> float:
        choices = np.zeros(len(keys), int)
        tree = KdTree.build(keys, choices, 1, folds, block_diag(state_basis, weight * np.eye(width)))
        drawn, _ = tree.draw(keys[:QUERIES], choices[:QUERIES], folds[:QUERIES], k=3)
        return float(np.square(targets[drawn] - targets[:QUERIES]).mean())

    model.notes["action_weight"] = weight = model.settings.action_weight or min(ACTION_WEIGHTS, key=error)
    return block_diag(state_basis, weight * np.eye(width))


def distance_quantile(squared_distances: np.ndarray) -> float:
    """The distance within which 99% of held-out transitions have a neighbour."""
    found = squared_distances[np.isfinite(squared_distances)]
    return float(np.sqrt(np.quantile(found, 0.99))) if len(found) else 0.0


def ood_thresholds(model: Model, copies: np.ndarray) -> np.ndarray:
    """For a run in each of these copies, the squared distance beyond which a step is out of distribution."""
    gaps, reach = np.broadcast_to(model.notes["usual_gap"], model.copies)[copies], model.settings.reach
    return np.full(len(copies), np.inf) if reach is None else (reach * gaps) ** 2 + TIE_FLOOR


@kernel(inline="always")
def is_ood(neighbour: int, squared_distance: float, threshold: float) -> bool:
    """There is no neighbour where the action was never logged."""
    return neighbour < 0 or squared_distance > threshold
