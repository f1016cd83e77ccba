"""A batched agent that comes with raycal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from raycal.agents.agent import AgentKind, refuse_gamma
from raycal.agents.params import Hyperparameters
from raycal.errors import InputError

if TYPE_CHECKING:
    from raycal.agents.learner import Arrays, Learner, Params
    from raycal.agents.runs import Runs
    from raycal.agents.trace import Trace
    from raycal.batch import World
    from raycal.task import Task

OUR_NAMES = {"learning_rate": "lr", "step_size": "lr"}  # too unlike for the usual hint


class BuiltIn(AgentKind):
    batched = True

    def __init__(
        self, name: str, settings: type[Hyperparameters], forms: Sequence[str], space: dict[str, Any]
    ) -> None:
        """The agent `abc` is the class `Abc` in abc.py, which is imported only when it is to run."""
        self.name, self.settings, self.forms, self.default_space = name, settings, forms, space
        self.retunable, self.architecture = settings.retunable, settings.architecture

    def check(self, task: Task, params: Mapping[str, Any]) -> Params:
        self.require_form(task, self.forms)
        refuse_gamma(task, params)
        for name in params.keys() & OUR_NAMES.keys():
            raise InputError(f"Unknown hyperparameter {name!r}. Did you mean {OUR_NAMES[name]!r}?")
        return self.settings(**params).for_task(task)

    def learner(self, task: Task, params: Params, seeds: Sequence[int], device: str) -> Learner:
        return resolve_name(f"raycal.agents.{self.name}:{self.name.title()}")(task, params, seeds, device)

    def start(
        self,
        task: Task,
        params: Params | Sequence[Params],
        seeds: Sequence[int],
        weights: Arrays | None = None,
        device: str = "cpu",
    ) -> Runs:
        from raycal.agents.runs import Runs

        return Runs(self, task, params, seeds, weights, device)

    def run(
        self,
        world: World,
        task: Task,
        params: Mapping[str, Any],
        copies: Sequence[int],
        seeds: Sequence[int],
        steps: int,
        weights: Arrays | None = None,
        device: str = "cpu",
    ) -> Trace:
        return self.start(task, dict(params), seeds, weights, device).advance(
            world.batch(copies, seeds), steps
        )
