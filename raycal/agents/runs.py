"""A batched agent's runs in lock-step, which can go on, be retuned, and be saved."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from raycal.agents.agent import AgentKind
from raycal.agents.learner import Arrays, Learner, Params
from raycal.batch import Batch, BatchWithPast, Ints
from raycal.errors import InputError
from raycal.files import replacing
from raycal.kernels import kernel
from raycal.tasks.history import ABANDONED, ONGOING, TERMINATED, TRUNCATED, RunHistory
from raycal.tasks.task import Task

FORMAT = 2  # of a checkpoint
DIVERGENCE_RATIO = 1000.0  # a value this many times beyond any possible return is divergence
MAX_HORIZON = 10_000
RunParams = Params | Sequence[Params]  # one for all runs, or one for each


class Runs:
    """One independent run for each seed."""

    def __init__(
        self,
        agent: AgentKind,
        learner: type[Learner],
        task: Task,
        params: RunParams,
        seeds: Ints,
        device: str,
    ) -> None:
        self._agent, self._past, task = agent, task.past, task.with_past
        self._task = task
        self._seen: BatchWithPast | None = None
        self.params = [agent.check(task, run) for run in _per_run(params, len(seeds))]
        self._fixed = {name: value for name, value in self.params[0].items() if name not in agent.retunable}
        self.learner = learner(task, self.params[0], seeds, device)
        self.retune(self.params)
        self.diverged = np.zeros(len(seeds), bool)
        # The size of reward that the learner's values are made of. A predictor's are scaled.
        self._largest_reward, scaling, target = np.ones(len(seeds)), task.scaling, task.target
        self._reward_scaling = 0.0, 1.0
        if target is None:
            self._largest_reward += abs(task.lowest_reward) + abs(self._fixed.get("initial_value", 0))
        else:
            self._reward_scaling = float(scaling.centre[target]), float(scaling.radius[target])

    def retune(self, params: RunParams) -> None:
        """Changes the hyperparameters that are given, from the next step on."""
        pairs = zip(self.params, _per_run(params, len(self.params)), strict=True)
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
        self._value_bound = DIVERGENCE_RATIO / np.maximum(1 - gamma, 1 / MAX_HORIZON)

    def advance(self, batch: Batch, steps: int, learn: bool = True) -> RunHistory:
        """Takes that many steps. Without `learn` the weights are frozen, but the agent still explores."""
        if self._past:
            if self._seen is None or self._seen.batch is not batch:
                self._seen = BatchWithPast(batch, self._past)
            batch = self._seen
        learner, predicts = self.learner, self._task.predicts
        history = RunHistory.empty(len(self.params), steps)
        sampled_states, stride = [], history.stride
        with learner.running():
            for t in range(steps):
                states = batch.states.copy()
                if not t % stride:
                    sampled_states.append(states)
                actions = learner.act(states)
                step = batch.step(actions)
                _record(t, step[1:], history.rewards, history.ends, history.outside)
                if predicts:
                    history.predictions[:, t] = actions[:, 0]
                if self.check_divergence(step.rewards) and learn:
                    learner.learn(states, actions, step)
        history.diverged[:] = self.diverged
        history.set_variance(sampled_states, self._task.scaling)
        return history

    def check_divergence(self, rewards: np.ndarray) -> bool:
        """Flags the runs whose last values are not finite or are far too large. True if any run is left."""
        scale = *self._reward_scaling, self._largest_reward, self._value_bound
        return _flag_diverged(self.learner.values, rewards, scale, self.diverged)

    def save(self, path: str | Path) -> None:
        """Writes one file with the weights, optimiser state, replay and random streams."""
        arrays: dict[str, Any] = self.learner.state_dict() | self._progress()
        with replacing(path) as file:
            np.savez(file, header=self._header(FORMAT), **arrays)

    def load(self, path: str | Path) -> None:
        """Goes on from saved runs, but keeps this object's hyperparameters."""
        with np.load(path, allow_pickle=False) as saved:
            header = str(saved.get("header"))
            if header not in (self._header(FORMAT), self._header(1)):
                raise InputError(
                    f"The checkpoint {path} holds {header}, but these runs are {self._header(FORMAT)}."
                )
            state = dict(saved)
        if header == self._header(1) and "replay" in state:
            state["replay"] = _replay_from_format_1(state["replay"], self._task)
        self.learner.load_state_dict(state)
        for name, array in self._progress().items():
            array[:] = state[name]

    def _progress(self) -> Arrays:
        streams = self.learner.streams.state
        return {"streams": streams, "diverged": self.diverged, "largest_reward": self._largest_reward}

    def _header(self, version: int) -> str:
        shape = {"runs": len(self.params), "columns": len(self._task.low)}
        return json.dumps({"format": version, "agent": self._agent.name} | shape | self._fixed)

    def start_from(self, weights: Arrays) -> Self:
        """Give every run these pre-trained weights."""
        needed = {name: array.shape[1:] for name, array in self.learner.weights().items()}
        if {name: array.shape for name, array in weights.items()} != needed:
            raise InputError(
                f"The weights do not fit this {self._agent.name} agent. Pre-train it on the same columns and "
                f"with the same {', '.join(self._agent.architecture)}."
            )
        self.learner.set_weights(weights)
        return self


def _replay_from_format_1(rows: np.ndarray, task: Task) -> np.ndarray:
    """It kept no `truncated`, and its one-hot actions were scaled by 2 / batch_size."""
    if task.form == "discrete":
        actions = rows[..., 1 + len(task.low) : rows.shape[2] // 2 - 1]
        actions[...] = actions > 0
    return np.pad(rows, [(0, 0), (0, 0), (0, 1)])


def _per_run(params: RunParams, runs: int) -> Sequence[Params]:
    if not isinstance(params, Mapping) and len(params) != runs:
        raise InputError(
            f"Got {len(params)} sets of hyperparameters for {runs} runs. Give one, or one for each."
        )
    return [params] * runs if isinstance(params, Mapping) else params


@kernel
def _record(t: int, step: tuple, rewards: np.ndarray, ends: np.ndarray, outside: np.ndarray) -> None:
    step_rewards, terminated, truncated, ood = step
    for run in range(len(rewards)):
        rewards[run, t], outside[run, t] = step_rewards[run], ood[run]
        if terminated[run]:
            ends[run, t] = ABANDONED if ood[run] else TERMINATED
        else:
            ends[run, t] = TRUNCATED if truncated[run] else ONGOING


@kernel
def _flag_diverged(values: np.ndarray, rewards: np.ndarray, scale: tuple, diverged: np.ndarray) -> bool:
    centre, radius, largest_reward, value_bound = scale
    for run in range(len(values)):
        largest_reward[run] = max(largest_reward[run], abs(rewards[run] - centre) / radius)
        for value in values[run]:
            if not abs(value) <= value_bound[run] * largest_reward[run]:
                diverged[run] = True
    return not diverged.all()
