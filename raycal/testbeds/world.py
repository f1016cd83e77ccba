"""A true environment as a `World`: any Gymnasium environment, adapted to a log's columns and actions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import FlattenObservation, TimeLimit, TransformAction, TransformObservation

from raycal import plugins
from raycal.batch import Batch, Step
from raycal.errors import InputError, unknown
from raycal.logs.log import Log, RewardFunction
from raycal.testbeds import TESTBEDS
from raycal.testbeds.classic import COMPILED_ENVS
from raycal.testbeds.compiled import CompiledBatch, EnvDynamics
from raycal.testbeds.matching import logged_columns, match_actions, match_columns

EnvSource = str | Callable[[], gymnasium.Env]
Convert = Callable[[np.ndarray], np.ndarray]


class GymWorld:
    """`spec` is a Gymnasium id, `file.py:make_env`, `module:make_env`, or a function that makes the env.

    With a `log`, runs see its columns, take its actions and get its reward expression. Copies are all alike.
    """

    def __init__(self, spec: EnvSource, log: Log | None = None) -> None:
        self.name = spec if isinstance(spec, str) else getattr(spec, "__name__", "the environment")
        self._make: Callable[[], Any]
        self._dynamics: str | None = None
        if isinstance(spec, str) and plugins.is_plugin(spec):
            self._make = partial(_make_plugin, plugins.pin(spec))
        elif isinstance(spec, str):
            # A spec, unlike an id, also works in a process where the user's script never registered it.
            found = _find_spec(spec)
            self._make, self._dynamics = partial(gymnasium.make, found), _dynamics_name(found)
        elif callable(spec):
            self._make = spec
        else:
            raise InputError(
                f"An environment is given as an id, or as a function that makes it, not as {spec!r}. "
                "Each run needs its own: pass, for example, lambda: MyEnv()."
            )

        self._logged_width = None if log is None else len(logged_columns(log))
        with self._checked_env() as own:
            start = int(own.action_space.start) if isinstance(own.action_space, spaces.Discrete) else 0
            env = self._flatten(own)
            self.observation_space, self.action_space = env.observation_space, env.action_space
            self.time_limit = _time_limit(env)
        assert isinstance(self.observation_space, spaces.Box)
        names = self.dynamics.columns if self.dynamics else range(self.observation_space.shape[0])
        self.columns = tuple(f"obs_{name}" for name in names)
        self._kept = self._actions = self._reward = self._feasible = None
        if log is not None:
            self._kept = match_columns(log, self.columns, self.name)
            self._actions = match_actions(log, self.action_space, self.name, start)
            if not log.discrete:
                self._feasible = _without_data(log).feasible
            self.time_limit = self.time_limit or log.time_limit
            if reward := log.reward_function():  # the environment's own reward is another task
                self._reward = reward, log.action_values

    @property
    def dynamics(self) -> EnvDynamics | None:
        """The compiled dynamics, where the environment has them."""
        name = self._dynamics
        return None if name is None else COMPILED_ENVS.get(name) or resolve_name(name)

    def batch(self, copies: Sequence[int], seeds: Sequence[int]) -> Batch:
        dynamics = self.dynamics
        if dynamics is None or self._reward:
            return _LoopBatch([self.env() for _ in seeds], seeds)
        batch = CompiledBatch(dynamics, seeds, self.time_limit)
        convert = self._feasible if self._actions is None else self._actions.__getitem__
        return batch if self._kept is None and convert is None else _MatchedBatch(batch, self._kept, convert)

    def env(self, copy: int = 0) -> gymnasium.Env:
        env = self._flatten(self._make())
        if self.time_limit and not _time_limit(env):
            env = TimeLimit(env, self.time_limit)
        if self._kept is not None:
            env = _select_observations(env, self._kept)
        if self._actions is not None:
            env = TransformAction(env, self._actions.__getitem__, spaces.Discrete(len(self._actions)))
        if self._reward:
            env = _RewardWrapper(env, *self._reward)
        return _FeasibleActions(env, self._feasible) if self._feasible else env

    def _checked_env(self) -> gymnasium.Env:
        try:
            env = self._make()
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"Making {self.name} failed with {type(error).__name__}: {error}") from error
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"{self.name} must return a gymnasium.Env, not {type(env).__name__}.")
        if not env.observation_space.is_np_flattenable:
            raise InputError(
                f"The observations of {self.name}, {env.observation_space}, are not of one size."
            )
        if not isinstance(env.action_space, spaces.Discrete | spaces.Box):
            raise InputError(
                f"The actions of {self.name} are {env.action_space}. Wrap them as Discrete or a Box."
            )
        return env

    def _flatten(self, env: gymnasium.Env) -> gymnasium.Env:
        """Observations as one float32 vector; actions as an index from 0, or as one vector."""
        observations, actions = env.observation_space, env.action_space
        numbers = _as_numbers(observations)
        # Minari logs a discrete state as its number, not one-hot.
        if spaces.flatdim(observations) != spaces.flatdim(numbers) == self._logged_width:
            flat = spaces.flatten_space(numbers)
            env = TransformObservation(env, partial(spaces.flatten, numbers), flat)
        elif not (isinstance(observations, spaces.Box) and len(observations.shape) == 1):
            env = FlattenObservation(env)
        if env.observation_space.dtype != np.float32:
            env = _select_observations(env, slice(None))
        if isinstance(actions, spaces.Discrete) and actions.start:
            return TransformAction(env, lambda action: action + actions.start, spaces.Discrete(actions.n))
        if isinstance(actions, spaces.Box) and len(actions.shape) != 1:
            return TransformAction(env, partial(spaces.unflatten, actions), spaces.flatten_space(actions))
        return env


class _RewardWrapper(gymnasium.Wrapper):
    """Replaces the reward by a log's expression. `values` are what its discrete actions stand for."""

    def __init__(self, env: gymnasium.Env, reward: RewardFunction, values: np.ndarray | None) -> None:
        super().__init__(env)
        self._reward, self._values = reward, values

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        state, _, terminated, truncated, info = self.env.step(action)
        taken = np.asarray(action, np.float32) if self._values is None else self._values[action]
        return state, float(self._reward(state[None], taken.reshape(1, -1))[0]), terminated, truncated, info


