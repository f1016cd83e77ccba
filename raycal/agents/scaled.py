"""The scaling that an agent was tuned with, as a Gymnasium wrapper for deployment."""

import json
from pathlib import Path
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import spaces

from raycal.errors import InputError
from raycal.files import write_text
from raycal.logs.log import Log
from raycal.logs.scaling import CLIP, Scaling
from raycal.tasks.past import Past, PastFeatures
from raycal.tasks.task import Task

FORMAT = 2  # format 1 has no `past` and no `levels`
MATCHING = "raycal.Result.load(folder).env(make_env) fits an environment to the log, and scales it."


class ScaledEnv(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Shows scaled observations and features of the past, and maps actions from [-1, 1] to their range."""

    def __init__(self, env: gymnasium.Env, scaling: dict[str, Any]) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, scaling=scaling)
        gymnasium.Wrapper.__init__(self, env)
        _require_match(env, scaling)
        self.scaling = Scaling(*(np.array(scaling[name], np.float32) for name in ("centre", "radius")))
        self._features = PastFeatures.from_data(scaling["past"]) if scaling.get("past") else None
        if self._features:
            own, more = self.scaling, self._features.scaling
            self.scaling = Scaling(np.append(own.centre, more.centre), np.append(own.radius, more.radius))
        self.observation_space = spaces.Box(-CLIP, CLIP, self.scaling.centre.shape)
        self._actions, self._levels = None, scaling.get("levels", [])
        if scaling["actions"] is not None:
            low, high = np.array(scaling["actions"], np.float32)
            self._actions = Scaling((low + high) / 2, (high - low) / 2)
            self.action_space = spaces.Box(-1, 1, low.shape)

    @classmethod
    def of(cls, env: gymnasium.Env, task: Task) -> Self:
        return cls(env, _describe(task))

    @classmethod
    def load(cls, env: gymnasium.Env, path: str | Path) -> Self:
        """Wraps `env`, which works in the log's own units, in a study's scaling: its file or its folder."""
        if not isinstance(env, gymnasium.Env):
            raise InputError(
                f"ScaledEnv.load takes a gymnasium.Env and then a path, and was given a {type(env).__name__} "
                "first. Of a vector of environments, wrap each one."
            )
        if Path(path).is_dir():
            path = Path(path, "scaling.json")
        try:
            scaling = json.loads(Path(path).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the scaling {path}: {error}") from error
        if (
            not isinstance(scaling, dict)
            or scaling.get("format") not in (1, FORMAT)
            or "centre" not in scaling
        ):
            raise InputError(
                f"{path} is not a scaling that this raycal can read. Use the one in the study's folder."
            )
        return cls(env, scaling)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        state, info = self.env.reset(seed=seed, options=options)
        state = np.asarray(state, np.float32)
        if self._features:
            self._past = Past(self._features, state[None])
            state = self._past.states[0]
        return self.scaling.clipped(state), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        if self._actions is not None:
            action = self._actions.undo(np.clip(action, -1, 1))
        state, reward, terminated, truncated, info = self.env.step(self._snapped(action))
        state = np.asarray(state, np.float32)
        if self._features:
            self._past.add(np.array([action]), state[None])
            state = self._past.states[0]
        return self.scaling.clipped(state), reward, terminated, truncated, info

    def _snapped(self, action: Any) -> Any:
        """An on/off column among continuous ones takes the nearest of its levels."""
        if not any(self._levels):
            return action
        pairs = zip(action, self._levels, strict=True)
        return np.array(
            [min(levels or [value], key=lambda level: abs(level - value)) for value, levels in pairs],
            np.float32,
        )


def save_scaling(task: Task, path: str | Path, log: Log) -> None:
    """With the columns' names and what each discrete action stands for, for whoever reads the file."""
    choices = None if log.action_values is None else log.action_values.tolist()
    named: dict[str, Any] = {"columns": log.columns, "action_columns": log.action_columns, "choices": choices}
    named["levels"] = [log.action_levels.get(name) for name in log.action_columns]
    write_text(path, json.dumps(_describe(task) | named, indent=1) + "\n")


def _require_match(env: gymnasium.Env, scaling: dict[str, Any]) -> None:
    """An agent would run on most of these mistakes, but not as it was tuned."""
    if env.has_wrapper_attr("scaling") and isinstance(env.get_wrapper_attr("scaling"), Scaling):
        raise InputError("This environment is scaled already. Wrap the one that has the log's own units.")
    columns, acted = len(scaling["centre"]), env.action_space
    if env.observation_space.shape != (columns,):
        raise InputError(
            f"The scaling is for {columns} observations, and the environment has {env.observation_space}. "
            f"It needs the log's columns, in the log's order. {MATCHING}"
        )
    if choices := scaling.get("choices"):
        tuned, fits = f"{len(choices)} discrete actions", getattr(acted, "n", None) == len(choices)
    elif ranges := scaling["actions"]:
        tuned = f"{len(ranges[0])} continuous action columns"
        fits = isinstance(acted, spaces.Box) and acted.shape == (len(ranges[0]),)
    else:
        return
    if not fits:
        raise InputError(f"The agent was tuned with {tuned}, and the environment takes {acted}. {MATCHING}")


def _describe(task: Task) -> dict[str, Any]:
    box: Any = task.action_space
    return {
        "format": FORMAT,
        "centre": task.scaling.centre.tolist(),
        "radius": task.scaling.radius.tolist(),
        "clip": CLIP,
        "actions": [box.low.tolist(), box.high.tolist()] if task.form == "continuous" else None,
        "past": task.past and task.past.to_data(),
    }
