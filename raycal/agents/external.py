"""Agents that are not raycal's: they run one at a time, on a Gymnasium environment."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from raycal.agents.agent import AgentKind
from raycal.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Callable

    from raycal.agents.learner import Arrays, Params
    from raycal.agents.scored import ScoredEnv
    from raycal.agents.trace import Trace
    from raycal.batch import World
    from raycal.task import Task


class External(AgentKind):
    @abstractmethod
    def trainer(self, task: Task, params: Params, steps: int, device: str) -> Callable[[ScoredEnv, int], Any]:
        """A function of the environment and the seed that does one run."""

    def deployable(self, params: Mapping[str, Any]) -> Params:
        return nested(params)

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
        from raycal.agents.scored import scored_run
        from raycal.agents.trace import Trace

        if weights is not None:
            raise InputError(
                f"raycal cannot load weights into {self.name}. Pass their path as a hyperparameter."
            )
        traces = []
        for copy, seed in zip(copies, seeds, strict=True):
            train = self.trainer(task, self.deployable(params), steps, device)
            traces.append(scored_run(self.name, train, world.env(copy), task, seed, steps))
        return Trace.stack(traces)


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
