"""TD(0) with replay for a general value function (Coblin 6.1.2, 6.2.2).

The network learns the discounted mean of the target's scaled readings, which is near [-1, 1] for any gamma.
"""

from collections.abc import Sequence

import numpy as np
import torch

from raycal.agents.learner import Params
from raycal.agents.network import Pass
from raycal.agents.neural import NeuralLearner
from raycal.task import Task


class Td(NeuralLearner):
    def __init__(self, task: Task, params: Params, seeds: Sequence[int], device: str) -> None:
        super().__init__(task, params, seeds, device, action_width=0)
        self._centre, self._radius = task.scaling.centre[task.target], task.scaling.radius[task.target]
        self._adam = self.train(v=[self.columns, *self.hidden, 1])
        self._layers_of_v = self._adam.weights.layers["v"]
        self._v = Pass(self._layers_of_v, self.replay.states)
        self._next_v = Pass(self._layers_of_v, self.replay.next_states, borrow=self._v)
        self._backward = self._v.backward(self._adam.gradients.layers["v"])
        # Nothing follows a termination, and a reading of zero is not zero once scaled.
        self._final_value = torch.tensor(-self._centre / self._radius, device=device)
        self.act_with(self._layers_of_v)

    def act(self, states: np.ndarray) -> np.ndarray:
        self.values = self.evaluate(states)
        return self._unscale(self.values)

    def predict(self, states: np.ndarray) -> np.ndarray:
        """A single run's predictions for many states at once."""
        inputs = np.insert(self.task.scaling.clipped(states), 0, 1, axis=1)
        values = Pass(self._layers_of_v, torch.from_numpy(inputs[None]).to(self.device)).forward()
        return self._unscale(values.cpu().numpy()[0, :, 0])

    def _unscale(self, values: np.ndarray) -> np.ndarray:
        bounded = np.fmin(np.fmax(values, -1e12), 1e12)  # far past divergence, and never NaN
        return (bounded * self._radius + self._centre) / np.float32(1 - self.task.gamma)

    def encode(self, actions: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return actions[:, :0], (rewards - self._centre) / self._radius

    def update(self) -> None:
        sample = self.replay
        next_values = torch.lerp(self._final_value, self._next_v.forward(), sample.goes_on)
        targets = torch.lerp(sample.rewards, next_values, self.task.gamma)
        torch.sub(self._v.forward(), targets, out=self._backward.slope).mul_(2 / self.batch_size)
        self._backward()
        self._adam.step()
