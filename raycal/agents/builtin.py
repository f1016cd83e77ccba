"""A batched agent that comes with raycal."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from raycal.agents.agent import AgentKind
from raycal.agents.learner import Arrays, Params
from raycal.agents.params import Hyperparameters
from raycal.agents.runs import RunParams, Runs
from raycal.batch import Ints, World
from raycal.errors import InputError
from raycal.tasks.history import RunHistory
from raycal.tasks.task import Task

SYNONYMS = {"learning_rate": "lr", "step_size": "lr"}  # too unlike for the usual hint


class BuiltIn(AgentKind):
    batched = True

    def __init__(
        self, name: str, settings: type[Hyperparameters], forms: Sequence[str], space: dict[str, Any]
    ) -> None:
        """The agent `abc` is the class `Abc` in abc.py, which is imported only when it is to run."""
        self.name, self.settings, self.forms, self.default_space = name, settings, forms, space
        self.retunable, self.architecture = settings.retunable, settings.architecture

    def check(self, task: Task, params: Mapping[str, Any]) -> Params:
        super().check(task, params)
        for name in params.keys() & SYNONYMS.keys():
            raise InputError(f"Unknown hyperparameter {name!r}. Did you mean {SYNONYMS[name]!r}?")
        return self.settings(**params).for_task(task.with_past)

    def start(
        self, task: Task, params: RunParams, seeds: Ints, weights: Arrays | None = None, device: str = "cpu"
    ) -> Runs:
        """Runs that can be advanced in stretches, retuned and saved."""
        learner_class = resolve_name(f"raycal.agents.{self.name}:{self.name.title()}")
        runs = Runs(self, learner_class, task, params, seeds, device)
        return runs if weights is None else runs.start_from(weights)

    def run(
        self, world: World, task: Task, params: Params, copies: Ints, seeds: Ints, steps: int, **kw: Any
    ) -> RunHistory:
        return self.start(task, params, seeds, **kw).advance(world.batch(copies, seeds), steps)
