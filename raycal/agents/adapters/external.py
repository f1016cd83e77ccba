"""Agents that are not raycal's: they run one at a time, on a Gymnasium environment."""

from abc import abstractmethod
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NoReturn

from raycal.agents.adapters.recording import Trainer, record_run
from raycal.agents.agent import AgentKind
from raycal.agents.learner import Params
from raycal.batch import Ints, World
from raycal.errors import InputError
from raycal.tasks.history import RunHistory
from raycal.tasks.task import Task


class External(AgentKind):
    @abstractmethod
    def trainer(self, task: Task, params: Params, steps: int, device: str) -> Trainer:
        """The function that makes one run."""

    def start(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise InputError(
            f"The agent {self.name} cannot be paused or checkpointed, which PBT and pre-training need. "
            "Use a built-in agent."
        )

    def deployable(self, params: Mapping[str, Any]) -> Params:
        return nested(params)

    def run(
        self, world: World, task: Task, params: Params, copies: Ints, seeds: Ints, steps: int, **kw: Any
    ) -> RunHistory:
        if kw.get("weights") is not None:
            raise InputError(
                f"raycal cannot load weights into {self.name}. Pass their path as a hyperparameter."
            )
        histories = []
        for copy, seed in zip(copies, seeds, strict=True):
            train = self.trainer(task, self.deployable(params), steps, kw.get("device", "cpu"))
            histories.append(record_run(self.name, train, world.env(copy), task, seed, steps))
        return RunHistory.stack(histories)


def nested(params: Mapping[str, Any]) -> Params:
    """A deep copy in which `a.b` is the key `b` of the dictionary `a`."""
    tree: Params = {}
    for name in sorted(params, key=lambda name: name.count(".")):
        *path, leaf = name.split(".")
        branch = tree
        for key in path:
            branch = branch.setdefault(key, {})
            if not isinstance(branch, dict):
                raise InputError(
                    f"The hyperparameter {name!r} lies inside {key!r}, which has a value of its own."
                )
        branch[leaf] = deepcopy(params[name])
    return tree
