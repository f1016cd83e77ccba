"""What an agent and its scorer may know about the problem, wherever the runs take place."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np
from gymnasium import spaces

from raycal.logs.log import Log
from raycal.logs.scaling import Scaling

Form = Literal["discrete", "continuous", "prediction"]
DEFAULT_GAMMA = 0.9
OUTAGE_STEPS = 100
TAIL = 1e-4  # a return counts as whole once all but this share of its weight has been seen


@dataclass(frozen=True, eq=False)
class Task:
    form: Form
    low: np.ndarray  # float32 [columns]: the logged range of the observations, in the log's own units
    high: np.ndarray
    scaling: Scaling
    action_space: spaces.Discrete | spaces.Box  # in the log's own units; for prediction, the prediction [1]
    time_limit: int | None  # None for a continuing task
    lowest_reward: float
    outage_steps: int = OUTAGE_STEPS  # a continuing task pays its lowest reward this long for a restart
    target: int | None = None  # the observation column to predict
    gamma: float = DEFAULT_GAMMA  # the horizon of a prediction; a control agent has a discount of its own

    @classmethod
    def from_log(cls, log: Log, gamma: float = DEFAULT_GAMMA, outage_steps: int = OUTAGE_STEPS) -> Task:
        form: Form
        action_space: spaces.Discrete | spaces.Box
        if log.actions is None:
            largest = float(np.finfo(np.float32).max) / 2
            form, action_space = "prediction", spaces.Box(-largest, largest, (1,), np.float32)
        elif log.action_values is not None:
            form, action_space = "discrete", spaces.Discrete(len(log.action_values))
        else:
            form, action_space = "continuous", spaces.Box(log.actions.min(0), log.actions.max(0))
        return cls(
            form=form,
            low=log.states.min(0),
            high=log.states.max(0),
            scaling=Scaling.fit(log.states),
            action_space=action_space,
            time_limit=log.time_limit,
            lowest_reward=_lowest_reward(log),
            outage_steps=outage_steps,
            target=None if log.target is None else log.columns.index(log.target),
            gamma=gamma,
        )

    @property
    def observation_space(self) -> spaces.Box:
        """The logged range, opened a little for a constant column, since a Box needs some width."""
        width = np.where(self.high > self.low, 0, np.maximum(1, np.abs(self.low)) * 1e-3).astype(np.float32)
        return spaces.Box(self.low - width, self.high + width)

    @property
    def horizon(self) -> int:
        """The readings that must follow a prediction, without a gap, for it to be scored."""
        return 1 if self.gamma == 0 else math.ceil(math.log(TAIL) / math.log(self.gamma))

    @property
    def forfeit_reward(self) -> float:
        """What each step left to the time limit costs when an episode is abandoned."""
        return min(0.0, self.lowest_reward)


def _lowest_reward(log: Log) -> float:
    """The lowest logged reward. An expression is also tried with the extreme actions."""
    lowest = 0.0 if log.rewards is None else float(log.rewards.min())
    reward = log.reward_function()
    if reward is None or log.actions is None:
        return lowest
    extremes = log.action_values
    if extremes is None:
        ranges = zip(log.actions.min(0), log.actions.max(0), strict=True)
        few = log.actions.shape[1] <= 6
        extremes = np.array(list(product(*ranges) if few else zip(*ranges, strict=True)))
    for action in extremes:
        rewards = reward(log.states, np.broadcast_to(action, (len(log.states), len(action))))
        lowest = float(rewards.min(initial=lowest, where=np.isfinite(rewards)))
    return lowest
