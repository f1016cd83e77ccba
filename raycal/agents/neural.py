"""What DQN, SAC and TD(0) share: networks, Adam, a replay buffer, and one update per step."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from raycal.agents.learner import Arrays, Learner, Params
from raycal.agents.network import Adam, Mirror, Networks, Pass
from raycal.agents.params import widths
from raycal.agents.replay import Replay, scale_inputs
from raycal.batch import Step
from raycal.logs.log import Log
from raycal.streams import Streams
from raycal.task import Task


class NeuralLearner(Learner):
    def __init__(
        self, task: Task, params: Params, seeds: Sequence[int], device: str, action_width: int
    ) -> None:
        super().__init__(task, params, seeds, device)
        self.device, self.columns, self.batch_size = device, len(task.low), params["batch_size"]
        self.hidden = widths(params["hidden"])
        self.replay = Replay(
            self.runs, task.scaling, action_width, params["buffer_size"], self.batch_size, device
        )
        self.optimisers: list[Adam] = []
        self.updates = 0
        self._warmup, self._capacity = params["warmup"], params["buffer_size"]
        self._initial = Streams(seeds, "weights")
        self._targets: list[tuple[Networks, Networks]] = []
        self._inputs = Mirror((self.runs, 1, 1 + self.columns), device)
        self._input_rows = self._inputs.array[:, 0]

    @abstractmethod
    def encode(self, actions: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Actions and rewards as the replay holds them."""

    @abstractmethod
    def update(self) -> None:
        """One update from the replay's current sample."""

    def train(self, **layers: list[int]) -> Adam:
        """New networks, by the widths of their layers, under one optimiser."""
        networks = Networks(layers, self.runs, self.device)
        networks.randomise(self._initial)
        self.optimisers.append(Adam(networks))
        return self.optimisers[-1]

    def target_of(self, networks: Networks) -> Networks:
        target = networks.zeros()
        target.flat.copy_(networks.flat)
        self._targets.append((target, networks))
        return target

    def act_with(self, layers: list[torch.Tensor]) -> None:
        """Names the network that `evaluate` runs."""
        self._outputs = Mirror((self.runs, 1, layers[-1].shape[2]), self.device)
        self._acting = Pass(layers, self._inputs.tensor, self._outputs.tensor)

    def evaluate(self, states: np.ndarray) -> np.ndarray:
        """[runs, outputs], overwritten by the next call."""
        scale_inputs(self._input_rows, states, self.task.scaling.centre, self.task.scaling.radius)
        self._inputs.push()
        self._acting.forward()
        return self._outputs.pull()[:, 0]

    def per_run(self, values: Sequence[float]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device).view(-1, 1, 1)

    @contextmanager
    def working(self) -> Iterator[None]:
        """On one thread: an update is too small to share, and on a busy machine waiting costs far more."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)

    def retune(self, params: Sequence[Params]) -> None:
        for optimiser in self.optimisers:
            optimiser.lr = [run["lr"] for run in params]

    def learn(self, states: np.ndarray, actions: np.ndarray, step: Step) -> None:
        self.replay.add(states, *self.encode(actions, step.rewards), step.next_states, step.terminated)
        if self.replay.added >= self._warmup:
            self._sample_and_update()

    def study(self, log: Log, updates: int) -> None:
        assert log.rewards is not None
        chosen = np.arange(log.transitions)
        if log.transitions > self._capacity:  # a fresh sample at each call, so that a long log needs no copy
            chosen = (self.streams.uniform(self._capacity)[0] * log.transitions).astype(int)
        rows = log.rows[chosen]
        actions = np.zeros((len(chosen), 1), np.float32) if log.actions is None else log.actions[chosen]
        encoded = self.encode(actions, log.rewards[chosen])
        self.replay.fill(log.states[rows], *encoded, log.states[rows + 1], log.terminal[chosen])
        for _ in range(updates):
            self._sample_and_update()

    def _sample_and_update(self) -> None:
        self.replay.sample(self.streams)
        self.updates += 1
        # Adam's moments for a dead unit decay into denormals, which are slow. Flushing them is kept to
        # the update, since it can crash other libraries, such as SciPy's k-d tree.
        torch.set_flush_denormal(True)
        try:
            self.update()
        finally:
            torch.set_flush_denormal(False)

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
            buffers |= {
                f"weights{i}": adam.weights.flat,
                f"moments{i}": adam.moments,
                f"count{i}": adam.count,
            }
        return buffers

    def state(self) -> Arrays:
        return {name: buffer.cpu().numpy() for name, buffer in self._buffers().items()} | {
            "replay": self.replay.rows[:, : len(self.replay)],
            "counts": np.array([self.replay.added, self.updates]),
        }

    def restore(self, state: Arrays) -> None:
        for name, buffer in self._buffers().items():
            buffer.copy_(torch.from_numpy(state[name]))
        self.replay.rows = np.ascontiguousarray(state["replay"])
        self.replay.added, self.updates = state["counts"].tolist()
