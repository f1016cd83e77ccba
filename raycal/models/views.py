"""A model as Gymnasium knows environments."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from raycal.errors import InputError

if TYPE_CHECKING:
    from raycal.models.model import Model

ONLY_RUN = np.zeros(1, np.int64)


class ModelEnv(gymnasium.Env):
    """One run in one copy. `info["outside"]` says whether the step lay outside the data."""

    def __init__(self, model: Model, copy: int) -> None:
        self.observation_space = model.task.observation_space
        self.action_space = model.task.action_space
        self._model, self._copy = model, copy
        self._choices = 0 if model.log.action_values is None else len(model.log.action_values)
        self._continuous = model.task.form == "continuous"
        self._actions = np.zeros(1, np.int64)
        self._simulator = model.batch([copy], [int(self.np_random.integers(2**63))])
        self._fresh = True  # the simulator restarts by itself when an episode ends

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:
            self._simulator = self._model.batch([self._copy], [seed])
        elif not self._fresh:
            self._simulator.restart(ONLY_RUN)
        self._fresh = False
        return self._simulator.states[0].copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if isinstance(action, int | np.integer) and 0 <= action < self._choices:
            self._actions[0] = action
        elif self._choices or self._continuous:
            self._actions = _checked(self._model, action, 1)
        states, rewards, terminated, truncated, outside = self._simulator.step(self._actions)
        ended, cut = terminated.item(), truncated.item()
        self._fresh = ended or cut
        return states.flatten(), rewards.item(), ended, cut, {"outside": outside.item()}


class ModelVectorEnv(VectorEnv):
    """Runs in lock-step. One whose episode ends starts again in the same step, with `info["final_obs"]`."""

    def __init__(self, model: Model, copies: list[int]) -> None:
        if not copies:
            raise InputError("A vector of environments needs at least one run.")
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.num_envs = len(copies)
        self.single_observation_space = model.task.observation_space
        self.single_action_space = model.task.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._model, self._copies = model, copies
        self.reset()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        first = int(self.np_random.integers(2**62)) if seed is None else seed
        self._simulator = self._model.batch(self._copies, range(first, first + self.num_envs))
        return self._simulator.states.copy(), {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        step = self._simulator.step(_checked(self._model, actions, self.num_envs))
        states, rewards, terminated, truncated, outside = (array.copy() for array in step)
        info: dict[str, Any] = {"outside": outside, "_outside": np.ones(self.num_envs, bool)}
        ended = terminated | truncated
        if ended.any():
            info |= {"final_obs": states, "_final_obs": ended, "final_info": dict(info), "_final_info": ended}
        return self._simulator.states.copy(), rewards, terminated, truncated, info


def _checked(model: Model, actions: Any, runs: int) -> np.ndarray:
    """A user's actions in the form that a simulator takes on trust."""
    values, array = model.log.action_values, np.asarray(actions)
    shape = (runs, *(model.task.action_space.shape or ()))
    if array.dtype.kind in "biuf" and array.size == prod(shape):
        if values is not None:
            if ((array >= 0) & (array < len(values)) & (array == np.floor(array))).all():
                return array.astype(np.int64).reshape(shape)
        elif np.isfinite(array := array.astype(np.float32)).all() or model.log.actions is None:
            return array.reshape(shape)
    each = f" for each of {runs} runs" if runs > 1 else ""
    raise ValueError(f"The action {actions!r} is not in {model.task.action_space}{each}.")
