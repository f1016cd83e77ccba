"""What models, agents and studies may ask of a task. control.py and prediction.py give the answers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from gymnasium import spaces

from raycal.errors import InputError
from raycal.logs.log import Log
from raycal.logs.scaling import Scaling
from raycal.tasks.history import RunHistory
from raycal.tasks.past import PastFeatures
from raycal.tasks.price import Price

Form = Literal["discrete", "continuous", "prediction"]
FORMS = {
    "discrete": "discrete actions",
    "continuous": "continuous actions",
    "prediction": "a sensor to predict",
}
DEFAULT_GAMMA = 0.9
OUTAGE_STEPS = 100
# What follows an out-of-distribution step: the episode ends, the plant has an outage, or it is only reported.
TERMINATE, OUTAGE, REPORT = range(3)


@dataclass(frozen=True, eq=False)
class Task(ABC):
    """The same wherever the runs take place: in a model, in a true environment or along a later log."""

    predicts: ClassVar[bool] = False  # the agent's outputs are predictions, which are scored and do not act
    follows_log: ClassVar[bool] = False  # a run goes along logged rows, and should meet none of them twice
    higher_is_better: ClassVar[bool] = True
    metrics: ClassVar[dict[str, str]]  # each metric's name and meaning, the default first
    baseline_parts: ClassVar[dict[str, float]] = {"score": 1.0}  # the last shares of the log to score it on
    horizon_name: ClassVar[str]
    ood_response: ClassVar[int]
    default_steps: ClassVar[int]  # of a run
    auto_models: ClassVar[tuple[str, ...]]  # the kinds that `--model auto` tries, by preference

    form: Form
    low: np.ndarray  # float32 [columns]: the logged range of the observations, in the log's own units
    high: np.ndarray
    scaling: Scaling
    action_space: spaces.Discrete | spaces.Box  # in the log's own units; for prediction, the prediction [1]
    time_limit: int | None  # None for a continuing task
    lowest_reward: float
    outage_steps: int = OUTAGE_STEPS  # a continuing task pays its lowest reward this long for a restart
    target: int | None = None  # the observation column to predict
    price: Price | None = None  # of an episode that an agent gives up, by a reset in mid-episode
    hides_goal: bool = False  # every step of an episode costs the same, so that only its end could pay
    past: PastFeatures | None = None  # what built-in and Stable-Baselines3 agents see beside the columns
    gamma: float = DEFAULT_GAMMA  # the horizon of a prediction; a control agent has a discount of its own

    @property
    def observation_space(self) -> spaces.Box:
        """The logged range, opened a little for a constant column, since a Box needs some width."""
        width = np.where(self.high > self.low, 0, np.maximum(1, np.abs(self.low)) * 1e-3).astype(np.float32)
        return spaces.Box(self.low - width, self.high + width)

    @property
    def with_past(self) -> Self:
        """The task as such an agent sees it: the features of the past are further columns."""
        if self.past is None:
            return self
        own, more = self.scaling, self.past.scaling
        scaling = Scaling(np.append(own.centre, more.centre), np.append(own.radius, more.radius))
        low, high = (
            np.append(self.low, more.centre - more.radius),
            np.append(self.high, more.centre + more.radius),
        )
        return replace(self, low=low, high=high, scaling=scaling, past=None)

    @property
    @abstractmethod
    def default_agent(self) -> str: ...

    @property
    def forfeit_reward(self) -> float:
        """The lowest that a step lost outside the data can earn."""
        return min(0.0, self.lowest_reward)

    def price_in(self, log: Log, own: np.ndarray, patience: int) -> Price:
        """Of leaving the data, from the `own` transitions, in a model that can go on for `patience` steps."""
        return Price.per_step(self.forfeit_reward)

    @property
    @abstractmethod
    def horizon(self) -> int:
        """How many steps may pass before a step's return is known."""

    @abstractmethod
    def score_run(self, history: RunHistory, run: int, metric: str, first: int) -> tuple[float, np.ndarray]:
        """One run's score from step `first` on, and the learning curve of the whole run."""

    @abstractmethod
    def baseline(self, log: Log) -> RunHistory:
        """The simplest rival of an agent, as one run along the log."""

    @abstractmethod
    def passing_error(self, best: float) -> float:
        """The largest held-out error with which a kind of model passes, given the best kind's."""

    def score_range(self, log: Log) -> list[float] | None:
        """The lowest and highest score that a model of the log allows, if that is known."""
        return None

    def tiebreaks(self, history: RunHistory) -> list[float]:
        """A number for each run, which decides between candidates of equal score. Higher is better."""
        return [0.0] * len(history.rewards)

    def scorable_starts(self, log: Log, ends: np.ndarray) -> np.ndarray:
        """bool [transitions]: where a run can start and be scored, if the log stops at each of `ends`."""
        return np.ones(log.transitions, bool)

    def settings(self, log: Log) -> dict[str, Any]:
        """The study's settings that define this task, beyond how the log is read."""
        return {}

    def meaning(self, metric: str, log: Log) -> str:
        return self.metrics[metric]

    def check_log(self, log: Log, name: str, valid_starts: np.ndarray | None = None) -> None:  # noqa: B027
        """Refuse a log, or copies with these `valid_starts`, on which a run cannot be scored."""

    def check_params(self, params: Mapping[str, Any]) -> None:  # noqa: B027
        """Refuse an agent's hyperparameter that is the task's to set."""

    def require_form(self, forms: Sequence[str], who: str, advice: str) -> None:
        if self.form not in forms:
            needs = " or ".join(FORMS[form] for form in forms)
            raise InputError(f"{who} needs {needs}, and this task has {FORMS[self.form]}. {advice}")
