"""Percentile scaling (Coblin 6.2.1), shared by the models' distances and the agents' inputs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

SAMPLE_ROWS = 100_000
CLIP = 10.0  # the bound on an agent's scaled inputs, so that one outlier cannot upset it


@dataclass(frozen=True, eq=False)
class Scaling:
    """Maps each column's 5th and 95th percentile to -1 and 1."""

    centre: np.ndarray  # float32 [columns]
    radius: np.ndarray  # float32 [columns], positive

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        sample = values
        if len(values) > SAMPLE_ROWS:
            sample = values[np.sort(np.random.default_rng(0).choice(len(values), SAMPLE_ROWS, replace=False))]
        percentiles: np.ndarray = np.percentile(sample.T.astype(float), [0.5, 5, 95, 99.5], axis=1)
        rare_low, low, high, rare_high = percentiles
        # A valve that is nearly always shut has no spread, or only noise, between the usual percentiles.
        idle = 10 * (high - low) < rare_high - rare_low
        low[idle], high[idle] = rare_low[idle], rare_high[idle]
        for column in np.flatnonzero(high <= low):
            low[column], high[column] = values[:, column].min(), values[:, column].max()
        radius = np.where(high > low, (high - low) / 2, 1.0)
        return cls(((low + high) / 2).astype(np.float32), radius.astype(np.float32))

    def apply(self, values: np.ndarray) -> np.ndarray:
        scaled = values - self.centre
        scaled /= self.radius
        return scaled

    def clipped(self, values: np.ndarray) -> np.ndarray:
        """The values scaled and clipped, as an agent gets them."""
        return np.minimum(np.maximum(self.apply(values), -CLIP), CLIP)

    def undo(self, scaled: np.ndarray) -> np.ndarray:
        return scaled * self.radius + self.centre
