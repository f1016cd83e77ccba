"""DQN (Mnih et al. 2015): epsilon-greedy Q-learning with replay, a target network and a squared error."""

from collections.abc import Sequence

import numpy as np
import torch

from raycal.agents.learner import Params
from raycal.agents.network import Pass
from raycal.agents.neural import NeuralLearner
from raycal.kernels import kernel
from raycal.streams import draw
from raycal.task import Task


class Dqn(NeuralLearner):
    def __init__(self, task: Task, params: Params, seeds: Sequence[int], device: str) -> None:
        choices = int(task.action_space.n)  # type: ignore[union-attr]
        super().__init__(task, params, seeds, device, action_width=choices)
        self._target_period = params["target_period"]
        # A taken action's entry is the factor in the mean squared error's gradient, and the others are zero.
        self._taken = np.eye(choices, dtype=np.float32) * np.float32(2 / self.batch_size)
        self._adam = self.train(q=[self.columns, *self.hidden, choices])
        self._target = self.target_of(self._adam.weights)
        self._q = Pass(self._adam.weights.layers["q"], self.replay.states)
        self._next_q = Pass(self._target.layers["q"], self.replay.next_states, borrow=self._q)
        self._backward = self._q.backward(self._adam.gradients.layers["q"])
        self.act_with(self._adam.weights.layers["q"])

    def retune(self, params: Sequence[Params]) -> None:
        super().retune(params)
        self._epsilon = np.array([run["epsilon"] for run in params], float)
        self._gamma = self.per_run([run["gamma"] for run in params])

    def act(self, states: np.ndarray) -> np.ndarray:
        self.values = self.evaluate(states)
        return _epsilon_greedy(self.values, self._epsilon, self.streams.state)

    def encode(self, actions: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._taken.take(actions, 0), rewards

    def update(self) -> None:
        sample = self.replay
        best_next = self._next_q.forward().amax(2, keepdim=True)
        targets = torch.addcmul(sample.rewards, best_next.mul_(self._gamma), sample.goes_on)
        torch.sub(self._q.forward(), targets, out=self._backward.slope).mul_(sample.actions)
        self._backward()
        self._adam.step()
        if self.updates % self._target_period == 0:
            self._target.flat.copy_(self._adam.weights.flat)


@kernel
def _epsilon_greedy(values: np.ndarray, epsilon: np.ndarray, streams: np.ndarray) -> np.ndarray:
    actions = np.empty(len(values), np.int64)
    for run in range(len(values)):
        # Both are always drawn, so that candidates with different epsilons keep meeting the same luck.
        explores, choice = draw(streams, run) < epsilon[run], int(draw(streams, run) * values.shape[1])
        actions[run] = choice if explores else np.argmax(values[run])
    return actions
