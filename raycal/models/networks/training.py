"""Training many networks as one batched computation. No network's weights depend on another's data."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raycal.errors import InputError
from raycal.models.model import Progress

Layer = tuple[Tensor, Tensor]  # [networks, inputs, outputs] and [networks, 1, outputs]
# From the weights [networks, size], examples [networks, n] and whether they train: each network's loss.
Loss = Callable[[Tensor, Tensor, bool], Tensor]
MOST_CHECKS = 40
CHECKED_EXAMPLES = 1024
LONGEST_GRADIENT = 2.0
WORK_FOR_THREADS = 10**8  # products in a batch's forward pass, below which threads only wait for each other


class Schedule(NamedTuple):
    updates: int
    batch_size: int
    lr: float
    decay: bool
    patience: int | None  # checks without a better validation loss, after which a network is finished


def find_device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot train on the device {name!r}: {error}. Try 'cpu'.") from None


def unpack(weights: Tensor, layers: np.ndarray) -> list[Layer]:
    pieces = weights.split([size for _, i, o in layers.tolist() for size in (i * o, o)], dim=1)
    return [
        (matrix.unflatten(1, (-1, bias.shape[1])), bias.unsqueeze(1))
        for matrix, bias in zip(pieces[::2], pieces[1::2], strict=True)
    ]


def dense(layer: Layer, inputs: Tensor) -> Tensor:
    return torch.baddbmm(layer[1], inputs, layer[0])


def perceptron(
    layers: Sequence[Layer], values: Tensor, mask: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    for layer in layers[:-1]:
        values = dense(layer, values).relu_()
        values = mask(values) if mask else values
    return dense(layers[-1], values)


def rows_of(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, by the faster call."""
    return table.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def train(
    first: np.ndarray,
    loss: Loss,
    splits: Sequence[tuple[np.ndarray, np.ndarray]],
    schedule: Schedule,
    seed: int,
    progress: Progress,
    device: torch.device,
) -> tuple[np.ndarray, dict[str, list[float]]]:
    """Adam from the weights `first`. Gives each network's best weights on validation, and the loss curves.

    `splits` holds each network's examples for training and for validation.
    """
    rng, (updates, batch_size, lr, decay, patience) = np.random.default_rng(seed), schedule
    weights = torch.tensor(first, device=device, requires_grad=True)
    mean, square, best = torch.zeros_like(weights), torch.zeros_like(weights), weights.detach().clone()
    lowest, waited = weights.new_full((len(first),), math.inf), weights.new_zeros(len(first))
    checked = torch.tensor(np.stack([np.resize(held, CHECKED_EXAMPLES) for _, held in splits]), device=device)
    checked = checked[:, : max(len(held) for _, held in splits)]
    per_epoch = float(np.mean([len(own) for own, _ in splits])) / batch_size
    history: dict[str, list[float]] = {"epoch": [], "train": [], "validation": []}

    with _threads(first.size * batch_size), torch.enable_grad():
        for stretch in np.array_split(np.arange(updates), int(np.clip(updates // 25, 1, MOST_CHECKS))):
            shares = rng.random((len(splits), len(stretch), batch_size))
            batches = [
                own[(share * len(own)).astype(int)] for (own, _), share in zip(splits, shares, strict=True)
            ]
            total = weights.new_zeros(())
            for update, batch in zip(
                stretch.tolist(), torch.tensor(np.stack(batches, 1), device=device), strict=True
            ):
                summed = loss(weights, batch, True).sum()
                (slope,) = torch.autograd.grad(summed, weights)
                total += summed.detach()
                share = (1 + math.cos(math.pi * update / updates)) / 2 if decay else 1.0
                _adam(weights.detach(), slope, mean, square, lr * share, update + 1)
            with torch.no_grad():
                losses = loss(weights, checked, False)
                better = (losses < lowest) & (waited < (patience or math.inf))
                best[better], lowest[better] = weights[better], losses[better]
                waited = torch.where(better, 0, waited + 1)
            if not losses.isfinite().all():
                raise InputError(f"The model's training diverged at the learning rate {lr}. Lower its `lr`.")
            values = (update + 1) / per_epoch, float(total) / len(stretch) / len(first), float(losses.mean())
            for curve, value in zip(history.values(), values, strict=True):
                curve.append(value)
            progress((update + 1) / updates)
            if patience and waited.min() >= patience:
                break
    return best.cpu().numpy(), history


def _adam(weights: Tensor, slope: Tensor, mean: Tensor, square: Tensor, lr: float, count: int) -> None:
    """Written out because `torch.optim` takes seconds to import, and cannot clip each network by itself."""
    slope *= (LONGEST_GRADIENT / slope.norm(dim=1, keepdim=True)).clamp_(max=1)
    slope += 1e-15  # keeps the moments of a dead unit from becoming denormal numbers, which are slow
    mean.lerp_(slope, 0.1)
    square.mul_(0.99).addcmul_(slope, slope, value=0.01)
    weights.addcdiv_(
        mean, square.sqrt().add_(1e-8), value=-lr * math.sqrt(1 - 0.99**count) / (1 - 0.9**count)
    )


@contextmanager
def _threads(work: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(before if work > WORK_FOR_THREADS else 1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
