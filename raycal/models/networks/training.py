"""Training many networks as one batched computation. No network's weights depend on another's data."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raycal.errors import InputError
from raycal.models.model import OnProgress
from raycal.models.networks.layers import default_lr
from raycal.models.networks.settings import TrainingSettings
from raycal.threads import torch_threads

Layer = tuple[Tensor, Tensor]  # [networks, inputs, outputs] and [networks, 1, outputs]
# From the weights [networks, size], examples [networks, n] and whether they train: each network's loss.
Loss = Callable[[Tensor, Tensor, bool], Tensor]
MAX_CHECKS = 40
VALIDATION_EXAMPLES = 1024
MAX_GRAD_NORM = 2.0
WORK_FOR_THREADS = 10**8  # products in a batch's forward pass, below which threads only wait for each other


class TrainingJob(NamedTuple):
    layers: np.ndarray
    initial: np.ndarray  # weights [networks, size]
    splits: Sequence[tuple[np.ndarray, np.ndarray]]  # each network's examples for training and for validation
    updates: int


def find_device(name: str) -> str:
    try:
        return str(torch.zeros(1, device=name).device)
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


def mlp(layers: Sequence[Layer], values: Tensor, mask: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """For training, through autograd. The agents have a written pass, which is six times as fast."""
    for layer in layers[:-1]:
        values = dense(layer, values).relu_()
        values = mask(values) if mask else values
    return dense(layers[-1], values)


def rows_of(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, by the faster call."""
    return table.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def train(
    job: TrainingJob, loss: Loss, settings: TrainingSettings, seed: int, progress: OnProgress, device: str
) -> tuple[np.ndarray, dict[str, list[float]]]:
    """Adam with early stopping. Gives each network's best weights, and the loss curves."""
    layers, initial, splits, updates = job
    rng, batch_size, lr = np.random.default_rng(seed), settings.batch_size, settings.lr or default_lr(layers)
    patience = getattr(settings, "patience", None)  # of early stopping, in checks
    weights = torch.tensor(initial, device=device, requires_grad=True)
    mean, square, best = torch.zeros_like(weights), torch.zeros_like(weights), weights.detach().clone()
    lowest, waited = weights.new_full((len(initial),), math.inf), weights.new_zeros(len(initial))
    size = min(VALIDATION_EXAMPLES, max(len(held) for _, held in splits))
    validation = torch.tensor(np.stack([np.resize(held, size) for _, held in splits]), device=device)
    per_epoch = float(np.mean([len(own) for own, _ in splits])) / batch_size
    history: dict[str, list[float]] = {"epoch": [], "train": [], "validation": []}

    threads = torch.get_num_threads() if initial.size * batch_size > WORK_FOR_THREADS else 1
    with torch_threads(threads), torch.enable_grad():
        for stretch in np.array_split(np.arange(updates), int(np.clip(updates // 25, 1, MAX_CHECKS))):
            draws = zip(splits, rng.random((len(splits), len(stretch), batch_size)), strict=True)
            batches = np.stack([own[(uniform * len(own)).astype(int)] for (own, _), uniform in draws], 1)
            total = weights.new_zeros(())
            for update, batch in zip(stretch.tolist(), torch.tensor(batches, device=device), strict=True):
                summed = loss(weights, batch, True).sum()
                (grad,) = torch.autograd.grad(summed, weights)
                total += summed.detach()
                share = (1 + math.cos(math.pi * update / updates)) / 2 if settings.decay else 1.0
                _adam(weights.detach(), grad, mean, square, lr * share, update + 1)
            with torch.no_grad():
                losses = loss(weights, validation, False)
                better = (losses < lowest) & (waited < (patience or math.inf))
                best[better], lowest[better] = weights[better], losses[better]
                waited = torch.where(better, 0, waited + 1)
            if not losses.isfinite().all():
                raise InputError(f"The model's training diverged at the learning rate {lr}. Lower its `lr`.")
            history["epoch"].append((update + 1) / per_epoch)
            history["train"].append(float(total) / len(stretch) / len(initial))
            history["validation"].append(float(losses.mean()))
            progress((update + 1) / updates)
            if patience and waited.min() >= patience:
                break
    return best.cpu().numpy(), history


def _adam(weights: Tensor, grad: Tensor, mean: Tensor, square: Tensor, lr: float, count: int) -> None:
    """With each network's gradient clipped by itself. `torch.optim` cannot, and takes seconds to import.

    This takes three times as long as the agents' fused Adam, and would slow DQN by a third. That one adds
    epsilon after the bias correction, so using it here would change every network that a seed gives.
    """
    grad *= (MAX_GRAD_NORM / grad.norm(dim=1, keepdim=True)).clamp_(max=1)
    grad += 1e-15  # keeps the moments of a dead unit from becoming denormal numbers, which are slow
    mean.lerp_(grad, 0.1)
    square.mul_(0.99).addcmul_(grad, grad, value=0.01)
    step = lr * math.sqrt(1 - 0.99**count) / (1 - 0.9**count)
    weights.addcdiv_(mean, square.sqrt().add_(1e-8), value=-step)
