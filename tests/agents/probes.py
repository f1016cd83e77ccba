"""Tiny worlds whose right answers are known."""

import gymnasium
import numpy as np
from gymnasium import spaces

from raycal.batch import Step
from raycal.logs.scaling import Scaling
from raycal.tasks.control import ContinuingTask, EpisodicTask
from raycal.tasks.prediction import PredictionTask


def make_task(form="discrete", columns=2, width=2, centre=0.0, radius=1.0, **fields):
    space = {
        "discrete": spaces.Discrete(width),
        "continuous": spaces.Box(np.full(width, 10, np.float32), np.full(width, 14, np.float32)),
        "prediction": spaces.Box(-1e30, 1e30, (1,)),
    }[form]
    centre, radius = np.full(columns, centre, np.float32), np.full(columns, radius, np.float32)
    defaults = {"time_limit": None, "lowest_reward": -1.0, "target": 0 if form == "prediction" else None}
    kind = (
        PredictionTask
        if form == "prediction"
        else EpisodicTask
        if fields.get("time_limit")
        else ContinuingTask
    )
    return kind(
        form, centre - 3 * radius, centre + 3 * radius, Scaling(centre, radius), space, **defaults | fields
    )


class Probe(gymnasium.Env):
    """`rule(state, action, rng)` gives the next state, the reward and whether the episode terminates."""

    def __init__(self, task, start, rule, leaves=lambda state, action: False):
        self.task, self.start, self.rule, self.leaves = task, start, rule, leaves
        self.observation_space, self.action_space = task.observation_space, task.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = np.array(self.start(self.np_random), np.float32), 0
        return self.state, {}

    def step(self, action):
        assert np.isfinite(action).all()
        outside = self.leaves(self.state, action)
        state, reward, terminated = self.rule(self.state, action, self.np_random)
        self.state, self.age = np.array(state, np.float32), self.age + 1
        if outside:
            reward, terminated = self.task.forfeit_reward * (self.task.time_limit - self.age + 1), True
        truncated = not terminated and self.age == self.task.time_limit
        return self.state, float(reward), bool(terminated), truncated, {"outside": outside}


class ProbeWorld:
    def __init__(self, task, *rules):
        self.task, self.rules = task, rules

    def env(self, copy=0):
        return Probe(self.task, *self.rules)

    def batch(self, copies, seeds):
        return ProbeBatch([self.env(copy) for copy in copies], seeds)


class ProbeBatch:
    """Keeps every step in `history` as (states, actions, step)."""

    def __init__(self, envs, seeds):
        self.envs, self.history = envs, []
        self.states = np.array([env.reset(seed=int(seed))[0] for env, seed in zip(envs, seeds, strict=True)])

    def step(self, actions):
        step = Step.empty(*self.states.shape)
        self.history.append((self.states.copy(), actions.copy(), step))
        for run, env in enumerate(self.envs):
            *result, info = env.step(actions[run])
            for array, value in zip(step, [*result, info["outside"]], strict=True):
                array[run] = value
            self.states[run] = env.reset()[0] if result[2] or result[3] else result[0]
        return step


def drifting(form, width=2):
    """Noisy, off-centre, and with both kinds of episode end, so that every part of an update matters."""
    task = make_task(form, columns=3, width=width, centre=5, radius=2, time_limit=7, gamma=0.8)

    def rule(state, action, rng):
        push = 0 if form == "prediction" else np.mean(action) - (12 if form == "continuous" else 0.5)
        state = 5 + 0.8 * (state - 5) + 0.3 * push + rng.normal(size=3)
        return state, state[0] if form == "prediction" else np.tanh(state[0] - 5), rng.random() < 0.1

    return ProbeWorld(task, lambda rng: rng.normal(5, 2, 3), rule)
