"""The step of a model: arrays in, arrays out."""

from abc import ABC, abstractmethod

import numpy as np

from raycal.batch import Step
from raycal.streams import Streams


def fill(buffers: tuple[np.ndarray, ...], arrays: tuple[np.ndarray, ...]) -> None:
    """Copy what a model returned into the arrays that a kernel was compiled for, unless it is those."""
    if arrays is not buffers:
        for buffer, values in zip(buffers, arrays, strict=True):
            buffer[...] = values


class Dynamics(ABC):
    """One kind's predictions for one batch of runs. It may remember each run's earlier steps."""

    buffers: Step | None = None  # a compiled kind may return these arrays at every step, which spares a copy
    noisy = True  # False asks for the mean step, of a kind that can leave its noise out

    @abstractmethod
    def predict(self, states: np.ndarray, actions: np.ndarray, random: Streams) -> Step:
        """The next step of every run, in the log's own units. `truncated` says that the model cannot go on.

        `states` is float32 [runs, columns]. `actions` is int64 [runs], all 0 where the task has none, or
        float32 [runs, action columns].
        """

    def reset(self, runs: np.ndarray, transitions: np.ndarray) -> None:  # noqa: B027
        """These runs now stand at the start of these logged transitions. A memory is filled here."""

    def start_after(self, states: np.ndarray, actions: np.ndarray) -> None:  # noqa: B027
        """Every run now stands at the last of these successive rows, which need not be the log's."""

    def next_starts(self, runs: np.ndarray) -> np.ndarray | None:
        """The transitions at which these runs go on after an episode's end; None for random starts."""
        return None
