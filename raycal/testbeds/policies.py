"""Behaviour policies, which act while transitions are recorded: uniform random, or a built-in agent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from raycal.agents.kinds import AGENTS
from raycal.batch import Batch, Step, World
from raycal.errors import unknown
from raycal.logs.log import Log
from raycal.streams import Streams
from raycal.tasks.task import Task
from raycal.testbeds.recording import Recorder, Transitions, record_actions

MAX_TILED_COLUMNS, MAX_TILED_ACTIONS = 6, 2
SARSA_PARAMS = {"lr": 0.3, "epsilon": 0.05, "tiles": 3, "action_levels": 3}
OPTIMISTIC_STEPS = 50  # optimistic initial values, or positive rewards would keep Sarsa to its first action


def bounded_space(space: spaces.Space) -> spaces.Discrete | spaces.Box:
    """The action space, with a range of width 2 for each unbounded action."""
    if isinstance(space, spaces.Discrete):
        return space
    assert isinstance(space, spaces.Box)
    low = np.where(space.bounded_below, space.low, np.where(space.bounded_above, space.high - 2, -1))
    high = np.where(space.bounded_above, space.high, low + 2)
    return spaces.Box(low.astype(np.float32), high.astype(np.float32))


def random_actions(space: spaces.Discrete | spaces.Box, steps: int, seeds: Sequence[int]) -> np.ndarray:
    """[steps, runs, ...], uniform over the space."""
    streams = Streams(seeds, "random policy")
    if isinstance(space, spaces.Discrete):
        return (streams.uniform(steps).T * space.n).astype(np.int64, order="C")
    width = len(space.low)
    shares = streams.uniform(steps * width).reshape(len(seeds), steps, width).swapaxes(0, 1)
    return (space.low + (space.high - space.low) * shares).astype(np.float32, order="C")


def behaviour_agent_for(task: Task, log: Log) -> str:
    """Sarsa where it does well: on few columns, with discrete actions or with a sparse reward."""
    sparse = log.rewards is not None and len(np.unique(log.rewards[~log.terminal])) <= 1
    suits = task.form == "discrete" or (sparse and len(log.action_columns) <= MAX_TILED_ACTIONS)
    return "sarsa" if suits and len(log.columns) <= MAX_TILED_COLUMNS else task.default_agent


class BehaviourAgent:
    """Runs of a built-in agent, set to explore and to learn quickly."""

    def __init__(self, task: Task, agent: str, params: dict[str, Any], seeds: Sequence[int]) -> None:
        if agent not in AGENTS:
            raise unknown("built-in agent", agent, AGENTS)
        if agent == "sarsa":
            initial_value = OPTIMISTIC_STEPS * max(0.0, task.lowest_reward)
            params = SARSA_PARAMS | {"initial_value": initial_value} | params
        self.runs = AGENTS[agent].start(task, params, seeds)
        self._levels = self.runs.params[0].get("action_levels")
        self._space, self._streams = task.action_space, Streams(seeds, "dither")

    def advance(self, batch: Batch, steps: int, learn: bool = True) -> None:
        if self._levels and isinstance(self._space, spaces.Box):
            batch = _Dithered(batch, self._space, self._levels, self._streams)
        self.runs.advance(batch, steps, learn)


@dataclass
class _Dithered:
    """Spreads each of an agent's few `levels` over its share of the range, so that a log is continuous."""

    batch: Batch
    space: spaces.Box
    levels: int
    streams: Streams

    @property
    def states(self) -> np.ndarray:
        return self.batch.states

    def step(self, actions: np.ndarray) -> Step:
        low, high = self.space.low, self.space.high
        uniform_action = low + (high - low) * self.streams.uniform(len(low))
        return self.batch.step((actions + (uniform_action - actions) / self.levels).astype(np.float32))


def record_policy(
    world: World, task: Task, agent: str | None, steps: int, seeds: Sequence[int]
) -> Transitions:
    """Record a run for each seed: of `agent` as it learns, or of random actions if that is None."""
    batch = world.batch([0] * len(seeds), seeds)
    if agent is None:
        return record_actions(batch, random_actions(task.action_space, steps, seeds))
    recorder = Recorder(batch, steps)
    BehaviourAgent(task, agent, {}, seeds).advance(recorder, steps)
    return recorder.transitions
