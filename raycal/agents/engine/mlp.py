"""One multilayer perceptron per run, with a written backward pass into buffers that are allocated once.

A layer's weights are [runs, 1 + inputs, outputs]. Row 0 is the bias, and every input begins with a 1.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from raycal.agents.engine.matmul import FEW_COLUMNS, Product, Products
from raycal.agents.engine.simd import RELU, RELU_GRAD
from raycal.kernels import kernel
from raycal.logs.scaling import CLIP
from raycal.streams import Streams

CACHE_LINE = 16  # floats in a cache line


def _whole_lines(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


class DeviceBuffer:
    """An array for compiled code and a tensor for the device. On the CPU they are the same memory."""

    def __init__(self, shape: Sequence[int], device: str) -> None:
        self._host = torch.zeros(*shape)
        self.array = self._host.numpy()
        self.tensor = self._host.to(device)

    def push(self) -> None:
        if self.tensor is not self._host:
            self.tensor.copy_(self._host)

    def pull(self) -> np.ndarray:
        if self.tensor is not self._host:
            self._host.copy_(self.tensor)
        return self.array


class Networks:
    """Named networks in one [runs, size] buffer, so that one call updates or copies them all."""

    def __init__(self, widths: dict[str, list[int]], runs: int, device: str) -> None:
        self._widths = widths
        size = sum(_whole_lines((1 + i) * o) for layers in widths.values() for i, o in pairwise(layers))
        # Padded so that no run falls in the scalar tail of a vectorised loop, which rounds differently.
        self.flat = torch.zeros(runs, -(-size // 64) * 64, device=device)
        self.layers: dict[str, list[Tensor]] = {name: [] for name in widths}
        start = 0
        for name, layers in widths.items():
            for depth, (i, o) in enumerate(pairwise(layers), 2):
                values = self.flat[:, start : start + (1 + i) * o]
                # A last layer with few outputs is stored output by output, which fills the CPU's vectors.
                few = depth == len(layers) and o <= FEW_COLUMNS
                layer = values.view(runs, o, 1 + i).mT if few else values.view(runs, 1 + i, o)
                self.layers[name].append(layer)
                start += _whole_lines((1 + i) * o)

    def named(self) -> dict[str, Tensor]:
        return {f"{name}.{i}": layer for name, net in self.layers.items() for i, layer in enumerate(net)}

    def zeros(self) -> Self:
        return type(self)(self._widths, len(self.flat), str(self.flat.device))

    def initialise(self, streams: Streams) -> None:
        """The distribution that `torch.nn.Linear` starts from."""
        for layer in self.named().values():
            bound = max(1, layer.shape[1] - 1) ** -0.5
            values = (2 * streams.uniform(layer[0].numel()) - 1) * bound
            layer.copy_(torch.from_numpy(values).view(layer.shape))


class BackwardPass(Products):
    """Fill `output_grad` with the loss's gradient for the outputs, then call this, once per forward pass."""

    def __init__(self, products: list[Product], output_grad: Tensor) -> None:
        super().__init__(products)
        self.output_grad = output_grad


class ForwardPass:
    """A network's forward pass on the buffer `inputs` [runs, rows, 1 + columns]. Call it to run it."""

    def __init__(
        self, layers: list[Tensor], inputs: Tensor, outputs: Tensor | None = None, share: Self | None = None
    ) -> None:
        """With `share`, it keeps its hidden units in that pass's buffers, which spares the cache."""
        widths = [layer.shape[2] for layer in layers]
        self._hidden: list[Tensor] = share._hidden if share else [_units(inputs, n) for n in widths[:-1]]
        self._layers, self._inputs = layers, [inputs, *self._hidden]
        self.outputs = inputs.new_zeros(*inputs.shape[:2], widths[-1]) if outputs is None else outputs
        products = [Product(self._inputs[i], layers[i], h[..., 1:], RELU) for i, h in enumerate(self._hidden)]
        self._forward = Products([*products, Product(self._inputs[-1], layers[-1], self.outputs)])

    def __call__(self) -> Tensor:
        self._forward()
        return self.outputs

    def backward(
        self, gradients: list[Tensor] | None = None, last_inputs: Tensor | None = None
    ) -> BackwardPass:
        """Plans the gradients for the weights, or for as many of the last input columns as fit the buffer."""
        products, output_grad = [], torch.zeros_like(self.outputs)
        upstream = output_grad
        for i, layer in reversed(list(enumerate(self._layers))):
            if gradients is not None:
                products.append(Product(self._inputs[i].mT, upstream, gradients[i]))
            if i > 0:
                # The units are not needed again, so their gradients take their place.
                products.append(Product(upstream, layer[:, 1:].mT, self._inputs[i][..., 1:], RELU_GRAD))
                upstream = products[-1].out
            elif last_inputs is not None:
                products.append(Product(upstream, layer[:, -last_inputs.shape[2] :].mT, last_inputs))
        return BackwardPass(products, output_grad)


def _units(inputs: Tensor, n: int) -> Tensor:
    """A leading 1 and n hidden units. The 1 ends a cache line, so that the units begin one."""
    lines = inputs.new_ones(*inputs.shape[:2], CACHE_LINE + _whole_lines(n))
    return lines[..., CACHE_LINE - 1 : CACHE_LINE + n]


@kernel
def scale_inputs(inputs: np.ndarray, states: np.ndarray, centre: np.ndarray, radius: np.ndarray) -> None:
    """Writes a 1 and then the scaled state at the start of each row of `inputs`."""
    for row in range(len(states)):
        inputs[row, 0] = 1
        for column in range(len(centre)):
            scaled = (states[row, column] - centre[column]) / radius[column]
            inputs[row, 1 + column] = min(max(scaled, -CLIP), CLIP)
