"""What happened in a set of runs, step by step: all that scoring needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from raycal.logs.scaling import Scaling

# How a step ends its episode. An abandoned episode left the data or was reset; its reward holds the forfeit.
GOES_ON, TERMINATED, TRUNCATED, ABANDONED = range(4)
SIGHTINGS = 256  # states of a run, evenly spaced, that give its spread


@dataclass(frozen=True, eq=False)
class Trace:
    rewards: np.ndarray  # float32 [runs, steps], in the log's own units
    ends: np.ndarray  # int8 [runs, steps]: one of the four codes above
    outside: np.ndarray  # bool [runs, steps]
    predictions: np.ndarray  # float32 [runs, steps], each taken before its update; zero for control
    diverged: np.ndarray  # bool [runs]
    spread: np.ndarray  # float64 [runs]: how widely it roamed, as the variance of its scaled states

    @classmethod
    def empty(cls, runs: int, steps: int) -> Trace:
        kinds = (np.float32, np.int8, np.bool_, np.float32)
        rewards, ends, outside, predictions = (np.zeros((runs, steps), kind) for kind in kinds)
        return cls(rewards, ends, outside, predictions, np.zeros(runs, bool), np.zeros(runs))

    @property
    def stride(self) -> int:
        """The steps from one of the states that give `spread` to the next."""
        return self.rewards.shape[1] // SIGHTINGS + 1

    def saw(self, states: Sequence[np.ndarray], scaling: Scaling) -> None:
        """Set `spread` from every `stride`-th step's states [runs, columns]."""
        if states:
            self.spread[:] = scaling.clipped(np.nan_to_num(np.array(states, np.float32))).var(0).sum(-1)

    @classmethod
    def join(cls, traces: Sequence[Trace]) -> Trace:
        """The same runs on the same batch, one stretch of steps after another."""
        names = [item.name for item in fields(cls) if item.name not in ("diverged", "spread")]
        steps = {name: np.concatenate([getattr(trace, name) for trace in traces], 1) for name in names}
        diverged = np.logical_or.reduce([trace.diverged for trace in traces])
        return cls(**steps, diverged=diverged, spread=np.mean([trace.spread for trace in traces], axis=0))

    @classmethod
    def stack(cls, traces: Sequence[Trace]) -> Trace:
        """Different runs of the same length."""
        return cls(*(np.concatenate([getattr(trace, item.name) for trace in traces]) for item in fields(cls)))
