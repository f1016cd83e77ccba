"""One multilayer perceptron per run, with a written backward pass into buffers that are allocated once.

A layer's weights are [runs, 1 + inputs, outputs]. Row 0 is the bias, and every input begins with a 1.
"""

from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np
import torch

from raycal.agents.matmul import FEW_COLUMNS, Product, Products
from raycal.agents.simd import GATE, RELU
from raycal.streams import Streams

LINE = 16  # floats in a cache line


def _whole_lines(size: int) -> int:
    return -(-size // LINE) * LINE


class Mirror:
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
        self.layers: dict[str, list[torch.Tensor]] = {name: [] for name in widths}
        start = 0
        for name, layers in widths.items():
            for depth, (i, o) in enumerate(pairwise(layers), 2):
                values = self.flat[:, start : start + (1 + i) * o]
                # A last layer with few outputs is stored output by output, which fills the CPU's vectors.
                few = depth == len(layers) and o <= FEW_COLUMNS
                self.layers[name].append(
                    values.view(runs, o, 1 + i).mT if few else values.view(runs, 1 + i, o)
                )
                start += _whole_lines((1 + i) * o)

    def named(self) -> dict[str, torch.Tensor]:
        return {f"{name}.{i}": layer for name, net in self.layers.items() for i, layer in enumerate(net)}

    def zeros(self) -> "Networks":
        return Networks(self._widths, len(self.flat), str(self.flat.device))

    def randomise(self, streams: Streams) -> None:
        """The distribution that `torch.nn.Linear` starts from."""
        for layer in self.named().values():
            bound = max(1, layer.shape[1] - 1) ** -0.5
            values = (2 * streams.uniform(layer[0].numel()) - 1) * bound
            layer.copy_(torch.from_numpy(values).view(layer.shape))


class Pass:
    """A network's forward pass on the buffer `inputs` [runs, rows, 1 + columns], and its backward pass."""

    def __init__(
        self,
        layers: list[torch.Tensor],
        inputs: torch.Tensor,
        outputs: torch.Tensor | None = None,
        borrow: "Pass | None" = None,
    ) -> None:
        """With `borrow`, it keeps its hidden units in that pass's buffers, which spares the cache."""
        shape, widths = inputs.shape[:2], [layer.shape[2] for layer in layers]
        # The leading 1 ends a cache line, so that the units begin one.
        self._hidden: list[torch.Tensor] = (
            borrow._hidden
            if borrow
            else [
                inputs.new_ones(*shape, LINE + _whole_lines(n))[..., LINE - 1 : LINE + n] for n in widths[:-1]
            ]
        )
        self._layers, self._inputs = layers, [inputs, *self._hidden]
        self.outputs = inputs.new_zeros(*shape, widths[-1]) if outputs is None else outputs
        products = [Product(self._inputs[i], layers[i], h[..., 1:], RELU) for i, h in enumerate(self._hidden)]
        self._forward = Products([*products, Product(self._inputs[-1], layers[-1], self.outputs)])

    def forward(self) -> torch.Tensor:
        self._forward()
        return self.outputs

    def backward(
        self, gradients: list[torch.Tensor] | None = None, last_inputs: torch.Tensor | None = None
    ) -> "Backward":
        """Plans the gradients for the weights, or for as many of the last input columns as fit the buffer."""
        products, slope = [], torch.zeros_like(self.outputs)
        after = slope
        for i, layer in reversed(list(enumerate(self._layers))):
            if gradients is not None:
                products.append(Product(self._inputs[i].mT, after, gradients[i]))
            if i > 0:
                # The units are not needed again, so their slopes take their place.
                products.append(Product(after, layer[:, 1:].mT, self._inputs[i][..., 1:], GATE))
                after = products[-1].out
            elif last_inputs is not None:
                products.append(Product(after, layer[:, -last_inputs.shape[2] :].mT, last_inputs))
        return Backward(products, slope)


class Backward(Products):
    """Fill `slope` with the loss's gradient for the outputs, then call this, once per forward pass."""

    def __init__(self, products: list[Product], slope: torch.Tensor) -> None:
        super().__init__(products)
        self.slope = slope


class Adam:
    """torch's fused Adam on a flat buffer, with a step size for each run."""

    def __init__(self, networks: Networks) -> None:
        self.weights, self.gradients = networks, networks.zeros()
        self.moments = networks.flat.new_zeros(2, *networks.flat.shape)
        self.count = networks.flat.new_zeros(())
        self._groups: list[tuple[float, list[list[torch.Tensor]]]] = []

    @property
    def lr(self) -> list[float]:
        """The step size with which each run is updated."""
        return [lr for lr, buffers in self._groups for _ in buffers[0][0]]

    @lr.setter
    def lr(self, values: Sequence[float]) -> None:
        self._groups, start = [], 0
        for lr, same in groupby(values):
            stop = start + len(list(same))
            buffers = (self.weights.flat, self.gradients.flat, *self.moments)
            self._groups.append((float(lr), [[buffer[start:stop]] for buffer in buffers]))
            start = stop

    def step(self) -> None:
        self.count.add_(1)
        for lr, (weights, gradients, first, second) in self._groups:
            # The kernel behind torch.optim.Adam(fused=True), whose wrapper costs more than a small update.
            torch._fused_adam_(
                weights, gradients, first, second, [], [self.count],
                lr=lr, beta1=0.9, beta2=0.999, weight_decay=0.0, eps=1e-8, amsgrad=False, maximize=False,
            )  # fmt: skip
