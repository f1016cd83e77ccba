"""Cutting a log into the blocks that its copies leave out (Coblin 4.6)."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from raycal.errors import InputError, unknown
from raycal.kernels import read_only
from raycal.logs.log import Log
from raycal.tasks.task import Task

Layout = Literal["spread", "contiguous"]
MIN_PER_BLOCK = 20
MAX_COPIES = 100
INNER_FOLDS = 5


def cut_blocks(log: Log, count: int, layout: Layout = "spread") -> np.ndarray:
    """Each transition's block, int8.

    A spread block is several stretches, since a learning agent's successes may all lie at the log's end.
    """
    if not 1 <= count <= MAX_COPIES:
        raise InputError(f"A model has from 1 to {MAX_COPIES} copies, not {count}.")
    if log.transitions < MIN_PER_BLOCK * count:
        raise InputError(
            f"The log is too short: it has {log.transitions} transitions, and each copy of the model needs "
            f"{MIN_PER_BLOCK}, so {MIN_PER_BLOCK * count} for {count}. Log more, or lower --bootstraps."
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
    count = min(INNER_FOLDS, log.transitions // MIN_PER_BLOCK)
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
        or not 1 <= copies <= MAX_COPIES
        or set(np.unique(given)) - {-1} not in (set(range(copies)), set() if copies == 1 else None)
        or min((given != copy).sum() for copy in range(copies)) < MIN_PER_BLOCK
    ):
        raise InputError(
            f"Blocks must be {log.transitions} integers, one for each transition: the copy from 0 to "
            f"{copies - 1} that leaves it out, or -1. Each copy needs a block, and {MIN_PER_BLOCK} "
            "transitions outside it."
        )
    return given.astype(np.int8)


@dataclass(eq=False, repr=False)
class SplitLog:
    """A log as each copy of a model sees it: without the block that the copy holds out."""

    log: Log
    task: Task
    blocks: np.ndarray  # int8 [transitions]: the copy that holds it out, or -1 for none
    copies: int
    start_mask: np.ndarray | None = field(default=None, kw_only=True)  # bool [transitions]: chosen starts

    def held_out_folds(self, copies: np.ndarray) -> np.ndarray:
        """The fold that each of these copies holds out: negative for a lone copy that has the whole log."""
        return copies if self._holds_out else np.full_like(copies, -1)

    @cached_property
    def _holds_out(self) -> bool:
        return bool(self.blocks.max() >= 0)

    @property
    def folds(self) -> np.ndarray:
        """Each transition's block, or else one of a few more folds, so that a lone copy can be validated."""
        first = self.copies if self._holds_out else 0
        return np.where(self.blocks < 0, first + inner_folds(self.log), self.blocks)

    def sample(self, count: int, seed: int) -> np.ndarray:
        """Up to `count` transitions that some copy learns from, in random order."""
        known = np.flatnonzero((self.blocks < 0) | (self.copies > 1))
        return np.random.default_rng(seed).choice(known, min(count, len(known)), replace=False)

    def preceding(self, transition: int, steps: int) -> np.ndarray:
        """Up to `steps` transitions that led to this one, oldest first, within its episode and its block."""
        earlier, episode = np.arange(max(0, transition - steps), transition), self.log.episode
        earlier = earlier[episode[earlier] == episode[transition]]
        return earlier[self.blocks[earlier] == self.blocks[transition]]

    @cached_property
    def ends(self) -> np.ndarray:
        """bool [copies, transitions]: an episode's end, a gap or the held-out block comes straight after."""
        held = self.blocks == np.arange(self.copies)[:, None]
        ends = np.pad(held[:, 1:] & ~held[:, :-1], [(0, 0), (0, 1)])
        ends[:, np.cumsum(self.log.lengths) - 1] = True
        return read_only(ends)

    @cached_property
    def valid_starts(self) -> np.ndarray:
        """bool [copies, transitions]: those of a copy's own from which a run can be scored."""
        scorable = [self.task.scorable_starts(self.log, ends) for ends in self.ends]
        return (self.blocks != np.arange(self.copies)[:, None]) & scorable

    @cached_property
    def starts(self) -> list[np.ndarray]:
        """For each copy, the transitions at which its runs start."""
        log = self.log
        first = log.rows == log.bounds[log.episode]
        preferred = [] if self.start_mask is None else [self.start_mask]
        if not log.continuing:
            preferred += [first & log.resets[log.episode], first]
        starts = []
        for copy, valid in enumerate(self.valid_starts):
            own = valid if valid.any() else self.blocks != copy
            mask = next((own & choice for choice in preferred if (own & choice).any()), own)
            starts.append(np.flatnonzero(mask).astype(np.int32))
        return starts

    def scorable(self, copy: int) -> np.ndarray:
        """bool [transitions]: those in the copy's unbroken stretches that begin with a valid start."""
        first = np.append(True, self.ends[copy, :-1] | (self.blocks[:-1] == copy))
        return self.valid_starts[copy, first][np.cumsum(first) - 1]

    @cached_property
    def max_run_steps(self) -> int:
        """How long a run can be in every copy, without meeting a row twice."""
        return min(int(self.scorable(copy).sum()) for copy in range(self.copies))
