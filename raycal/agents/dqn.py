"""DQN (Mnih et al. 2015): epsilon-greedy Q-learning with replay, a target network and a squared error.

target = r + gamma * max over a' of Q_target(s', a'), or r alone after a termination
loss   = mean over the batch of (Q(s, a) - target) ** 2
"""

from collections.abc import Sequence

import numpy as np
import torch

from raycal.agents.engine.learners import OffPolicyLearner
from raycal.agents.engine.mlp import ForwardPass
from raycal.agents.engine.replay_buffer import ReplayBuffer
from raycal.agents.learner import Params
from raycal.kernels import kernel
from raycal.streams import draw
from raycal.tasks.task import Task


class Dqn(OffPolicyLearner):
    def __init__(self, task: Task, params: Params, seeds: Sequence[int], device: str) -> None:
        choices = int(task.action_space.n)  # type: ignore[union-attr]
        super().__init__(task, params, seeds, device, action_width=choices)
        self._target_period = params["target_period"]
        self._one_hot = np.eye(choices, dtype=np.float32)
        self._loss_scale = torch.tensor(2 / self.batch_size, device=device)
        self._adam = self.add_networks(q=[self.columns, *self.hidden, choices])
        self._target = self.add_target(self._adam.weights)
        self._q = ForwardPass(self._adam.weights.layers["q"], self.replay.states)
        self._next_q = ForwardPass(self._target.layers["q"], self.replay.next_states, share=self._q)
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
        return self._one_hot.take(actions, 0), rewards

    def update(self, batch: ReplayBuffer) -> None:
        best_next = self._next_q().amax(2, keepdim=True)
        targets = torch.addcmul(batch.rewards, best_next.mul_(self._gamma), batch.not_terminated)
        # The loss's gradient for Q is 2 / batch_size times the TD error at the action taken, and else 0.
        td_errors = torch.sub(self._q(), targets, out=self._backward.output_grad).mul_(batch.actions)
        td_errors.mul_(self._loss_scale)
        self._backward()
        self._adam.step()
        if self.updates % self._target_period == 0:
            self._target.flat.copy_(self._adam.weights.flat)


@kernel
def _epsilon_greedy(values: np.ndarray, epsilon: np.ndarray, streams: np.ndarray) -> np.ndarray:
    actions = np.empty(len(values), np.int64)
    for run in range(len(values)):
        # Both are always drawn, so that candidates with different epsilons meet the same random numbers.
        explores, choice = draw(streams, run) < epsilon[run], int(draw(streams, run) * values.shape[1])
        actions[run] = choice if explores else np.argmax(values[run])
    return actions
