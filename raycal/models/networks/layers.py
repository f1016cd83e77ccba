"""A network as one flat row of weights, and its forward pass for a single input, without torch.

A table of layers says where each lies in the row: its [inputs, outputs] matrix, then its bias.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from raycal.kernels import kernel
from raycal.streams import draw, draw_normal


def layer_table(shapes: Sequence[tuple[int, int]]) -> np.ndarray:
    """int64 [layers, 3]: each layer's start in the row, its inputs and its outputs."""
    starts = np.cumsum([0, *((inputs + 1) * outputs for inputs, outputs in shapes)])
    return np.column_stack([starts[:-1], shapes]).astype(np.int64)


def stack(inputs: int, hidden: int, depth: int, outputs: int) -> list[tuple[int, int]]:
    """The shapes of a multilayer perceptron with `depth` hidden layers."""
    return list(pairwise([inputs, *[hidden] * depth, outputs]))


def default_lr(layers: np.ndarray) -> float:
    """Adam moves every weight alike, so with many inputs a large rate switches units off for good."""
    return min(0.01, 0.25 / int(layers[0, 1]))


def initial_weights(layers: np.ndarray, networks: int, rng: np.random.Generator) -> np.ndarray:
    """float32 [networks, size], distributed as `torch.nn.Linear` starts."""
    bounds = np.repeat(layers[:, 1] ** -0.5, (layers[:, 1] + 1) * layers[:, 2])
    return (rng.uniform(-1, 1, (networks, len(bounds))) * bounds).astype(np.float32)


@kernel(fastmath={"contract"})
def dense(weights: np.ndarray, layer: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    start, width = np.uint64(layer[0]), np.uint64(layer[2])  # unsigned, so that the loops are vectorised
    outputs = np.empty(layer[2], np.float32)
    for j in range(width):
        outputs[j] = weights[start + np.uint64(layer[1]) * width + j]
    for i in range(layer[1]):
        row, value = start + np.uint64(i) * width, inputs[i]
        for j in range(width):
            outputs[j] += value * weights[row + j]
    return outputs


@kernel
def mlp(
    weights: np.ndarray,
    variances: np.ndarray,
    layers: np.ndarray,
    values: np.ndarray,
    dropout: float,
    random: np.ndarray,
    run: int,
) -> np.ndarray:
    """ReLU layers, with a fresh dropout mask, and fresh weights unless `variances` is empty.

    This is the forward pass of a model's step. `training.mlp` in torch takes six times as long for one
    input, and every worker would have to import torch.
    """
    for depth in range(len(layers)):
        inputs, values = values, dense(weights, layers[depth], values)
        if len(variances):  # for one input, drawing each sum is the same as drawing each weight
            spreads = dense(variances, layers[depth], inputs * inputs)
            for j in range(len(values)):
                values[j] += np.sqrt(spreads[j]) * draw_normal(random, run)
        if depth < len(layers) - 1:
            for j in range(len(values)):
                values[j] = max(values[j], np.float32(0))
            for j in range(len(values) if dropout else 0):
                values[j] *= (draw(random, run) >= dropout) / (1 - dropout)
    return values


@kernel
def gru_step(weights: np.ndarray, layers: np.ndarray, inputs: np.ndarray, memory: np.ndarray) -> None:
    """Advance the GRU's `memory` [depth, units]. Each depth has a layer for its input and one for itself."""
    units = memory.shape[1]
    for depth in range(len(memory)):
        new = dense(weights, layers[2 * depth], inputs if depth == 0 else memory[depth - 1])
        old = dense(weights, layers[2 * depth + 1], memory[depth])
        for j in range(units):
            reset = 1 / (1 + np.exp(-new[j] - old[j]))
            keep = 1 / (1 + np.exp(-new[units + j] - old[units + j]))
            candidate = np.tanh(new[2 * units + j] + reset * old[2 * units + j])
            memory[depth, j] = candidate + keep * (memory[depth, j] - candidate)
