"""Soft actor-critic (Haarnoja et al. 2018): a squashed Gaussian policy, twin critics, and a temperature."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from raycal.agents.learner import Params
from raycal.agents.network import Mirror, Pass
from raycal.agents.neural import NeuralLearner
from raycal.task import Task

LOG_STD = (-5.0, 2.0)
FIRST_TEMPERATURE = 0.25  # where a learned one starts
CRITICS = ("critic1", "critic2")


class Sac(NeuralLearner):
    def __init__(self, task: Task, params: Params, seeds: Sequence[int], device: str) -> None:
        self._low, self._high = task.action_space.low, task.action_space.high  # type: ignore[union-attr]
        self._centre, self._radius = (self._low + self._high) / 2, (self._high - self._low) / 2
        self._width = width = len(self._low)
        super().__init__(task, params, seeds, device, action_width=width)
        sample = self.replay
        # A layer without inputs is one bias: the temperature's logarithm.
        self._policy = self.train(actor=[self.columns, *self.hidden, 2 * width], temperature=[0, 1])
        actor, (self._log_temperature,) = self._policy.weights.layers.values()
        actor_gradients, (self._temperature_gradient,) = self._policy.gradients.layers.values()
        self._log_temperature.fill_(math.log(FIRST_TEMPERATURE))
        self._actor = Pass(actor, sample.states)
        self._next_actor = Pass(actor, sample.next_states, borrow=self._actor)
        self._actor_backward = self._actor.backward(actor_gradients)
        self.act_with(actor)

        self._critics = self.train(**{name: [self.columns + width, *self.hidden, 1] for name in CRITICS})
        self._target = self.target_of(self._critics.weights)
        self._q = [Pass(self._critics.weights.layers[name], sample.state_actions) for name in CRITICS]
        self._next_q = [
            Pass(self._target.layers[name], sample.next_state_actions, borrow=self._actor) for name in CRITICS
        ]
        self._action_slopes = torch.zeros(2, self.runs, self.batch_size, width, device=device)
        gradients = self._critics.gradients.layers
        self._to_weights = [q.backward(gradients[name]) for q, name in zip(self._q, CRITICS, strict=True)]
        self._to_actions = [q.backward(last_inputs=self._action_slopes[i]) for i, q in enumerate(self._q)]
        self._watched = Mirror((self.runs, 1), device)

    def retune(self, params: Sequence[Params]) -> None:
        super().retune(params)
        self._gamma, self._tau = (self.per_run([run[name] for run in params]) for name in ("gamma", "tau"))
        self._fixed = self.per_run(
            [-1 if run["temperature"] == "auto" else run["temperature"] for run in params]
        )
        self._learned = self._fixed < 0

    def act(self, states: np.ndarray) -> np.ndarray:
        outputs = self.evaluate(states)
        self.values = np.concatenate([outputs, self._watched.pull()], 1)
        mean, log_std = outputs[:, : self._width], outputs[:, self._width :].clip(*LOG_STD)
        squashed = np.tanh(mean + np.exp(log_std) * self.streams.normal(self._width))
        return np.fmin(np.fmax(self._centre + self._radius * squashed, self._low), self._high)  # never NaN

    def encode(self, actions: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (actions - self._centre) / np.where(self._radius > 0, self._radius, 1), rewards

    def update(self) -> None:
        noise = torch.from_numpy(self.streams.normal(2 * self.batch_size * self._width)).to(self.device)
        next_noise, noise = noise.view(self.runs, 2, self.batch_size, self._width).unbind(1)
        temperature = torch.where(self._learned, self._log_temperature.exp(), self._fixed)
        self._update_critics(next_noise, temperature)
        self._update_policy(noise, temperature)
        self._target.flat.lerp_(self._critics.weights.flat, self._tau[:, 0])

    def _draw(self, outputs: torch.Tensor, noise: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Squashed actions, their log probability, the slope of tanh, and the noise after scaling."""
        log_std = outputs[..., self._width :].clamp(*LOG_STD)
        offsets = log_std.exp().mul_(noise)
        actions = (offsets + outputs[..., : self._width]).tanh_()
        squash = 1 - actions * actions
        surprise = (squash + 1e-6).log_().add_(log_std).add_((noise * noise).mul_(0.5))
        log_probability = -0.5 * self._width * math.log(2 * math.pi) - surprise.sum(2, keepdim=True)
        return actions, log_probability, squash, offsets

    def _update_critics(self, noise: torch.Tensor, temperature: torch.Tensor) -> None:
        sample = self.replay
        actions, log_probability, *_ = self._draw(self._next_actor.forward(), noise)
        sample.next_actions.copy_(actions)
        next_values = torch.minimum(*(q.forward() for q in self._next_q)).sub_(
            log_probability.mul_(temperature)
        )
        targets = torch.addcmul(sample.rewards, next_values.mul_(self._gamma), sample.goes_on)
        for q, backward in zip(self._q, self._to_weights, strict=True):
            torch.sub(q.forward(), targets, out=backward.slope).mul_(2 / self.batch_size)
            backward()
        self._critics.step()
        self._watched.tensor.copy_(targets[:, 0])

    def _update_policy(self, noise: torch.Tensor, temperature: torch.Tensor) -> None:
        """Descends the mean of: temperature x log probability - the lower critic's value."""
        outputs = self._actor.forward()
        actions, log_probability, squash, offsets = self._draw(outputs, noise)
        self.replay.actions.copy_(actions)
        first, second = (q.forward() for q in self._q)
        self._to_actions[0].slope.copy_(first <= second)
        self._to_actions[1].slope.copy_(first > second)
        for backward in self._to_actions:
            backward()
        entropy_slope = (actions * (2 * temperature)).div_(squash + 1e-6)
        mean_slope = entropy_slope.sub_(self._action_slopes[0]).sub_(self._action_slopes[1]).mul_(squash)
        log_std = outputs[..., self._width :]
        log_std_slope = offsets.mul_(mean_slope).sub_(temperature).mul_(log_std == log_std.clamp(*LOG_STD))
        torch.cat([mean_slope, log_std_slope], 2, out=self._actor_backward.slope).div_(self.batch_size)
        self._actor_backward()
        # A learned temperature steers the entropy towards -1 for each action column.
        excess_entropy = self._width - log_probability.mean(1, keepdim=True)
        torch.mul(excess_entropy, self._learned, out=self._temperature_gradient)
        self._policy.step()
