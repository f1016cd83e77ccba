"""What a study needs to know about any agent, built in or not."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from raycal.agents.learner import Params
from raycal.batch import Ints, World
from raycal.tasks.history import RunHistory
from raycal.tasks.task import FORMS, Task


class AgentKind(ABC):
    """Small and picklable: a worker imports or loads the agent's code itself."""

    name: str
    forms: Sequence[str] = tuple(FORMS)  # of the tasks that it can take on
    default_space: Mapping[str, Any] = {}  # name -> a list, or a spec such as "loguniform(1e-5,1e-2)"
    batched = False  # whether its runs go in lock-step; such an agent can be checkpointed and pre-trained
    scaled = True  # whether it sees scaled observations
    retunable: tuple[str, ...] = ()  # the hyperparameters that can change in mid-run
    architecture: tuple[str, ...] = ()  # the hyperparameters that pre-trained weights depend on

    @property
    def fingerprint(self) -> str:
        """Changes when the agent's code does."""
        return self.name

    def check(self, task: Task, params: Mapping[str, Any]) -> Params:
        """The complete hyperparameters as the agent takes them, or an InputError."""
        task.require_form(self.forms, f"The agent {self.name}", f"Use --agent {task.default_agent}.")
        task.check_params(params)
        return self.deployable(params)

    @abstractmethod
    def run(
        self, world: World, task: Task, params: Params, copies: Ints, seeds: Ints, steps: int, **kw: Any
    ) -> RunHistory:
        """One run for each copy and seed. The keywords are `weights` to start from, and the `device`."""

    def deployable(self, params: Mapping[str, Any]) -> Params:
        """These hyperparameters alone, as the agent takes them."""
        return dict(params)
