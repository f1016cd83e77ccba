"""The scaling that an agent was tuned with, as a Gymnasium wrapper for deployment."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from raycal.errors import InputError
from raycal.files import write_text
from raycal.logs.scaling import Scaling
from raycal.task import Task

FORMAT = 1


class ScaledEnv(gymnasium.Wrapper):
    """Shows scaled observations, and maps continuous actions from [-1, 1] to the logged range."""

    def __init__(self, env: gymnasium.Env, scaling: dict[str, Any]) -> None:
        super().__init__(env)
        self.scaling = Scaling(*(np.array(scaling[name], np.float32) for name in ("centre", "radius")))
        shape = self.scaling.centre.shape
        if env.observation_space.shape != shape:
            raise InputError(
                f"The scaling is for {shape[0]} observations, and the environment has "
                f"{env.observation_space}. Give it the log's columns, in the log's order."
            )
        self.observation_space = spaces.Box(-np.inf, np.inf, shape)
        self._actions = None
        if scaling["actions"] is not None:
            low, high = np.array(scaling["actions"], np.float32)
            self._actions = Scaling((low + high) / 2, (high - low) / 2)
            self.action_space = spaces.Box(-1, 1, low.shape)

    @classmethod
    def of(cls, env: gymnasium.Env, task: Task) -> ScaledEnv:
        return cls(env, _describe(task))

    @classmethod
    def load(cls, env: gymnasium.Env, path: str | Path) -> ScaledEnv:
        """Wraps `env`, which works in the log's own units, in the scaling that a study saved."""
        try:
            scaling = json.loads(Path(path).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the scaling {path}: {error}") from error
        if not isinstance(scaling, dict) or scaling.get("format") != FORMAT or "centre" not in scaling:
            raise InputError(
                f"{path} is not a scaling in format {FORMAT}. Use the one in the study's folder."
            )
        return cls(env, scaling)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        state, info = self.env.reset(seed=seed, options=options)
        return self.scaling.apply(np.asarray(state, np.float32)), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        if self._actions is not None:
            action = self._actions.undo(np.clip(action, -1, 1))
        state, reward, terminated, truncated, info = self.env.step(action)
        return self.scaling.apply(np.asarray(state, np.float32)), reward, terminated, truncated, info


def save_scaling(task: Task, path: str | Path, columns: tuple[str, ...] = ()) -> None:
    """`columns` names the observations, for whoever reads the file."""
    write_text(path, json.dumps(_describe(task) | {"columns": columns}, indent=1) + "\n")


def _describe(task: Task) -> dict[str, Any]:
    box: Any = task.action_space
    return {
        "format": FORMAT,
        "centre": task.scaling.centre.tolist(),
        "radius": task.scaling.radius.tolist(),
        "actions": [box.low.tolist(), box.high.tolist()] if task.form == "continuous" else None,
    }