class _FeasibleActions(gymnasium.ActionWrapper):
    """Keeps continuous actions to what the log allows, and then to what the environment takes."""

    def __init__(self, env: gymnasium.Env, feasible: Convert) -> None:
        super().__init__(env)
        self._feasible = feasible

    def action(self, action: Any) -> np.ndarray:
        space = self.env.action_space
        assert isinstance(space, spaces.Box)
        allowed = self._feasible(np.asarray(action, np.float32).reshape(space.shape))
        return allowed.clip(space.low, space.high).astype(space.dtype)


class _LoopBatch:
    """A `Batch` that steps one Gymnasium environment after another."""

    def __init__(self, envs: list[gymnasium.Env], seeds: Sequence[int]) -> None:
        self._envs = envs
        starts = [env.reset(seed=int(seed))[0] for env, seed in zip(envs, seeds, strict=True)]
        self.states = np.array(starts, np.float32)
        self._step = Step.empty(*self.states.shape)

    def step(self, actions: np.ndarray) -> Step:
        step = self._step
        for run, env in enumerate(self._envs):
            space = env.action_space
            if isinstance(space, spaces.Box):
                action = actions[run].clip(space.low, space.high).astype(space.dtype)
            else:
                action = int(actions[run])
            step.next_states[run], step.rewards[run], terminated, truncated, _ = env.step(action)
            step.terminated[run], step.truncated[run] = terminated, truncated and not terminated
            self.states[run] = env.reset()[0] if terminated or truncated else step.next_states[run]
        return step


class _MatchedBatch:
    """A batch that shows only the `kept` columns, and converts the log's actions to the environment's."""

    def __init__(self, batch: Batch, kept: np.ndarray | None, convert: Convert | None) -> None:
        self._batch, self._convert = batch, convert
        self._kept = slice(None) if kept is None else kept

    @property
    def states(self) -> np.ndarray:
        return np.ascontiguousarray(self._batch.states[:, self._kept])

    def step(self, actions: np.ndarray) -> Step:
        step = self._batch.step(actions if self._convert is None else self._convert(actions))
        return step._replace(next_states=np.ascontiguousarray(step.next_states[:, self._kept]))


def _without_data(log: Log) -> Log:
    """A log of one transition that allows the same actions. A world is sent to every trial."""
    ranges = dict(zip(log.action_columns, log.action_bounds.T.tolist(), strict=True))
    return replace(log.select(np.arange(log.transitions) == 0), action_ranges=ranges, reading={})


def _as_numbers(space: spaces.Space) -> spaces.Space:
    """With each discrete part as its number, which flattening would otherwise make one-hot."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        low = np.array(space.start, np.float32, ndmin=1)
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return spaces.Box(low, (low + count - 1).astype(np.float32))
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_as_numbers, space))
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(name, _as_numbers(part)) for name, part in space.items()])
    return space


def _select_observations(env: gymnasium.Env, columns: np.ndarray | slice) -> gymnasium.Env:
    """Only these observations, as float32."""

    def chosen(values: np.ndarray) -> np.ndarray:
        return np.asarray(values, np.float32)[columns]

    space = env.observation_space
    assert isinstance(space, spaces.Box)
    with np.errstate(over="ignore"):
        return TransformObservation(env, chosen, spaces.Box(chosen(space.low), chosen(space.high)))


def _make_plugin(spec: str) -> Any:
    return plugins.load(spec)()


def _find_spec(name: str) -> EnvSpec:
    module, _, env_id = name.rpartition(":")
    try:
        if module:
            import_module(module)
    except ImportError as error:
        raise InputError(f"Cannot import {module!r} for {name!r}: {error}.") from error
    for candidate in (env_id, f"raycal/{env_id}"):
        if candidate in gymnasium.registry:
            return gymnasium.registry[candidate]
    if name.endswith(".py"):
        raise InputError(f"Name the function of {name} that makes the environment, as in {name}:make_env.")
    compiled = [key for key, spec in gymnasium.registry.items() if str(spec.entry_point) in COMPILED_ENVS]
    raise unknown("environment", env_id, [*TESTBEDS, *compiled, *gymnasium.registry])


def _dynamics_name(spec: EnvSpec) -> str | None:
    if spec.id in TESTBEDS:
        return spec.kwargs["dynamics"]
    plain = not (spec.kwargs or spec.additional_wrappers)
    return str(spec.entry_point) if plain and str(spec.entry_point) in COMPILED_ENVS else None


def _time_limit(env: gymnasium.Env) -> int | None:
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None
