"""One random stream per run, so that a run's random numbers do not depend on the runs beside it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Self
from zlib import crc32

import numpy as np

from raycal.kernels import kernel


class Streams:
    """SplitMix64 generators. Compiled code draws from `state` with `draw` and `draw_normal`."""

    def __init__(self, seeds: Sequence[int], purpose: str) -> None:
        """`purpose` keeps apart the streams that one run uses for different things."""
        sequences = [np.random.SeedSequence([int(seed), crc32(purpose.encode())]) for seed in seeds]
        self.state = np.concatenate([sequence.generate_state(1, np.uint64) for sequence in sequences])

    @contextmanager
    def of_runs(self, runs: np.ndarray) -> Iterator[Self]:
        """The streams of these runs alone, for the length of the block."""
        part = copy(self)
        part.state = self.state[runs]
        yield part
        self.state[runs] = part.state

    def uniform(self, count: int) -> np.ndarray:
        """float64 [runs, count] in [0, 1)."""
        return _uniform(self.state, count)

    def normal(self, count: int) -> np.ndarray:
        """float32 [runs, count], standard normal."""
        return _normal(self.state, count)


@kernel(inline="always")
def draw(state: np.ndarray, run: int) -> float:
    """The run's next number in [0, 1)."""
    state[run] += np.uint64(0x9E3779B97F4A7C15)
    bits = state[run]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@kernel
def draw_normal(state: np.ndarray, run: int) -> float:
    """The run's next standard normal number, by Marsaglia's polar method."""
    while True:
        x, y = 2.0 * draw(state, run) - 1.0, 2.0 * draw(state, run) - 1.0
        radius = x * x + y * y
        if 0.0 < radius < 1.0:
            return x * np.sqrt(-2.0 * np.log(radius) / radius)


@kernel
def _uniform(state: np.ndarray, count: int) -> np.ndarray:
    numbers = np.empty((len(state), count))
    for run in range(len(state)):
        for i in range(count):
            numbers[run, i] = draw(state, run)
    return numbers


@kernel
def _normal(state: np.ndarray, count: int) -> np.ndarray:
    numbers = np.empty((len(state), count), np.float32)
    for run in range(len(state)):
        for i in range(count):
            numbers[run, i] = draw_normal(state, run)
    return numbers
