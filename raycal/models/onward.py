"""Keeping a run without actions from circling.

In a slow stretch of a sensor log, a row's neighbours lie as often just before it as just after it, so plain
draws linger there far longer than the plant did. A draw that repeats one of the run's recent transitions is
therefore replaced by the transition that the log itself took next.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from raycal.kernels import kernel
from raycal.models.compiled import frozen
from raycal.models.model import Model

CLOCK, NEXT = range(2)


class Trail(NamedTuple):
    taken: (
        np.ndarray
    )  # int64 [runs, memory, 2]: a transition and when it was taken, at its number's remainder
    heads: np.ndarray  # int64 [runs, 2]: the run's clock, and the log's own next transition or -1
    ends: np.ndarray

    @classmethod
    def of(cls, model: Model, runs: int, memory: int) -> Trail:
        memory = memory if model.log.actions is None else 0
        return cls(np.full((runs, memory, 2), -1), np.zeros((runs, 2), np.int64), frozen(model.ends))

    def forget(self, runs: np.ndarray) -> None:
        if self.taken.size:
            self.heads[runs, CLOCK] += self.taken.shape[1]
            self.heads[runs, NEXT] = -1


@kernel
def onward(trail: Trail, run: int, copy: int, drawn: int) -> int:
    """The transition that the run takes, given the one that it drew."""
    taken, head, memory = trail.taken[run], trail.heads[run], trail.taken.shape[1]
    transition, when = taken[drawn % memory]
    if transition == drawn and head[CLOCK] - when < memory and head[NEXT] >= 0:
        drawn = head[NEXT]
    taken[drawn % memory] = drawn, head[CLOCK]
    head[CLOCK] += 1
    head[NEXT] = -1 if trail.ends[copy, drawn] else drawn + 1
    return drawn


@kernel
def move_on(trail: Trail, copies: np.ndarray, drawn: np.ndarray) -> None:
    for run in range(len(drawn)):
        drawn[run] = onward(trail, run, copies[run], drawn[run])
