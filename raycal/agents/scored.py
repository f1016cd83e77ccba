"""Scoring an agent from outside, through the Gymnasium environment that it is handed."""

from __future__ import annotations

import random
import re
import sys
from collections.abc import Callable
from math import hypot, prod
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from raycal.agents.trace import ABANDONED, TERMINATED, TRUNCATED, Trace
from raycal.errors import StudyError
from raycal.task import Task

LARGEST_ACTION = float(np.finfo(np.float32).max)
# How torch, numpy and Python refuse a NaN that comes out of a diverged network.
NAN_ERROR = re.compile(
    r"found invalid values.*\b(nan|inf)\b|probability tensor contains|probabilities contain nan"
    r"|cannot convert float (nan|infinity)",
    re.IGNORECASE | re.DOTALL,
)


class Stop(BaseException):
    """Ends a run from inside `step`. It is no Exception, so that the agent's own handlers let it pass."""


class Diverged(Stop):
    pass


class ScoredEnv(gymnasium.Env):
    """Records a run of `steps` steps. The seed is raycal's, and no use of `reset` pays."""

    def __init__(self, env: gymnasium.Env, task: Task, seed: int, steps: int) -> None:
        # The log's, also online: an agent that scales by its spaces must be the same agent in both.
        self.observation_space, self.action_space = task.observation_space, task.action_space
        self.action_space.seed(seed)
        self.spec = EnvSpec("raycal/Run-v0", max_episode_steps=task.time_limit)
        self.diverged = False
        self._env, self._task, self._steps = env, task, steps
        self._seed: int | None = seed
        self._discrete, self._predicts = task.form == "discrete", task.form == "prediction"
        self._trace = Trace.empty(1, steps)
        self._rewards, self._ends = self._trace.rewards[0], self._trace.ends[0]
        self._seen: list[np.ndarray] = []
        self._stride = self._trace.stride
        self._state: Any = None  # None between episodes
        self.taken = self._episode_start = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=self._seed)
        if self._state is not None:
            # Else an agent could shop for a good start, or skip a stretch that is hard to predict.
            if self._predicts or self.taken in (self._episode_start, self._steps):
                return self._state.copy(), {}
            self._charge_reset()
        state, info = self._env.reset(seed=self._seed)
        self._state, self._seed, self._episode_start = state.copy(), None, self.taken
        return state, info

    def _charge_reset(self) -> None:
        task, last = self._task, self.taken - 1
        if task.time_limit is None:
            self.taken = min(self._steps, self.taken + task.outage_steps)
            self._rewards[last + 1 : self.taken] = task.lowest_reward
            self._ends[self.taken - 1] = TRUNCATED
        else:
            self._rewards[last] += task.forfeit_reward * max(
                0, task.time_limit - self.taken + self._episode_start
            )
            self._ends[last] = ABANDONED

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        t = self.taken
        if t == self._steps or self.diverged:
            raise Stop
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call env.reset() first, and after terminated or truncated.")
        if not (self._discrete and isinstance(action, int | np.integer)):
            action = self._plain(action)
            if self._predicts:
                self._trace.predictions[0, t] = action[0]
        result = state, reward, terminated, truncated, info = self._env.step(action)
        self._rewards[t], self.taken = reward, t + 1
        if not t % self._stride:
            self._seen.append(state.copy())
        outside = info.get("outside")
        if outside:
            self._trace.outside[0, t] = True
        if terminated or truncated:
            self._state = None
            self._ends[t] = TRUNCATED if not terminated else ABANDONED if outside else TERMINATED
        else:
            self._state = state
        return result

    def _plain(self, action: Any) -> Any:
        """The action in its space's own form, so that a model and a true environment take the same ones."""
        array, shape = np.asarray(action), self.action_space.shape or ()
        numbers = array.ravel().tolist()
        if array.dtype.kind in "biuf" and len(numbers) == prod(shape):
            if not hypot(*numbers) < LARGEST_ACTION:  # also true of NaN
                self.diverged = True
                raise Diverged
            if not self._discrete:
                return array.astype(self.action_space.dtype, copy=False).reshape(shape)
            if numbers[0] == int(numbers[0]):
                return int(numbers[0])
        raise ValueError(f"The action {action!r} is not in {self.action_space}.")

    def trace(self) -> Trace:
        self._trace.diverged[0] = self.diverged
        self._trace.saw(self._seen, self._task.scaling)
        return self._trace


def scored_run(
    name: str, train: Callable[[ScoredEnv, int], Any], env: gymnasium.Env, task: Task, seed: int, steps: int
) -> Trace:
    """Calls `train(env, seed)`. An exception other than divergence propagates."""
    scored, seed = ScoredEnv(env, task, int(seed), steps), int(seed) % 2**32
    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)
    try:
        train(scored, seed)
    except Stop as stop:
        scored.diverged |= isinstance(stop, Diverged)
    except SystemExit as leaving:  # it would take the worker with it
        if leaving.code:
            raise StudyError(f"{name} called sys.exit({leaving.code!r}).") from leaving
    except (ValueError, RuntimeError, ArithmeticError) as error:
        if not (isinstance(error, OverflowError | FloatingPointError) or NAN_ERROR.search(str(error))):
            raise
        scored.diverged = True
    finally:
        env.close()
    if scored.taken < steps and not scored.diverged:
        fix = (
            "It must call env.step that many times, with env.reset() whenever an episode ends. "
            "Running on is fine: raycal stops it."
            if scored.taken
            else "It must step the env that it is given, and not a copy or one of its own."
        )
        raise StudyError(f"{name} returned after {scored.taken:,} of {steps:,} steps. {fix}")
    return scored.trace()
