"""What a batched agent implements. `Runs` steps it, records it and checkpoints it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from raycal.batch import Step
from raycal.errors import InputError
from raycal.logs.log import Log
from raycal.streams import Streams
from raycal.tasks.task import Task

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

    def running(self) -> AbstractContextManager[None]:
        """A context for a stretch of steps or updates, such as a limit on threads."""
        return nullcontext()

    @abstractmethod
    def retune(self, params: Sequence[Params]) -> None:
        """Takes up each run's retunable hyperparameters."""

    @abstractmethod
    def act(self, states: np.ndarray) -> np.ndarray:
        """Actions as `Batch.step` takes them, finite even after divergence; or predictions [runs, 1]."""

    @abstractmethod
    def learn(self, states: np.ndarray, actions: np.ndarray, step: Step) -> None:
        """Learn from one transition of every run."""

    def learn_offline(self, log: Log, updates: int) -> None:
        """That many updates of a single run from logged transitions, to pre-train it."""
        raise InputError("This agent learns on-policy, so it cannot be pre-trained on a log.")

    @abstractmethod
    def weights(self) -> Arrays:
        """A copy of the weights, with runs as the first axis."""

    @abstractmethod
    def set_weights(self, weights: Arrays) -> None:
        """Starts every run from one run's weights."""

    @abstractmethod
    def state_dict(self) -> Arrays:
        """Everything that it has learned and stored, but no hyperparameter."""

    @abstractmethod
    def load_state_dict(self, state: Arrays) -> None:
        """Go on from what `state_dict` gave."""
