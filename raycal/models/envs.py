"""A model as Gymnasium knows environments."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from raycal.errors import InputError
from raycal.models.simulator import Simulator
from raycal.tasks.task import Task

MakeBatch = Callable[[Sequence[int], Sequence[int]], Simulator]  # from copies and seeds
ONLY_RUN = np.zeros(1, np.int64)
INTEGER = int | np.integer  # made once, since making it shows in a step's time


class ModelEnv(gymnasium.Env):
    """One run in one copy. `info["outside"]` says whether the step was out of distribution."""

    def __init__(self, task: Task, make_batch: MakeBatch, copy: int) -> None:
        self.observation_space = task.observation_space
        self.action_space = task.action_space
        self._task, self._make_batch, self._copy = task, make_batch, copy
        self._choices = int(getattr(task.action_space, "n", 0))
        self._actions = np.zeros(1, np.int64)
        self._simulator = make_batch([copy], [int(self.np_random.integers(2**63))])
        self._just_restarted = True  # the simulator restarts by itself when an episode ends

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:
            self._simulator = self._make_batch([self._copy], [seed])
        elif not self._just_restarted:
            self._simulator.restart(ONLY_RUN)
        self._just_restarted = False
        return self._simulator.states[0].copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if isinstance(action, INTEGER) and 0 <= action < self._choices:
            self._actions[0] = action
        elif not self._task.predicts:
            self._actions = _checked(self._task, action, 1)
        states, rewards, terminated, truncated, outside = self._simulator.step(self._actions)
        ended, cut = terminated.item(), truncated.item()
        self._just_restarted = ended or cut
        return states.flatten(), rewards.item(), ended, cut, {"outside": outside.item()}


class ModelVectorEnv(VectorEnv):
    """Runs in lock-step. One whose episode ends starts again in the same step, with `info["final_obs"]`."""

    def __init__(self, task: Task, make_batch: MakeBatch, copies: list[int]) -> None:
        if not copies:
            raise InputError("A vector of environments needs at least one run.")
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.num_envs = len(copies)
        self.single_observation_space = task.observation_space
        self.single_action_space = task.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._task, self._make_batch, self._copies = task, make_batch, copies
        self.reset()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        first = int(self.np_random.integers(2**62)) if seed is None else seed
        self._simulator = self._make_batch(self._copies, range(first, first + self.num_envs))
        return self._simulator.states.copy(), {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        step = self._simulator.step(_checked(self._task, actions, self.num_envs))
        states, rewards, terminated, truncated, outside = (array.copy() for array in step)
        info: dict[str, Any] = {"outside": outside, "_outside": np.ones(self.num_envs, bool)}
        ended = terminated | truncated
        if ended.any():
            info |= {"final_obs": states, "_final_obs": ended, "final_info": dict(info), "_final_info": ended}
        return self._simulator.states.copy(), rewards, terminated, truncated, info


def _checked(task: Task, actions: Any, runs: int) -> np.ndarray:
    """A user's actions in the form that a simulator takes on trust."""
    choices, array = getattr(task.action_space, "n", 0), np.asarray(actions)
    shape = (runs, *(task.action_space.shape or ()))
    if array.dtype.kind in "biuf" and array.size == prod(shape):
        if choices:
            if ((array >= 0) & (array < choices) & (array == np.floor(array))).all():
                return array.astype(np.int64).reshape(shape)
        elif np.isfinite(array := array.astype(np.float32)).all() or task.predicts:
            return array.reshape(shape)
    each = f" for each of {runs} runs" if runs > 1 else ""
    raise ValueError(f"The action {actions!r} is not in {task.action_space}{each}.")
