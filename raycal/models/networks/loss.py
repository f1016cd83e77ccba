"""The loss of the networks that predict a step: squared error or Gaussian likelihood, and cross-entropy."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import softplus

from raycal.models.networks.dataset import Dataset
from raycal.models.networks.inference import MAX_LOG_STD, MIN_LOG_STD, DynamicsNetwork
from raycal.models.networks.settings import Architecture
from raycal.models.networks.training import Layer, dense, mlp, rows_of, unpack


class TransitionLoss:
    """A `Loss` for the networks of all copies, each copy's members side by side."""

    def __init__(
        self,
        architecture: Architecture,
        network: DynamicsNetwork,
        dataset: Dataset,
        inputs: np.ndarray,
        targets: np.ndarray,
        seed: int,
        device: str,
    ) -> None:
        """`targets` is [copies, examples, columns + 2]: the scaled change and reward, and the termination."""
        self.architecture, self.layers, self.heads = architecture, network.layers, network.heads.tolist()
        arrays = inputs, targets.reshape(-1, targets.shape[2]), dataset.stretches
        self.inputs, self.targets, self.stretches = (torch.from_numpy(array).to(device) for array in arrays)
        copies = np.repeat(np.arange(len(targets)), architecture.members)
        self.offsets = torch.tensor(copies[:, None] * len(inputs), device=device)
        live = network.units[copies, None, :-1] > 0
        weights = live / np.maximum(live.sum(2, keepdims=True), 1)
        self.column_weights = torch.tensor(weights, device=device).float()
        validating = np.zeros(targets.shape[:2], bool)
        for own, (_, held) in zip(validating, dataset.splits, strict=True):
            own[held] = True
        self.validating = torch.tensor(validating.ravel(), device=device)
        self.random = torch.Generator(device).manual_seed(seed)

    def __call__(self, weights: Tensor, batch: Tensor, training: bool) -> Tensor:
        penalty = None
        if self.architecture.kl_weight is not None:
            weights, log_stds = weights.chunk(2, dim=1)
            stds = log_stds.exp()
            if training:
                divergence = (stds.square() + weights.square() - 1) / 2 - log_stds
                penalty = self.architecture.kl_weight * divergence.mean(1)
                noise = torch.randn(weights.shape, generator=self.random, device=batch.device)
                weights = weights + stds * noise
        layers = unpack(weights, self.layers)
        if self.architecture.memory_layers:
            batch, inputs, counted = self._unroll(layers, batch, training)
            losses = self._losses(layers, inputs, batch, training)
            return (losses * counted).sum(1) / counted.sum(1)
        loss = self._losses(layers, rows_of(self.inputs, batch), batch, training).mean(1)
        return loss if penalty is None else loss + penalty

    def _losses(self, layers: list[Layer], inputs: Tensor, batch: Tensor, training: bool) -> Tensor:
        """[networks, examples]"""
        targets = rows_of(self.targets, batch + self.offsets)
        mask = self._dropout if training and self.architecture.dropout else None
        heads = (layers[start:stop] for start, stop in pairwise(self.heads))
        state, reward, end = (mlp(own, inputs, mask) if own else None for own in heads)
        assert state is not None
        losses = (self._errors(state, targets[..., :-2]) * self.column_weights).sum(2)
        if reward is not None:
            losses = losses + self._errors(reward, targets[..., -2:-1])[..., 0]
        if end is not None:
            losses = losses + cross_entropy(end[..., 0], targets[..., -1], reduction="none")
        return losses

    def _errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if not self.architecture.gaussian:
            return (outputs - targets).square()
        means, raw = outputs.chunk(2, dim=2)
        log_stds = MIN_LOG_STD + softplus(raw.clamp(max=MAX_LOG_STD) - MIN_LOG_STD)
        return torch.add(log_stds, ((means - targets) * (-log_stds).exp()).square(), alpha=0.5)

    def _dropout(self, units: Tensor) -> Tensor:
        uniform = torch.rand(units.shape, generator=self.random, device=units.device)
        return units * uniform.ge_(self.architecture.dropout).div_(1 - self.architecture.dropout)

    def _unroll(self, layers: list[Layer], batch: Tensor, training: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Run the GRU over a sequence around some of the batch's examples.

        Gives the examples after the burn-in, their inputs with the memory appended, and which of them count.
        """
        burn_in, length = self.architecture.burn_in, self.architecture.sequence
        batch = batch[:, : max(1, batch.shape[1] * (2 if training else 4) // length)]
        # The drawn example takes each place in turn, so that an episode's first steps are not slighted.
        before = burn_in + torch.arange(batch.shape[1], device=batch.device) % length
        places = (batch - before)[:, None] + torch.arange(burn_in + length, device=batch.device)[:, None]
        window = places.clamp(0, len(self.inputs) - 1)  # [networks, time, sequences]
        inside = (window == places) & (self.stretches[window] == self.stretches[batch][:, None])
        values = inputs = rows_of(self.inputs, window)
        for depth in range(self.architecture.memory_layers):
            input_gates = dense(layers[2 * depth], values.flatten(1, 2)).unflatten(1, window.shape[1:])
            values = _gru(input_gates, layers[2 * depth + 1], inside[..., None].float())
        window = window[:, burn_in:].flatten(1)
        counted = inside[:, burn_in:].flatten(1) & (self.validating[window + self.offsets] != training)
        return window, torch.cat([inputs, values], dim=3)[:, burn_in:].flatten(1, 2), counted


def _gru(input_gates: Tensor, layer: Layer, inside: Tensor) -> Tensor:
    """Memories [networks, time, sequences, units], which stay empty until a sequence's stretch begins."""
    units, memories = input_gates.shape[3] // 3, []
    memory = input_gates.new_zeros(len(input_gates), input_gates.shape[2], units)
    for new, begun in zip(input_gates.unbind(1), inside.unbind(1), strict=True):
        new_gates, new_value = new.split(2 * units, 2)
        old_gates, old_value = dense(layer, memory).split(2 * units, 2)
        reset, keep = (new_gates + old_gates).sigmoid().chunk(2, dim=2)
        memory = torch.addcmul(new_value, reset, old_value).tanh().lerp(memory, keep) * begun
        memories.append(memory)
    return torch.stack(memories, dim=1)
