"""Several kinds of model as one world, so that one kind's bias cannot decide unseen."""

from collections.abc import Sequence
from dataclasses import dataclass

import gymnasium
import numpy as np

from raycal.batch import Batch, Step
from raycal.kernels import kernel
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
            parts.append((runs, self.models[kind].batch(own[runs].tolist(), np.take(seeds, runs).tolist())))
        return parts[0][1] if len(parts) == 1 else _JoinedBatch(parts)

    def env(self, copy: int = 0) -> gymnasium.Env:
        kind, own = divmod(copy, self.models[0].copies)
        return self.models[kind].env(own)


class _JoinedBatch:
    def __init__(self, parts: Sequence[tuple[np.ndarray, Batch]]) -> None:
        self._parts = parts
        self._step = Step.empty(sum(len(runs) for runs, _ in parts), parts[0][1].states.shape[1])
        self.states = np.empty_like(self._step.next_states)
        self._fields = (self.states, *self._step)
        for runs, batch in parts:
            self.states[runs] = batch.states

    def step(self, actions: np.ndarray) -> Step:
        for runs, batch in self._parts:
            step = batch.step(actions.take(runs, 0))
            _scatter(runs, (batch.states, *step), self._fields)
        return self._step


@kernel
def _scatter(runs: np.ndarray, part: tuple[np.ndarray, ...], whole: tuple[np.ndarray, ...]) -> None:
    """Six fancy-indexed copies would take as long as a Sarsa step."""
    for i, run in enumerate(runs):
        for column in range(part[0].shape[1]):
            whole[0][run, column], whole[1][run, column] = part[0][i, column], part[1][i, column]
        whole[2][run], whole[3][run] = part[2][i], part[3][i]
        whole[4][run], whole[5][run] = part[4][i], part[5][i]
