"""Several kinds of model as one world, so that one kind's bias cannot decide unseen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import gymnasium
import numpy as np

from raycal.batch import Batch, Step
from raycal.models.model import Model


@dataclass(frozen=True)
class Pool:
    """With B copies of each model, the pool's copy c is copy c % B of model c // B."""

    models: Sequence[Model]

    def batch(self, copies: Sequence[int], seeds: Sequence[int]) -> Batch:
        kinds, own = np.divmod(copies, self.models[0].copies)
        parts = []
        for kind in np.unique(kinds):
            runs = np.flatnonzero(kinds == kind)
            parts.append((runs, self.models[kind].batch(own[runs].tolist(), [seeds[run] for run in runs])))
        return parts[0][1] if len(parts) == 1 else _Joined(parts)

    def env(self, copy: int = 0) -> gymnasium.Env:
        kind, own = divmod(copy, self.models[0].copies)
        return self.models[kind].env(own)


class _Joined:
    def __init__(self, parts: Sequence[tuple[np.ndarray, Batch]]) -> None:
        self._parts = parts
        self._step = Step.empty(sum(len(runs) for runs, _ in parts), parts[0][1].states.shape[1])
        self.states = np.empty_like(self._step.next_states)
        for runs, batch in parts:
            self.states[runs] = batch.states

    def step(self, actions: np.ndarray) -> Step:
        for runs, batch in self._parts:
            for whole, part in zip(self._step, batch.step(actions[runs]), strict=True):
                whole[runs] = part
            self.states[runs] = batch.states
        return self._step
