"""The transitions that networks train on, and their validation split for early stopping."""

from typing import NamedTuple, Self

import numpy as np

from raycal.models.model import Model

MAX_PIECE = 200


class Dataset(NamedTuple):
    """An example is a place in `transitions`."""

    transitions: np.ndarray  # in the log's order
    stretches: np.ndarray  # equal for examples that follow one another within one episode and one block
    splits: list[tuple[np.ndarray, np.ndarray]]  # each copy's examples for training and for validation

    @classmethod
    def of(cls, model: Model, most: int, validation: float, seed: int) -> Self:
        """About `most` transitions. Rows close in time are alike, so pieces of the log are kept together."""
        rng, count = np.random.default_rng(seed), model.log.transitions
        piece = np.arange(count) // int(np.clip(min(count, most) // 400, 1, MAX_PIECE))
        priority = rng.permutation(piece[-1] + 1)[piece]
        transitions = np.flatnonzero(priority <= (piece[-1] + 1) * most / count)
        blocks, priority = model.blocks[transitions], priority[transitions]
        breaks = (np.diff(model.log.rows[transitions]) != 1) | (np.diff(blocks) != 0)
        splits = []
        for copy in range(model.copies):
            own = np.flatnonzero(blocks != copy)
            own = own[np.argsort(priority[own], kind="stable")]
            held = max(1, int(validation * len(own)))
            splits.append((own[held:], rng.permutation(own[:held])))
        return cls(transitions, np.append(0, np.cumsum(breaks)), splits)
