"""Cutting a log into the blocks that its copies leave out (Coblin 4.6)."""

from typing import Literal

import numpy as np

from raycal.errors import InputError
from raycal.logs.log import Log

Layout = Literal["spread", "contiguous"]
LEAST_PER_BLOCK = 20
MOST_COPIES = 100


def cut_blocks(log: Log, count: int, layout: Layout = "spread") -> np.ndarray:
    """Each transition's block, int8.

    A spread block is several stretches, since a learning agent's successes may all lie at the log's end.
    """
    if not 1 <= count <= MOST_COPIES:
        raise InputError(f"A model has from 1 to {MOST_COPIES} copies, not {count}.")
    if log.transitions < LEAST_PER_BLOCK * count:
        raise InputError(
            f"The log is too short: it has {log.transitions} transitions, and each copy of the model needs "
            f"{LEAST_PER_BLOCK}, so {LEAST_PER_BLOCK * count} for {count}. Log more, or lower --bootstraps."
        )
    if not log.continuing and log.episodes >= count:
        unit, units, stretches = log.episode, log.episodes, min(8, log.episodes // count)
    else:
        unit, units = np.arange(log.transitions), log.transitions
        stretches = int(np.clip(units // (500 * count), 2, 4))
    pieces = count if layout == "contiguous" else count * stretches
    return (unit * pieces // units % count).astype(np.int8)


def stretch_ends(log: Log, blocks: np.ndarray, held: int) -> np.ndarray:
    """Whether a gap, the log's end or block `held` comes straight after each transition."""
    ends = np.append((blocks[1:] == held) & (blocks[:-1] != held), True)
    ends[np.cumsum(log.lengths) - 1] = True
    return ends
