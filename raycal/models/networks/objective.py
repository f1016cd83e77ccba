"""What the networks that predict a step minimise. `raycal.models.networks.stepping` runs the same sums."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from raycal.models.networks.examples import Examples
from raycal.models.networks.stepping import END, LEAST_LOG_SPREAD, MOST_LOG_SPREAD, REWARD, STATE, Network
from raycal.models.networks.training import Layer, dense, perceptron, rows_of, unpack

if TYPE_CHECKING:
    from raycal.models.neural import Design


class Objective:
    """A `Loss` for the networks of all copies, each copy's members side by side."""

    def __init__(
        self,
        design: Design,
        network: Network,
        examples: Examples,
        inputs: np.ndarray,
        targets: np.ndarray,
        seed: int,
        device: torch.device,
    ) -> None:
        """`targets` is [copies, examples, columns + 2]: the scaled change and reward, and the termination."""
        self.design, self.layers, self.heads = design, network.layers, network.heads.tolist()
        self.inputs, self.targets, self.stretches = (
            torch.from_numpy(array).to(device)
            for array in (inputs, targets.reshape(-1, targets.shape[2]), examples.stretches)
        )
        copies = np.repeat(np.arange(len(targets)), design.members)
        self.firsts = torch.tensor(copies[:, None] * len(inputs), device=device)
        live = network.units[copies, None, :-1] > 0
        self.shares = torch.tensor(live / np.maximum(live.sum(2, keepdims=True), 1), device=device).float()
        validating = np.zeros(targets.shape[:2], bool)
        for own, (_, held) in zip(validating, examples.splits, strict=True):
            own[held] = True
        self.validating = torch.tensor(validating.ravel(), device=device)
        self.random = torch.Generator(device).manual_seed(seed)

    def __call__(self, weights: Tensor, batch: Tensor, training: bool) -> Tensor:
        penalty = None
        if self.design.kl_weight is not None:
            weights, log_spreads = weights.chunk(2, dim=1)
            spreads = log_spreads.exp()
            if training:
                divergence = (spreads.square() + weights.square() - 1) / 2 - log_spreads
                penalty = self.design.kl_weight * divergence.mean(1)
                weights = weights + spreads * torch.randn(
                    weights.shape, generator=self.random, device=batch.device
                )
        layers = unpack(weights, self.layers)
        if self.design.memory_layers:
            batch, inputs, counted = self._recall(layers, batch, training)
            losses = self._losses(layers, inputs, batch, training)
            return (losses * counted).sum(1) / counted.sum(1)
        loss = self._losses(layers, rows_of(self.inputs, batch), batch, training).mean(1)
        return loss if penalty is None else loss + penalty

    def _losses(self, layers: list[Layer], inputs: Tensor, batch: Tensor, training: bool) -> Tensor:
        """[networks, examples]"""
        targets, mask = (
            rows_of(self.targets, batch + self.firsts),
            self._drop if training and self.design.dropout else None,
        )
        state, reward, end = (
            perceptron(own, inputs, mask)
            if (own := layers[self.heads[head] : self.heads[head + 1]])
            else None
            for head in (STATE, REWARD, END)
        )
        assert state is not None
        losses = (self._errors(state, targets[..., :-2]) * self.shares).sum(2)
        if reward is not None:
            losses = losses + self._errors(reward, targets[..., -2:-1])[..., 0]
        if end is not None:
            losses = losses + binary_cross_entropy_with_logits(
                end[..., 0], targets[..., -1], reduction="none"
            )
        return losses

    def _errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if not self.design.gaussian:
            return (outputs - targets).square()
        means, raw = outputs.chunk(2, dim=2)
        log_spreads = LEAST_LOG_SPREAD + softplus(raw.clamp(max=MOST_LOG_SPREAD) - LEAST_LOG_SPREAD)
        return torch.add(log_spreads, ((means - targets) * (-log_spreads).exp()).square(), alpha=0.5)

    def _drop(self, units: Tensor) -> Tensor:
        luck = torch.rand(units.shape, generator=self.random, device=units.device)
        return units * luck.ge_(self.design.dropout).div_(1 - self.design.dropout)

    def _recall(self, layers: list[Layer], batch: Tensor, training: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Run the GRU over a sequence around some of the batch's examples.

        Gives the examples after the burn-in, their inputs with the memory appended, and which of them count.
        """
        burn_in, length = self.design.burn_in, self.design.sequence
        batch = batch[:, : max(1, batch.shape[1] * (2 if training else 4) // length)]
        # The drawn example takes each place in turn, so that an episode's first steps are not slighted.
        before = burn_in + torch.arange(batch.shape[1], device=batch.device) % length
        places = (batch - before)[:, None] + torch.arange(burn_in + length, device=batch.device)[:, None]
        window = places.clamp(0, len(self.inputs) - 1)  # [networks, time, sequences]
        inside = (window == places) & (self.stretches[window] == self.stretches[batch][:, None])
        values = inputs = rows_of(self.inputs, window)
        for depth in range(self.design.memory_layers):
            news = dense(layers[2 * depth], values.flatten(1, 2)).unflatten(1, window.shape[1:])
            values = _gru(news, layers[2 * depth + 1], inside[..., None].float())
        window = window[:, burn_in:].flatten(1)
        counted = inside[:, burn_in:].flatten(1) & (self.validating[window + self.firsts] != training)
        return window, torch.cat([inputs, values], dim=3)[:, burn_in:].flatten(1, 2), counted


def _gru(news: Tensor, layer: Layer, inside: Tensor) -> Tensor:
    """Memories [networks, time, sequences, units], which stay empty until a sequence's stretch begins."""
    units, memories = news.shape[3] // 3, []
    memory = news.new_zeros(len(news), news.shape[2], units)
    for new, begun in zip(news.unbind(1), inside.unbind(1), strict=True):
        (new_gates, new_value), (old_gates, old_value) = (
            x.split(2 * units, 2) for x in (new, dense(layer, memory))
        )
        reset, keep = (new_gates + old_gates).sigmoid().chunk(2, dim=2)
        memory = torch.addcmul(new_value, reset, old_value).tanh().lerp(memory, keep) * begun
        memories.append(memory)
    return torch.stack(memories, dim=1)
