"""Soft actor-critic (Haarnoja et al. 2018): a squashed Gaussian policy, twin critics, and a temperature.

With a' drawn from the policy at s', and a~ drawn afresh at s:

target           = r + gamma * (min Q_target(s', a') - temperature * log pi(a' | s'))
critic loss      = mean of (Q(s, a) - target) ** 2, for each critic
actor loss       = mean of temperature * log pi(a~ | s) - min Q(s, a~)
temperature loss = log temperature * (entropy - target entropy)
"""

import math
from collections.abc import Sequence

import numpy as np
import torch

from raycal.agents.engine.learners import OffPolicyLearner
from raycal.agents.engine.mlp import DeviceBuffer, ForwardPass
from raycal.agents.engine.replay_buffer import ReplayBuffer
from raycal.agents.learner import Params
from raycal.tasks.task import Task

LOG_STD = (-5.0, 2.0)
INITIAL_TEMPERATURE = 0.25  # where a learned one starts


class Sac(OffPolicyLearner):
    def __init__(self, task: Task, params: Params, seeds: Sequence[int], device: str) -> None:
        self._low, self._high = task.action_space.low, task.action_space.high  # type: ignore[union-attr]
        self._centre, self._radius = (self._low + self._high) / 2, (self._high - self._low) / 2
        self._width = width = len(self._low)
        super().__init__(task, params, seeds, device, action_width=width)
        batch = self.replay
        # A layer without inputs is one bias: the temperature's logarithm.
        self._policy = self.add_networks(actor=[self.columns, *self.hidden, 2 * width], temperature=[0, 1])
        actor, (self._log_temperature,) = self._policy.weights.layers.values()
        actor_gradients, (self._temperature_gradient,) = self._policy.gradients.layers.values()
        self._log_temperature.fill_(math.log(INITIAL_TEMPERATURE))
        self._actor = ForwardPass(actor, batch.states)
        self._next_actor = ForwardPass(actor, batch.next_states, share=self._actor)
        self._actor_backward = self._actor.backward(actor_gradients)
        self.act_with(actor)

        shape = [self.columns + width, *self.hidden, 1]
        self._critics = self.add_networks(critic1=shape, critic2=shape)
        self._target = self.add_target(self._critics.weights)
        critics, gradients = self._critics.weights.layers.values(), self._critics.gradients.layers.values()
        targets = self._target.layers.values()
        self._q = [ForwardPass(critic, batch.state_actions) for critic in critics]
        self._next_q = [ForwardPass(own, batch.next_state_actions, share=self._actor) for own in targets]
        self._action_grads = grads = torch.zeros(2, self.runs, self.batch_size, width, device=device)
        self._weights_backward = [q.backward(own) for q, own in zip(self._q, gradients, strict=True)]
        self._actions_backward = [q.backward(last_inputs=own) for q, own in zip(self._q, grads, strict=True)]
        self._last_target = DeviceBuffer((self.runs, 1), device)

    def retune(self, params: Sequence[Params]) -> None:
        super().retune(params)
        self._gamma, self._tau = (self.per_run([run[name] for run in params]) for name in ("gamma", "tau"))
        fixed = self.per_run([-1 if run["temperature"] == "auto" else run["temperature"] for run in params])
        self._fixed_temperature, self._auto = fixed, fixed < 0

    def act(self, states: np.ndarray) -> np.ndarray:
        outputs = self.evaluate(states)
        self.values = np.concatenate([outputs, self._last_target.pull()], 1)
        mean, log_std = outputs[:, : self._width], outputs[:, self._width :].clip(*LOG_STD)
        squashed = np.tanh(mean + np.exp(log_std) * self.streams.normal(self._width))
        return np.fmin(np.fmax(self._centre + self._radius * squashed, self._low), self._high)  # never NaN

    def encode(self, actions: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (actions - self._centre) / np.where(self._radius > 0, self._radius, 1), rewards

    def update(self, batch: ReplayBuffer) -> None:
        noise = torch.from_numpy(self.streams.normal(2 * self.batch_size * self._width)).to(self.device)
        next_noise, noise = noise.view(self.runs, 2, self.batch_size, self._width).unbind(1)
        temperature = torch.where(self._auto, self._log_temperature.exp(), self._fixed_temperature)
        self._update_critics(batch, next_noise, temperature)
        self._update_actor(batch, noise, temperature)
        self._target.flat.lerp_(self._critics.weights.flat, self._tau[:, 0])

    def _sample_actions(self, outputs: torch.Tensor, noise: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Squashed actions, their log probability, the derivative of tanh, and the noise after scaling."""
        log_std = outputs[..., self._width :].clamp(*LOG_STD)
        offsets = log_std.exp().mul_(noise)
        actions = (offsets + outputs[..., : self._width]).tanh_()
        tanh_grad = 1 - actions * actions
        negative_log = (tanh_grad + 1e-6).log_().add_(log_std).add_((noise * noise).mul_(0.5))
        log_prob = -0.5 * self._width * math.log(2 * math.pi) - negative_log.sum(2, keepdim=True)
        return actions, log_prob, tanh_grad, offsets

    def _update_critics(self, batch: ReplayBuffer, noise: torch.Tensor, temperature: torch.Tensor) -> None:
        actions, log_prob, *_ = self._sample_actions(self._next_actor(), noise)
        batch.next_actions.copy_(actions)
        next_values = torch.minimum(*(q() for q in self._next_q)).sub_(log_prob.mul_(temperature))
        targets = torch.addcmul(batch.rewards, next_values.mul_(self._gamma), batch.not_terminated)
        # The critic loss's gradient for Q is 2 / batch_size times the TD error.
        for q, backward in zip(self._q, self._weights_backward, strict=True):
            torch.sub(q(), targets, out=backward.output_grad).mul_(2 / self.batch_size)
            backward()
        self._critics.step()
        self._last_target.tensor.copy_(targets[:, 0])

    def _update_actor(self, batch: ReplayBuffer, noise: torch.Tensor, temperature: torch.Tensor) -> None:
        """The actor loss, by the reparameterisation trick: a~ = tanh(mean + std * noise)."""
        outputs = self._actor()
        actions, log_prob, tanh_grad, offsets = self._sample_actions(outputs, noise)
        batch.actions.copy_(actions)
        first, second = (q() for q in self._q)
        # The gradient of min Q for the actions goes through whichever critic is lower.
        self._actions_backward[0].output_grad.copy_(first <= second)
        self._actions_backward[1].output_grad.copy_(first > second)
        for backward in self._actions_backward:
            backward()
        # From there, by the chain rule, to the mean before tanh and to the log of the standard deviation.
        entropy_grad = (actions * (2 * temperature)).div_(tanh_grad + 1e-6)
        mean_grad = entropy_grad.sub_(self._action_grads[0]).sub_(self._action_grads[1]).mul_(tanh_grad)
        log_std = outputs[..., self._width :]
        log_std_grad = offsets.mul_(mean_grad).sub_(temperature).mul_(log_std == log_std.clamp(*LOG_STD))
        torch.cat([mean_grad, log_std_grad], 2, out=self._actor_backward.output_grad).div_(self.batch_size)
        self._actor_backward()
        # The temperature loss, whose target entropy is -1 for each action column.
        excess_entropy = self._width - log_prob.mean(1, keepdim=True)
        torch.mul(excess_entropy, self._auto, out=self._temperature_gradient)
        self._policy.step()
