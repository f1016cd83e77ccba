"""Recording an external agent's run, through the Gymnasium environment that it is handed."""

import random
import re
import sys
from collections.abc import Callable
from math import hypot, prod
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded

from raycal.errors import StudyError
from raycal.tasks.history import ABANDONED, TERMINATED, TRUNCATED, RunHistory
from raycal.tasks.price import Price
from raycal.tasks.task import Task

MAX_ACTION = float(np.finfo(np.float32).max)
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


class RecordingEnv(Env):
    """Records a run of `steps` steps. The seed is raycal's, and no use of `reset` pays."""

    def __init__(self, env: Env, task: Task, seed: int, steps: int) -> None:
        # The log's, also online: an agent that scales by its spaces must be the same agent in both.
        self.observation_space, self.action_space = task.observation_space, task.action_space
        self.action_space.seed(seed)
        self.spec = EnvSpec("raycal/Run-v0", max_episode_steps=task.time_limit)
        self.diverged = False
        self._env, self._task, self._steps = env, task, steps
        self._seed: int | None = seed
        self._discrete, self._predicts = task.form == "discrete", task.predicts
        self._history = RunHistory.empty(1, steps)
        self._rewards, self._ends = self._history.rewards[0], self._history.ends[0]
        self._sampled_states: list[np.ndarray] = []
        self._stride = self._history.stride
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
        """A reset in mid-episode costs what leaving the data does."""
        task, last = self._task, self.taken - 1
        if task.time_limit is None:
            self.taken = min(self._steps, self.taken + task.outage_steps)
            self._rewards[last + 1 : self.taken] = task.forfeit_reward
            self._ends[self.taken - 1] = TRUNCATED
        else:
            price = task.price or Price.per_step(task.forfeit_reward)
            self._rewards[last] += price.forfeit(task.time_limit - (self.taken - self._episode_start))
            self._ends[last] = ABANDONED

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        t = self.taken
        if t == self._steps or self.diverged:
            raise Stop
        if self._state is None:
            raise ResetNeeded("Call env.reset() first, and after terminated or truncated.")
        if not (self._discrete and isinstance(action, int | np.integer)):
            action = self._as_in_space(action)
            if self._predicts:
                self._history.predictions[0, t] = action[0]
        result = state, reward, terminated, truncated, info = self._env.step(action)
        self._rewards[t], self.taken = reward, t + 1
        if not t % self._stride:
            self._sampled_states.append(state.copy())
        outside = info.get("outside")
        if outside:
            self._history.outside[0, t] = True
        if terminated or truncated:
            self._state = None
            self._ends[t] = TRUNCATED if not terminated else ABANDONED if outside else TERMINATED
        else:
            self._state = state
        return result

    def _as_in_space(self, action: Any) -> Any:
        """The action in its space's own form, so that a model and a true environment take the same ones."""
        array, shape = np.asarray(action), self.action_space.shape or ()
        numbers = array.ravel().tolist()
        if array.dtype.kind in "biuf" and len(numbers) == prod(shape):
            if not hypot(*numbers) < MAX_ACTION:  # also true of NaN
                self.diverged = True
                raise Diverged
            if not self._discrete:
                return array.astype(self.action_space.dtype, copy=False).reshape(shape)
            if numbers[0] == int(numbers[0]):
                return int(numbers[0])
        raise ValueError(f"The action {action!r} is not in {self.action_space}.")

    def history(self) -> RunHistory:
        self._history.diverged[0] = self.diverged
        self._history.set_variance(self._sampled_states, self._task.scaling)
        return self._history


Trainer = Callable[[RecordingEnv, int], Any]  # makes one run, from the environment and the seed


def record_run(name: str, train: Trainer, env: Env, task: Task, seed: int, steps: int) -> RunHistory:
    """Calls `train(env, seed)`. An exception other than divergence propagates."""
    recorded, seed = RecordingEnv(env, task, int(seed), steps), int(seed) % 2**32
    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)
    try:
        train(recorded, seed)
    except Stop as stop:
        recorded.diverged |= isinstance(stop, Diverged)
    except SystemExit as system_exit:  # it would take the worker with it
        if system_exit.code:
            raise StudyError(f"{name} called sys.exit({system_exit.code!r}).") from system_exit
    except (ValueError, RuntimeError, ArithmeticError) as error:
        if not (isinstance(error, OverflowError | FloatingPointError) or NAN_ERROR.search(str(error))):
            raise
        recorded.diverged = True
    finally:
        env.close()
    if recorded.taken < steps and not recorded.diverged:
        fix = (
            "It must call env.step that many times, with env.reset() whenever an episode ends. "
            "Running on is fine: raycal stops it."
            if recorded.taken
            else "It must step the env that it is given, and not a copy or one of its own."
        )
        raise StudyError(f"{name} returned after {recorded.taken:,} of {steps:,} steps. {fix}")
    return recorded.history()
