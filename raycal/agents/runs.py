"""A batched agent's runs in lock-step, which can go on, be retuned, and be saved."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from raycal.agents.learner import Arrays, Params
from raycal.agents.trace import ABANDONED, GOES_ON, TERMINATED, TRUNCATED, Trace
from raycal.batch import Batch
from raycal.errors import InputError
from raycal.files import replacing
from raycal.kernels import kernel
from raycal.task import Task

if TYPE_CHECKING:
    from raycal.agents.builtin import BuiltIn

FORMAT = 1
RUNAWAY = 1000.0  # a value this many times beyond any possible return is divergence
LONGEST_HORIZON = 10_000


class Runs:
    """One independent run for each seed. `params` is one candidate, or one for each run."""

    def __init__(
        self,
        agent: BuiltIn,
        task: Task,
        params: Params | Sequence[Params],
        seeds: Sequence[int],
        weights: Arrays | None = None,
        device: str = "cpu",
    ) -> None:
        self._agent, self._task = agent, task
        self.params = [agent.check(task, run) for run in _each(params, len(seeds))]
        self._fixed = {name: value for name, value in self.params[0].items() if name not in agent.retunable}
        self.learner = agent.learner(task, self.params[0], seeds, device)
        self.retune(self.params)
        self.diverged = np.zeros(len(seeds), bool)
        # The size of reward that the learner's values are made of. A predictor's are scaled.
        self._largest_reward = np.ones(len(seeds))
        self._reward_scaling = 0.0, 1.0
        if task.target is None:
            self._largest_reward += abs(task.lowest_reward) + abs(self._fixed.get("initial_value", 0))
        else:
            self._reward_scaling = (
                float(task.scaling.centre[task.target]),
                float(task.scaling.radius[task.target]),
            )
        if weights is not None:
            self._start_from(weights)

    def retune(self, params: Params | Sequence[Params]) -> None:
        """Changes the hyperparameters that are given, from the next step on."""
        pairs = zip(self.params, _each(params, len(self.params)), strict=True)
        checked = [self._agent.check(self._task, old | dict(new)) for old, new in pairs]
        for name, value in self._fixed.items():
            if any(run[name] != value for run in checked):
                raise InputError(
                    f"{name!r} cannot change in mid-run or differ within a batch. "
                    f"For {self._agent.name}, these can: {', '.join(self._agent.retunable)}."
                )
        self.params = checked
        self.learner.retune(checked)
        gamma = np.array([run.get("gamma", self._task.gamma) for run in checked])
        self._runaway = RUNAWAY / np.maximum(1 - gamma, 1 / LONGEST_HORIZON)

    def advance(self, batch: Batch, steps: int, learn: bool = True) -> Trace:
        """Takes that many steps. Without `learn` the weights are frozen, but the agent still explores."""
        learner, predicts = self.learner, self._task.form == "prediction"
        trace = Trace.empty(len(self.params), steps)
        seen, stride = [], trace.stride
        with learner.working():
            for t in range(steps):
                states = batch.states.copy()
                if not t % stride:
                    seen.append(states)
                actions = learner.act(states)
                step = batch.step(actions)
                _record(t, *step[1:], trace.rewards, trace.ends, trace.outside)
                if predicts:
                    trace.predictions[:, t] = actions[:, 0]
                if self.watch(step.rewards) and learn:
                    learner.learn(states, actions, step)
        trace.diverged[:] = self.diverged
        trace.saw(seen, self._task.scaling)
        return trace

    def watch(self, rewards: np.ndarray) -> bool:
        """Flags the runs whose last values are not finite or have run away, and tells whether any is left."""
        values = self.learner.values
        return _watch(
            values, rewards, *self._reward_scaling, self._largest_reward, self._runaway, self.diverged
        )

    def save(self, path: str | Path) -> None:
        """Writes one file with the weights, optimiser state, replay and random streams."""
        arrays: dict[str, Any] = self.learner.state() | self._progress()
        with replacing(path) as file:
            np.savez(file, header=self._header(), **arrays)

    def load(self, path: str | Path) -> None:
        """Goes on from saved runs, but keeps this object's hyperparameters."""
        with np.load(path, allow_pickle=False) as saved:
            header = str(saved.get("header"))
            if header != self._header():
                raise InputError(
                    f"The checkpoint {path} holds {header}, but these runs are {self._header()}."
                )
            state = dict(saved)
        self.learner.restore(state)
        for name, array in self._progress().items():
            array[:] = state[name]

    def _progress(self) -> Arrays:
        streams = self.learner.streams.state
        return {"streams": streams, "diverged": self.diverged, "largest_reward": self._largest_reward}

    def _header(self) -> str:
        shape = {"runs": len(self.params), "columns": len(self._task.low)}
        return json.dumps({"format": FORMAT, "agent": self._agent.name} | shape | self._fixed)

    def _start_from(self, weights: Arrays) -> None:
        needed = {name: array.shape[1:] for name, array in self.learner.weights().items()}
        if {name: array.shape for name, array in weights.items()} != needed:
            raise InputError(
                f"The weights do not fit this {self._agent.name} agent. Pre-train it on the same columns and "
                f"with the same {', '.join(self._agent.architecture)}."
            )
        self.learner.set_weights(weights)


def _each(params: Params | Sequence[Params], runs: int) -> Sequence[Params]:
    if not isinstance(params, Mapping) and len(params) != runs:
        raise InputError(
            f"Got {len(params)} sets of hyperparameters for {runs} runs. Give one, or one for each."
        )
    return [params] * runs if isinstance(params, Mapping) else params


@kernel
def _record(
    t: int,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    outside: np.ndarray,
    all_rewards: np.ndarray,
    all_ends: np.ndarray,
    all_outside: np.ndarray,
) -> None:
    for run in range(len(rewards)):
        all_rewards[run, t], all_outside[run, t] = rewards[run], outside[run]
        if terminated[run]:
            all_ends[run, t] = ABANDONED if outside[run] else TERMINATED
        else:
            all_ends[run, t] = TRUNCATED if truncated[run] else GOES_ON


@kernel
def _watch(
    values: np.ndarray,
    rewards: np.ndarray,
    centre: float,
    radius: float,
    largest_reward: np.ndarray,
    runaway: np.ndarray,
    diverged: np.ndarray,
) -> bool:
    for run in range(len(values)):
        largest_reward[run] = max(largest_reward[run], abs(rewards[run] - centre) / radius)
        for value in values[run]:
            if not abs(value) <= runaway[run] * largest_reward[run]:
                diverged[run] = True
    return not diverged.all()
