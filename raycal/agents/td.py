"""TD(0) with replay for a general value function (Coblin 6.1.2, 6.2.2).

The network learns the discounted mean of the target's scaled readings, which is near [-1, 1] for any gamma.

target = (1 - gamma) * reading + gamma * V(s')
loss   = mean over the batch of (V(s) - target) ** 2, with no gradient through the target
"""

from collections.abc import Sequence

import numpy as np
import torch

from raycal.agents.engine.learners import OffPolicyLearner
from raycal.agents.engine.mlp import ForwardPass
from raycal.agents.engine.replay_buffer import ReplayBuffer
from raycal.agents.learner import Params
from raycal.tasks.task import Task


class Td(OffPolicyLearner):
    def __init__(self, task: Task, params: Params, seeds: Sequence[int], device: str) -> None:
        super().__init__(task, params, seeds, device, action_width=0)
        self._centre, self._radius = task.scaling.centre[task.target], task.scaling.radius[task.target]
        self._adam = self.add_networks(v=[self.columns, *self.hidden, 1])
        self._v_layers = self._adam.weights.layers["v"]
        self._v = ForwardPass(self._v_layers, self.replay.states)
        self._next_v = ForwardPass(self._v_layers, self.replay.next_states, share=self._v)
        self._backward = self._v.backward(self._adam.gradients.layers["v"])
        # Nothing follows a termination, and a reading of zero is not zero once scaled.
        self._terminal_value = torch.tensor(-self._centre / self._radius, device=device)
        self.act_with(self._v_layers)

    def act(self, states: np.ndarray) -> np.ndarray:
        self.values = self.evaluate(states)
        return self._unscale(self.values)

    def predict(self, states: np.ndarray) -> np.ndarray:
        """A single run's predictions for many states at once."""
        inputs = np.insert(self.task.scaling.clipped(states), 0, 1, axis=1)
        values = ForwardPass(self._v_layers, torch.from_numpy(inputs[None]).to(self.device))()
        return self._unscale(values.cpu().numpy()[0, :, 0])

    def _unscale(self, values: np.ndarray) -> np.ndarray:
        bounded = np.fmin(np.fmax(values, -1e12), 1e12)  # far past divergence, and never NaN
        return (bounded * self._radius + self._centre) / np.float32(1 - self.task.gamma)

    def encode(self, actions: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return actions[:, :0], (rewards - self._centre) / self._radius

    def update(self, batch: ReplayBuffer) -> None:
        next_values = torch.lerp(self._terminal_value, self._next_v(), batch.not_terminated)
        targets = torch.lerp(batch.rewards, next_values, self.task.gamma)
        # The loss's gradient for V is 2 / batch_size times the TD error.
        torch.sub(self._v(), targets, out=self._backward.output_grad).mul_(2 / self.batch_size)
        self._backward()
        self._adam.step()
