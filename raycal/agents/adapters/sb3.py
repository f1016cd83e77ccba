"""Stable-Baselines3's algorithms by name, under their own hyperparameter names."""

import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import gymnasium

from raycal.agents.adapters.external import External, nested
from raycal.agents.adapters.recording import RecordingEnv, Trainer
from raycal.agents.adapters.sb3_arguments import to_arguments, to_plain
from raycal.agents.learner import Params
from raycal.agents.scaled import ScaledEnv
from raycal.errors import InputError, unknown
from raycal.tasks.task import Task

_BOTH = ("discrete", "continuous")
_TAU = {"tau": "loguniform(2e-3,1e-1)"}
# The task forms of each algorithm, and what is searched by default beside the learning rate.
ALGORITHMS: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
    "A2C": (_BOTH, {"n_steps": [5, 16, 64]}),
    "DDPG": (("continuous",), _TAU),
    "DQN": (("discrete",), {"target_update_interval": [32, 256, 1024]}),
    "PPO": (_BOTH, {"n_steps": [128, 512, 2048]}),
    "SAC": (("continuous",), _TAU),
    "TD3": (("continuous",), _TAU),
}


class Sb3Agent(External):
    def __init__(self, algorithm: str) -> None:
        if algorithm.upper() not in ALGORITHMS:
            raise unknown("agent", f"sb3:{algorithm}", [f"sb3:{name}" for name in ALGORITHMS])
        self._algorithm = algorithm.upper()
        self.name = f"sb3:{self._algorithm}"
        if find_spec("stable_baselines3") is None:
            raise InputError(
                f"{self.name} needs Stable-Baselines3. Install it with: pip install stable-baselines3"
            )
        self.forms, space = ALGORITHMS[self._algorithm]
        self.default_space = {"learning_rate": "loguniform(1e-5,1e-2)"} | space

    @property
    def fingerprint(self) -> str:
        return f"{self.name} {version('stable_baselines3')}"

    def deployable(self, params: Mapping[str, Any]) -> Params:
        return to_plain(self.arguments(params))

    def arguments(self, params: Mapping[str, Any]) -> Params:
        """The algorithm's keywords, with torch's classes in place of their names."""
        return to_arguments(self._class(), nested(params))

    def check(self, task: Task, params: Mapping[str, Any]) -> Params:
        complete = super().check(task, params)
        dummy: gymnasium.Env = gymnasium.Env()
        dummy.observation_space, dummy.action_space = task.observation_space, task.action_space
        try:  # only the algorithm knows which values it takes
            with warnings.catch_warnings(action="ignore"), redirect_stdout(None):
                self._build(dummy, task, complete, None, "cpu")
        except Exception as error:
            raise InputError(f"{self.name} refuses {complete}: {error}") from error
        return complete

    def _class(self) -> Any:
        import stable_baselines3

        return getattr(stable_baselines3, self._algorithm)

    def _build(self, env: gymnasium.Env, task: Task, params: Params, seed: int | None, device: str) -> Any:
        from stable_baselines3.common.logger import Logger

        arguments = self.arguments(params)
        model = self._class()("MlpPolicy", ScaledEnv.of(env, task), seed=seed, device=device, **arguments)
        model.set_logger(Logger(None, []))  # its default leaves a folder behind for every run
        return model

    def trainer(self, task: Task, params: Params, steps: int, device: str) -> Trainer:
        def train(env: RecordingEnv, seed: int) -> None:
            model = self._build(env, task, params, seed, device)
            try:
                model.learn(steps)
            finally:  # a greedy choice among NaN values raises nothing
                env.diverged |= not all(weights.isfinite().all() for weights in model.policy.parameters())

        return train
