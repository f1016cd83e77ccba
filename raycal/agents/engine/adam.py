"""The agents' optimiser."""

from collections.abc import Sequence
from itertools import groupby

import torch

from raycal.agents.engine.mlp import Networks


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
