"""The bases of agents with networks: `NeuralLearner` for any, and `OffPolicyLearner` for one with replay."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
import torch

from raycal.agents.engine.adam import Adam
from raycal.agents.engine.mlp import DeviceBuffer, ForwardPass, Networks, scale_inputs
from raycal.agents.engine.replay_buffer import ReplayBuffer
from raycal.agents.learner import Arrays, Learner, Params
from raycal.agents.params import widths
from raycal.batch import Ints, Step
from raycal.logs.log import Log
from raycal.streams import Streams
from raycal.tasks.task import Task
from raycal.threads import torch_threads


class NeuralLearner(Learner):
    """Keeps an agent's networks, target networks and optimisers, so that they are retuned and saved."""

    def __init__(self, task: Task, params: Params, seeds: Ints, device: str) -> None:
        super().__init__(task, params, seeds, device)
        self.device, self.columns, self.hidden = device, len(task.low), widths(params["hidden"])
        self.optimisers: list[Adam] = []
        self._weight_streams = Streams(seeds, "weights")
        self._targets: list[tuple[Networks, Networks]] = []
        self._inputs = DeviceBuffer((self.runs, 1, 1 + self.columns), device)
        self._input_rows = self._inputs.array[:, 0]

    def add_networks(self, **layers: list[int]) -> Adam:
        """New networks, by the widths of their layers. Gives the one optimiser that holds them."""
        networks = Networks(layers, self.runs, self.device)
        networks.initialise(self._weight_streams)
        self.optimisers.append(Adam(networks))
        return self.optimisers[-1]

    def add_target(self, networks: Networks) -> Networks:
        """Target networks, which start as a copy of these."""
        target = networks.zeros()
        target.flat.copy_(networks.flat)
        self._targets.append((target, networks))
        return target

    def act_with(self, layers: list[torch.Tensor]) -> None:
        """Names the network that `evaluate` runs."""
        self._outputs = DeviceBuffer((self.runs, 1, layers[-1].shape[2]), self.device)
        self._acting = ForwardPass(layers, self._inputs.tensor, self._outputs.tensor)

    def evaluate(self, states: np.ndarray) -> np.ndarray:
        """The acting network's outputs [runs, outputs] for one state a run. The next call overwrites them."""
        scale_inputs(self._input_rows, states, self.task.scaling.centre, self.task.scaling.radius)
        self._inputs.push()
        self._acting()
        return self._outputs.pull()[:, 0]

    def per_run(self, values: Sequence[float]) -> torch.Tensor:
        """A hyperparameter of each run, shaped to broadcast over [runs, batch, outputs]."""
        return torch.tensor(values, dtype=torch.float32, device=self.device).view(-1, 1, 1)

    def running(self) -> AbstractContextManager[None]:
        """On one thread: an update is too small to share, and on a busy machine waiting costs far more."""
        return torch_threads(1)

    def retune(self, params: Sequence[Params]) -> None:
        for optimiser in self.optimisers:
            optimiser.lr = [run["lr"] for run in params]

    def _layers(self) -> dict[str, torch.Tensor]:
        return {name: layer for adam in self.optimisers for name, layer in adam.weights.named().items()}

    def weights(self) -> Arrays:
        return {name: layer.cpu().numpy().copy() for name, layer in self._layers().items()}

    def set_weights(self, weights: Arrays) -> None:
        for name, layer in self._layers().items():
            layer.copy_(torch.tensor(weights[name]))
        for target, networks in self._targets:
            target.flat.copy_(networks.flat)

    def _buffers(self) -> dict[str, torch.Tensor]:
        buffers = {f"target{i}": target.flat for i, (target, _) in enumerate(self._targets)}
        for i, adam in enumerate(self.optimisers):
            buffers[f"weights{i}"] = adam.weights.flat
            buffers[f"moments{i}"], buffers[f"count{i}"] = adam.moments, adam.count
        return buffers

    def state_dict(self) -> Arrays:
        return {name: buffer.cpu().numpy() for name, buffer in self._buffers().items()}

    def load_state_dict(self, state: Arrays) -> None:
        for name, buffer in self._buffers().items():
            buffer.copy_(torch.from_numpy(state[name]))


class OffPolicyLearner(NeuralLearner):
    """Stores each transition in a replay buffer, and after the warm-up makes one update a step."""

    def __init__(self, task: Task, params: Params, seeds: Ints, device: str, action_width: int) -> None:
        super().__init__(task, params, seeds, device)
        self.batch_size, self._warmup, self.updates = params["batch_size"], params["warmup"], 0
        sizes = params["buffer_size"], self.batch_size
        self.replay = ReplayBuffer(self.runs, task.scaling, action_width, *sizes, device)

    @abstractmethod
    def encode(self, actions: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Actions [n, action width] and rewards as the replay holds them."""

    @abstractmethod
    def update(self, batch: ReplayBuffer) -> None:
        """One gradient step on the minibatch that the replay has just drawn."""

    def learn(self, states: np.ndarray, actions: np.ndarray, step: Step) -> None:
        encoded = self.encode(actions, step.rewards)
        self.replay.add(states, *encoded, step.next_states, step.terminated, step.truncated)
        if self.replay.added >= self._warmup:
            self._sample_and_update()

    def learn_offline(self, log: Log, updates: int) -> None:
        assert log.rewards is not None
        chosen, capacity = np.arange(log.transitions), self.replay.capacity
        if log.transitions > capacity:  # a fresh sample at each call, so that a long log needs no copy
            chosen = (self.streams.uniform(capacity)[0] * log.transitions).astype(int)
        rows, ends = log.rows[chosen], (log.terminal[chosen], log.truncated[chosen])
        actions = np.zeros((len(chosen), 1), np.float32) if log.actions is None else log.actions[chosen]
        encoded = self.encode(actions, log.rewards[chosen])
        self.replay.fill(log.states[rows], *encoded, log.states[rows + 1], *ends)
        for _ in range(updates):
            self._sample_and_update()

    def _sample_and_update(self) -> None:
        self.replay.sample(self.streams)
        self.updates += 1
        # Adam's moments for a dead unit decay into denormals, which are slow. Flushing them is kept to
        # the update, since it can crash other libraries, such as SciPy's k-d tree.
        torch.set_flush_denormal(True)
        try:
            self.update(self.replay)
        finally:
            torch.set_flush_denormal(False)

    def state_dict(self) -> Arrays:
        counts = np.array([self.replay.added, self.updates])
        return super().state_dict() | {"replay": self.replay.rows[:, : len(self.replay)], "counts": counts}

    def load_state_dict(self, state: Arrays) -> None:
        super().load_state_dict(state)
        self.replay.rows = np.ascontiguousarray(state["replay"])
        self.replay.added, self.updates = state["counts"].tolist()
