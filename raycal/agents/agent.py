"""What a study needs to know about any agent, built in or not."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from raycal.errors import FORMS, InputError

if TYPE_CHECKING:
    from raycal.agents.learner import Arrays, Params
    from raycal.agents.runs import Runs
    from raycal.agents.trace import Trace
    from raycal.batch import World
    from raycal.task import Task

DEFAULTS = {"discrete": "dqn", "continuous": "sac", "prediction": "td"}


class AgentKind(ABC):
    """Small and picklable: a worker imports or loads the agent's code itself."""

    name: str
    default_space: Mapping[str, Any] = {}  # name -> a list, or a spec such as "loguniform(1e-5,1e-2)"
    batched = False  # whether its runs go in lock-step; such an agent can be checkpointed and pre-trained
    scaled = True  # whether it sees scaled observations
    retunable: tuple[str, ...] = ()  # the hyperparameters that can change in mid-run
    architecture: tuple[str, ...] = ()  # the hyperparameters that pre-trained weights depend on

    @property
    def fingerprint(self) -> str:
        """Changes when the agent's code does."""
        return self.name

    @abstractmethod
    def check(self, task: Task, params: Mapping[str, Any]) -> Params:
        """The complete hyperparameters as the agent takes them, or an InputError."""

    @abstractmethod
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
        """One run for each copy and seed."""

    def deployable(self, params: Mapping[str, Any]) -> Params:
        """These hyperparameters alone, as the agent takes them."""
        return dict(params)

    def start(
        self,
        task: Task,
        params: Params | Sequence[Params],
        seeds: Sequence[int],
        weights: Arrays | None = None,
        device: str = "cpu",
    ) -> Runs:
        """Runs that can go on, be retuned and be saved."""
        raise InputError(
            f"The agent {self.name} cannot be paused or checkpointed, which PBT and pre-training need. "
            "Use a built-in agent."
        )

    def require_form(self, task: Task, forms: Sequence[str]) -> None:
        if task.form not in forms:
            raise InputError(
                f"The agent {self.name} needs {' or '.join(FORMS[form] for form in forms)}, and this task "
                f"has {FORMS[task.form]}. Use --agent {DEFAULTS[task.form]}."
            )


def refuse_gamma(task: Task, params: Mapping[str, Any]) -> None:
    if task.form == "prediction" and "gamma" in params:
        raise InputError(
            "In prediction, gamma defines the target, so it cannot be searched. Set it with --gamma."
        )
