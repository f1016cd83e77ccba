"""What happened in a set of runs, step by step: all that scoring needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from raycal.logs.log import Log
from raycal.logs.scaling import Scaling

# How a step ends its episode. An abandoned episode left the data or was reset; its reward holds the forfeit.
ONGOING, TERMINATED, TRUNCATED, ABANDONED = range(4)
SAMPLED_STATES = 256  # of a run, evenly spaced, from which its `state_variance` comes
CURVE_POINTS = 20


@dataclass(frozen=True, eq=False)
class RunHistory:
    rewards: np.ndarray  # float32 [runs, steps], in the log's own units
    ends: np.ndarray  # int8 [runs, steps]: one of the four codes above
    outside: np.ndarray  # bool [runs, steps]
    predictions: np.ndarray  # float32 [runs, steps], each taken before its update; zero for control
    diverged: np.ndarray  # bool [runs]
    state_variance: np.ndarray  # float64 [runs]: of its scaled states, which shows how widely it explored

    @classmethod
    def empty(cls, runs: int, steps: int) -> RunHistory:
        kinds = (np.float32, np.int8, np.bool_, np.float32)
        rewards, ends, outside, predictions = (np.zeros((runs, steps), kind) for kind in kinds)
        return cls(rewards, ends, outside, predictions, np.zeros(runs, bool), np.zeros(runs))

    @classmethod
    def of_log(cls, log: Log) -> RunHistory:
        """The log's episodes, one after another, as a single run."""
        history = cls.empty(1, log.transitions)
        history.rewards[0] = log.rewards
        history.ends[0] = TERMINATED * log.terminal + TRUNCATED * log.truncated
        return history

    @property
    def stride(self) -> int:
        """The steps between two of the states that `set_variance` takes."""
        return self.rewards.shape[1] // SAMPLED_STATES + 1

    def set_variance(self, states: Sequence[np.ndarray], scaling: Scaling) -> None:
        """From every `stride`-th step's states [runs, columns]."""
        if states:
            scaled = scaling.clipped(np.nan_to_num(np.array(states, np.float32)))
            self.state_variance[:] = scaled.var(0).sum(-1)

    @classmethod
    def join(cls, parts: Sequence[RunHistory]) -> RunHistory:
        """The same runs on the same batch, one stretch of steps after another."""
        names = [item.name for item in fields(cls) if item.name not in ("diverged", "state_variance")]
        steps = {name: np.concatenate([getattr(part, name) for part in parts], 1) for name in names}
        diverged = np.logical_or.reduce([part.diverged for part in parts])
        variance = np.mean([part.state_variance for part in parts], axis=0)
        return cls(**steps, diverged=diverged, state_variance=variance)

    @classmethod
    def stack(cls, parts: Sequence[RunHistory]) -> RunHistory:
        """Different runs of the same length."""
        return cls(*(np.concatenate([getattr(part, item.name) for part in parts]) for item in fields(cls)))


def mean_and_curve(values: np.ndarray, weights: np.ndarray, first: int) -> tuple[float, np.ndarray]:
    """A run's weighted mean from step `first` on, and that in each of CURVE_POINTS equal parts of it."""
    part = np.arange(len(values)) * CURVE_POINTS // len(values)
    with np.errstate(invalid="ignore"):
        curve = np.bincount(part, values * weights, CURVE_POINTS) / np.bincount(part, weights, CURVE_POINTS)
    return float(np.average(values[first:], weights=weights[first:])), curve
