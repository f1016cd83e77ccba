"""What a batched agent implements. `Runs` steps it, records it and checkpoints it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from raycal.batch import Step
from raycal.logs.log import Log
from raycal.streams import Streams
from raycal.task import Task

Params = dict[str, Any]
Arrays = dict[str, np.ndarray]


class Learner(ABC):
    """One independent learner per seed. States, actions and rewards are in the log's own units."""

    # [runs, any]: values that it estimated in its last step. They show whether it has diverged.
    values: np.ndarray

    def __init__(self, task: Task, params: Params, seeds: Sequence[int], device: str) -> None:
        """`params` gives what is fixed; `retune` follows at once with the rest."""
        self.task, self.runs = task, len(seeds)
        self.streams = Streams(seeds, "agent")

    def working(self) -> AbstractContextManager[None]:
        """Entered round a stretch of steps or updates."""
        return nullcontext()

    @abstractmethod
    def retune(self, params: Sequence[Params]) -> None:
        """Takes up each run's retunable hyperparameters."""

    @abstractmethod
    def act(self, states: np.ndarray) -> np.ndarray:
        """Actions as `Batch.step` takes them, finite even after divergence; or predictions [runs, 1]."""

    @abstractmethod
    def learn(self, states: np.ndarray, actions: np.ndarray, step: Step) -> None:
        """One update from one transition of every run."""

    @abstractmethod
    def study(self, log: Log, updates: int) -> None:
        """That many updates of a single run from logged transitions."""

    @abstractmethod
    def weights(self) -> Arrays:
        """A copy of the weights, with runs as the first axis."""

    @abstractmethod
    def set_weights(self, weights: Arrays) -> None:
        """Starts every run from one run's weights."""

    @abstractmethod
    def state(self) -> Arrays:
        """Everything that it has learned and stored, but no hyperparameter."""

    @abstractmethod
    def restore(self, state: Arrays) -> None: ...
