"""Keeping a run without actions from circling.

In a slow stretch of a sensor log, a row's neighbours lie as often just before it as just after it, so plain
draws linger there far longer than the plant did. A draw that repeats one of the run's recent transitions is
therefore replaced by the transition that the log itself took next.
"""

from typing import NamedTuple, Self

import numpy as np

from raycal.kernels import kernel
from raycal.models.blocks import SplitLog

CLOCK, NEXT = range(2)


class RecentVisits(NamedTuple):
    taken: np.ndarray  # int64 [runs, memory, 2]: a hash table of transitions, and when each was taken
    heads: np.ndarray  # int64 [runs, 2]: the run's clock, and the log's own next transition or -1
    ends: np.ndarray  # bool [copies, transitions]: where the log stops

    @classmethod
    def empty(cls, split: SplitLog, runs: int, memory: int) -> Self:
        memory = memory if split.log.actions is None else 0
        return cls(np.full((runs, memory, 2), -1), np.zeros((runs, 2), np.int64), split.ends)

    def forget(self, runs: np.ndarray) -> None:
        if self.taken.size:
            self.heads[runs, CLOCK] += self.taken.shape[1]
            self.heads[runs, NEXT] = -1


@kernel
def skip_revisit(recent: RecentVisits, run: int, copy: int, drawn: int) -> int:
    """The transition that the run takes, given the one that it drew."""
    taken, head, memory = recent.taken[run], recent.heads[run], recent.taken.shape[1]
    transition, when = taken[drawn % memory]
    if transition == drawn and head[CLOCK] - when < memory and head[NEXT] >= 0:
        drawn = head[NEXT]
    taken[drawn % memory] = drawn, head[CLOCK]
    head[CLOCK] += 1
    head[NEXT] = -1 if recent.ends[copy, drawn] else drawn + 1
    return drawn


@kernel
def skip_revisits(recent: RecentVisits, copies: np.ndarray, drawn: np.ndarray) -> None:
    for run in range(len(drawn)):
        drawn[run] = skip_revisit(recent, run, copies[run], drawn[run])
