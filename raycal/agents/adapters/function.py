"""A user's own agent: a function `train(env, params, seed, steps)`."""

import inspect
from collections.abc import Callable
from contextlib import chdir, nullcontext
from pathlib import Path
from typing import Any

from raycal import plugins
from raycal.agents.adapters.external import External
from raycal.agents.adapters.recording import RecordingEnv, Trainer
from raycal.agents.learner import Params
from raycal.digests import code_digest
from raycal.errors import InputError
from raycal.tasks.task import Task

ARGUMENTS = ("env", "params", "seed", "steps")


class FunctionAgent(External):
    scaled = False

    def __init__(self, spec: str) -> None:
        self.name, self._spec, self._folder = spec, plugins.pin(spec), Path.cwd()
        function = plugins.load(self._spec)
        _require_train(spec, function)
        # A worker cannot import a notebook or the running script, so such a function travels with the agent.
        self._function = function if self._spec.startswith("__main__:") else None

    @property
    def fingerprint(self) -> str:
        return code_digest(self._spec)

    def trainer(self, task: Task, params: Params, steps: int, device: str) -> Trainer:
        function = self._function or plugins.load(self._spec, refresh=False)

        def train(env: RecordingEnv, seed: int) -> None:
            # A relative path, such as that of saved weights, means what it meant where the study began.
            with chdir(self._folder) if self._folder.is_dir() else nullcontext():
                function(env, params, seed, steps)

        return train


def _require_train(spec: str, function: Callable[..., Any]) -> None:
    signature = inspect.signature(function)
    names = tuple(signature.parameters)
    if (
        inspect.isclass(function)
        or inspect.isgeneratorfunction(function)
        or inspect.iscoroutinefunction(function)
    ):
        raise InputError(
            f"Calling {spec} would not train anything. Name a function train(env, params, seed, steps), "
            "or an algorithm of Stable-Baselines3 as sb3:PPO."
        )
    try:
        signature.bind(*ARGUMENTS)
        fits = all(
            name == ours or name not in ARGUMENTS for name, ours in zip(names, ARGUMENTS, strict=False)
        )
    except TypeError:
        fits = False
    if not fits:
        raise InputError(f"{spec} must take (env, params, seed, steps), and takes {signature}.")
