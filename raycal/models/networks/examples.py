"""The transitions that networks train on, and the inner split that stops them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from raycal.models.model import Model

LONGEST_PIECE = 200


class Examples(NamedTuple):
    """An example is a place in `transitions`."""

    transitions: np.ndarray  # in the log's order
    stretches: np.ndarray  # equal for examples that follow one another within one episode and one block
    splits: list[tuple[np.ndarray, np.ndarray]]  # each copy's examples for training and for validation

    @classmethod
    def of(cls, model: Model, most: int, validation: float, seed: int) -> Examples:
        """About `most` transitions. Rows close in time are alike, so pieces of the log are kept together."""
        rng, count = np.random.default_rng(seed), model.log.transitions
        piece = np.arange(count) // int(np.clip(min(count, most) // 400, 1, LONGEST_PIECE))
        luck = rng.permutation(piece[-1] + 1)[piece]
        transitions = np.flatnonzero(luck <= (piece[-1] + 1) * most / count)
        blocks, luck = model.blocks[transitions], luck[transitions]
        breaks = (np.diff(model.log.rows[transitions]) != 1) | (np.diff(blocks) != 0)
        splits = []
        for copy in range(model.copies):
            own = np.flatnonzero(blocks != copy)
            own = own[np.argsort(luck[own], kind="stable")]
            held = max(1, int(validation * len(own)))
            splits.append((own[held:], rng.permutation(own[:held])))
        return cls(transitions, np.append(0, np.cumsum(breaks)), splits)
