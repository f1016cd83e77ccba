"""Which task a log poses."""

from itertools import product

import numpy as np
from gymnasium import spaces

from raycal.logs.log import Log
from raycal.logs.scaling import Scaling
from raycal.tasks.control import ContinuingTask, EpisodicTask
from raycal.tasks.prediction import PredictionTask
from raycal.tasks.price import Price
from raycal.tasks.task import DEFAULT_GAMMA, OUTAGE_STEPS, Form, Task


def task_for(log: Log, gamma: float = DEFAULT_GAMMA, outage_steps: int = OUTAGE_STEPS) -> Task:
    kind: type[Task] = ContinuingTask if log.continuing else EpisodicTask
    form: Form
    actions: spaces.Discrete | spaces.Box
    if log.actions is None:
        largest = float(np.finfo(np.float32).max) / 2
        kind, form, actions = PredictionTask, "prediction", spaces.Box(-largest, largest, (1,), np.float32)
    elif log.action_values is not None:
        form, actions = "discrete", spaces.Discrete(len(log.action_values))
    else:
        form, actions = "continuous", spaces.Box(*log.action_bounds)
    episodic = kind is EpisodicTask and log.rewards is not None
    step_rewards = np.asarray(log.rewards)[~log.terminal] if episodic else np.zeros(0)
    return kind(
        form=form,
        low=log.states.min(0),
        high=log.states.max(0),
        scaling=Scaling.fit(log.states),
        action_space=actions,
        time_limit=log.time_limit,
        lowest_reward=_lowest_reward(log),
        outage_steps=outage_steps,
        target=None if log.target is None else log.columns.index(log.target),
        price=Price.of_episodes(log, np.ones(log.transitions, bool), goes_on=False) if episodic else None,
        hides_goal=bool(len(step_rewards) and step_rewards.min() == step_rewards.max() < 0),
        gamma=gamma,
    )


def _lowest_reward(log: Log) -> float:
    """The lowest logged reward. An expression is also tried with the extreme actions."""
    lowest = 0.0 if log.rewards is None else float(log.rewards.min())
    reward = log.reward_function()
    if reward is None or log.actions is None:
        return lowest
    extremes = log.action_values
    if extremes is None:
        ranges = zip(*log.action_bounds, strict=True)
        few = log.actions.shape[1] <= 6
        extremes = np.array(list(product(*ranges) if few else zip(*ranges, strict=True)))
    for action in extremes:
        rewards = reward(log.states, np.broadcast_to(action, (len(log.states), len(action))))
        lowest = float(rewards.min(initial=lowest, where=np.isfinite(rewards)))
    return lowest
