"""Who acts while transitions are recorded: chance, or a built-in agent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from raycal.agents.kinds import AGENTS, default_agent
from raycal.batch import World
from raycal.errors import unknown
from raycal.streams import Streams
from raycal.task import Task
from raycal.testbeds.recording import Recorder, Transitions, record_actions

if TYPE_CHECKING:
    from raycal.agents.runs import Runs

MOST_TILED_COLUMNS = 6


def bounded(space: spaces.Space) -> spaces.Discrete | spaces.Box:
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


def start_agent(task: Task, agent: str | None, params: dict[str, Any], seeds: Sequence[int]) -> Runs:
    """Runs of the named agent, or of the cheapest that suits the task."""
    tiled = task.form == "discrete" and len(task.low) <= MOST_TILED_COLUMNS
    agent = agent or ("sarsa" if tiled else default_agent(task))
    if agent not in AGENTS:
        raise unknown("built-in agent", agent, AGENTS)
    return AGENTS[agent].start(task, params, seeds)


def act(
    world: World, task: Task, policy: str, steps: int, seeds: Sequence[int], agent: str | None = None
) -> Transitions:
    """A run for each seed, of a "random" or a "learning" policy."""
    batch = world.batch([0] * len(seeds), seeds)
    if policy == "random":
        return record_actions(batch, random_actions(task.action_space, steps, seeds))
    recorder = Recorder(batch, steps)
    start_agent(task, agent, {}, seeds).advance(recorder, steps)
    return recorder.transitions
