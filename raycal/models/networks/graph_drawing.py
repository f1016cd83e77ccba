"""The graph-drawing objective (Coblin Eq. 4.7), whose minimum approximates the Laplacian's eigenfunctions."""

import numpy as np
import torch
from torch import Tensor

from raycal.models.networks.training import mlp, rows_of, unpack


class GraphDrawing:
    """A `Loss` for networks that each have their own kappa, beta and zeta: the columns of `variants`."""

    def __init__(
        self,
        layers: np.ndarray,
        variants: np.ndarray,
        sequence: int,
        pairs: np.ndarray,
        stretches: np.ndarray,
        seed: int,
        device: str,
    ) -> None:
        """`pairs` is [2, examples, columns]: each example's scaled state and next state."""
        self.layers, self.sequence = layers, sequence
        self.kappa, self.beta, self.zeta = torch.tensor(variants.T, dtype=torch.float32, device=device)
        self.states, self.next_states = torch.from_numpy(pairs).to(device)
        self.lasts = torch.tensor(np.searchsorted(stretches, stretches, "right") - 1, device=device)
        self.random = torch.Generator(device).manual_seed(seed)

    def __call__(self, weights: Tensor, batch: Tensor, training: bool) -> Tensor:
        size, kappa = batch.shape[1], self.kappa[:, None]
        if training:
            uniform = torch.rand(batch.shape, generator=self.random, device=batch.device)
        else:
            uniform = torch.arange(size, device=batch.device) / size
        # Step u of the sequence has a chance in proportion to kappa ** u.
        skipped = (torch.log1p(-uniform * (1 - kappa**self.sequence)) / kappa.log()).long()
        later = torch.minimum(batch + skipped, self.lasts[batch])
        inputs = torch.cat([rows_of(self.states, batch), rows_of(self.next_states, later)], dim=1)
        here, there = mlp(unpack(weights, self.layers), inputs).chunk(2, dim=1)
        return graph_drawing(here, there, self.beta, self.zeta)


def graph_drawing(here: Tensor, there: Tensor, beta: Tensor, zeta: Tensor) -> Tensor:
    """From [networks, n, dimensions], with every pair of different rows of `here` as the repelling pairs."""
    count, lengths = here.shape[1], here.square().sum(2)
    products = ((here.mT @ here).square().sum((1, 2)) - lengths.square().sum(1)) / max(1, count * (count - 1))
    return (here - there).square().sum(2).mean(1) + beta * products - 2 * zeta * lengths.mean(1)
