"""What happened in a set of runs, step by step: all that scoring needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

# How a step ends its episode. An abandoned episode left the data or was reset; its reward holds the forfeit.
GOES_ON, TERMINATED, TRUNCATED, ABANDONED = range(4)


@dataclass(frozen=True, eq=False)
class Trace:
    rewards: np.ndarray  # float32 [runs, steps], in the log's own units
    ends: np.ndarray  # int8 [runs, steps]: one of the four codes above
    outside: np.ndarray  # bool [runs, steps]
    predictions: np.ndarray  # float32 [runs, steps], each taken before its update; zero for control
    diverged: np.ndarray  # bool [runs]

    @classmethod
    def empty(cls, runs: int, steps: int) -> Trace:
        kinds = (np.float32, np.int8, np.bool_, np.float32)
        rewards, ends, outside, predictions = (np.zeros((runs, steps), kind) for kind in kinds)
        return cls(rewards, ends, outside, predictions, np.zeros(runs, bool))

    @classmethod
    def join(cls, traces: Sequence[Trace]) -> Trace:
        """The same runs on the same batch, one stretch of steps after another."""
        names = [item.name for item in fields(cls) if item.name != "diverged"]
        steps = {name: np.concatenate([getattr(trace, name) for trace in traces], 1) for name in names}
        return cls(**steps, diverged=np.logical_or.reduce([trace.diverged for trace in traces]))

    @classmethod
    def stack(cls, traces: Sequence[Trace]) -> Trace:
        """Different runs of the same length."""
        return cls(*(np.concatenate([getattr(trace, item.name) for trace in traces]) for item in fields(cls)))
