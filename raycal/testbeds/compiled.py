"""Dynamics written once as numba kernels, and stepped as a batch or as a Gymnasium environment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from raycal.batch import Step
from raycal.kernels import kernel
from raycal.logs.log import Log
from raycal.streams import Streams, draw, draw_normal


@dataclass(frozen=True, eq=False)
class EnvDynamics:
    """An environment's equations. Its kernels work on the hidden state, float64 [runs, variables]."""

    advance: Callable[..., None]  # (hidden, controls, noise, streams, rewards, terminated), in place
    observe: Callable[[np.ndarray, np.ndarray], None]  # (hidden, observations), in place
    start: Sequence[tuple[float, float]]  # each hidden variable starts uniformly in its range
    columns: dict[str, tuple[float, float]]  # each observation's name and range
    choices: Sequence[Sequence[float]] | None = None  # the controls that each discrete action stands for
    controls: Sequence[tuple[float, float]] | None = None  # or the range of each continuous action
    noise: Sequence[float] = ()  # the standard deviations of the process noise
    make_log: Callable[[int, int], Log] | None = None  # (steps, seed) -> its log, if it takes no actions
    invalid_rule: Callable[..., dict[str, np.ndarray]] | None = None  # marks impossible transitions

    def observation_space(self) -> spaces.Box:
        return _box(list(self.columns.values()))

    def action_space(self) -> spaces.Discrete | spaces.Box:
        return spaces.Discrete(len(self.choices or ())) if self.controls is None else _box(self.controls)


def _box(ranges: Sequence[tuple[float, float]]) -> spaces.Box:
    return spaces.Box(*np.array(ranges, np.float32).T)


class CompiledBatch:
    """A `Batch` whose runs all step in one kernel call."""

    def __init__(self, dynamics: EnvDynamics, seeds: Sequence[int], time_limit: int | None) -> None:
        runs = len(seeds)
        self.dynamics = dynamics
        self.hidden = np.empty((runs, len(dynamics.start)))
        self.states = np.empty((runs, len(dynamics.columns)), np.float32)
        self._start = np.array(dynamics.start, float)
        self._choices = None if dynamics.choices is None else np.array(dynamics.choices, float)
        self._noise = np.array(dynamics.noise, float)
        self._streams = Streams(seeds, "testbed").state
        self._limit = time_limit or -1
        self._elapsed = np.zeros(runs, np.int64)
        self._step = Step.empty(runs, len(dynamics.columns))
        self._restart(np.ones(runs, bool))

    def advance(self, actions: np.ndarray) -> Step:
        """A step of the dynamics alone, with no time limit and no restart."""
        step = self._step
        controls = np.array(actions, float) if self._choices is None else self._choices.take(actions, axis=0)
        self.dynamics.advance(
            self.hidden, controls, self._noise, self._streams, step.rewards, step.terminated
        )
        self.dynamics.observe(self.hidden, step.next_states)
        return step

    def step(self, actions: np.ndarray) -> Step:
        step = self.advance(actions)
        if _count_step(self._elapsed, self._limit, step.terminated, step.truncated):
            self._restart(step.terminated | step.truncated)
        else:
            self.states[:] = step.next_states
        return step

    def _restart(self, ended: np.ndarray) -> None:
        _draw_starts(self.hidden, self._start, self._streams, ended)
        self.dynamics.observe(self.hidden, self.states)


class CompiledEnv(gymnasium.Env):
    """One run of the `EnvDynamics` named as `module:NAME`."""

    def __init__(self, dynamics: str) -> None:
        self.dynamics: EnvDynamics = resolve_name(dynamics)
        self.observation_space = self.dynamics.observation_space()
        self.action_space = self.dynamics.action_space()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.run = CompiledBatch(self.dynamics, [int(self.np_random.integers(2**63))], None)
        return self.run.states[0].copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if self.dynamics.choices is not None and not 0 <= action < len(self.dynamics.choices):
            raise ValueError(f"The action {action!r} is not in {self.action_space}.")
        step = self.run.advance(np.reshape(action, (1, *(self.action_space.shape or ()))))
        return step.next_states[0].copy(), float(step.rewards[0]), bool(step.terminated[0]), False, {}


@kernel
def _count_step(elapsed: np.ndarray, limit: int, terminated: np.ndarray, truncated: np.ndarray) -> bool:
    ended = False
    for run in range(len(elapsed)):
        elapsed[run] += 1
        truncated[run] = elapsed[run] == limit and not terminated[run]
        if terminated[run] or truncated[run]:
            elapsed[run], ended = 0, True
    return ended


@kernel
def _draw_starts(hidden: np.ndarray, ranges: np.ndarray, streams: np.ndarray, ended: np.ndarray) -> None:
    for run in range(len(hidden)):
        if ended[run]:
            for i in range(len(ranges)):
                hidden[run, i] = ranges[i, 0] + (ranges[i, 1] - ranges[i, 0]) * draw(streams, run)


@kernel
def add_noise(hidden: np.ndarray, noise: np.ndarray, streams: np.ndarray, run: int) -> None:
    """Add Gaussian noise to the run's variables."""
    for i in range(len(noise)):
        hidden[run, i] += noise[i] * draw_normal(streams, run)


@kernel
def observe_all(hidden: np.ndarray, observations: np.ndarray) -> None:
    for run in range(len(hidden)):
        for i in range(hidden.shape[1]):
            observations[run, i] = hidden[run, i]


@kernel
def clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
