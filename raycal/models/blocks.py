"""Cutting a log into the blocks that its copies leave out (Coblin 4.6)."""

from typing import Literal, get_args

import numpy as np

from raycal.errors import InputError, unknown
from raycal.logs.log import Log

Layout = Literal["spread", "contiguous"]
LEAST_PER_BLOCK = 20
MOST_COPIES = 100
INNER_FOLDS = 5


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


def inner_folds(log: Log) -> np.ndarray:
    """Like blocks, and at least two however short the log is."""
    count = min(INNER_FOLDS, log.transitions // LEAST_PER_BLOCK)
    return cut_blocks(log, count) if count > 1 else (np.arange(log.transitions) % 2).astype(np.int8)


def assign_blocks(log: Log, copies: int, blocks: Layout | np.ndarray) -> np.ndarray:
    """The copy that leaves out each transition, or -1: from a layout's name, or the caller's own choice."""
    if isinstance(blocks, str):
        if blocks not in get_args(Layout):
            raise unknown("block layout", blocks, get_args(Layout))
        cut = cut_blocks(log, copies, blocks)
        return cut if copies > 1 else np.full_like(cut, -1)
    given = np.asarray(blocks)
    if (
        given.shape != (log.transitions,)
        or given.dtype.kind not in "iu"
        or not 1 <= copies <= MOST_COPIES
        or set(np.unique(given)) - {-1} not in (set(range(copies)), set() if copies == 1 else None)
        or min((given != copy).sum() for copy in range(copies)) < LEAST_PER_BLOCK
    ):
        raise InputError(
            f"Blocks must be {log.transitions} integers, one for each transition: the copy from 0 to "
            f"{copies - 1} that leaves it out, or -1. Each copy needs a block, and {LEAST_PER_BLOCK} "
            "transitions outside it."
        )
    return given.astype(np.int8)


def stretch_ends(log: Log, blocks: np.ndarray, held: int) -> np.ndarray:
    """Whether a gap, the log's end or block `held` comes straight after each transition."""
    ends = np.append((blocks[1:] == held) & (blocks[:-1] != held), True)
    ends[np.cumsum(log.lengths) - 1] = True
    return ends


def steps_left(ends: np.ndarray) -> np.ndarray:
    """For each transition: how many there are from it to the end of its stretch, itself included."""
    last = np.flatnonzero(ends)
    return np.repeat(last + 1, np.diff(last, prepend=-1)) - np.arange(len(ends))
