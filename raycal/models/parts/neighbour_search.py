"""Drawing a logged transition near each run, at every step."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from raycal.kernels import BoundKernel, read_only
from raycal.models.model import Model
from raycal.models.neighbours.kd_tree import KdTree, draw_near
from raycal.models.neighbours.revisits import RecentVisits, skip_revisits
from raycal.models.parts.ood import OodSettings
from raycal.streams import Streams


class KnnSettings(OodSettings):
    k: int = Field(3, ge=1, le=100, description="How many neighbours a step draws from.")
    temperature: float | None = Field(
        None, gt=0, description="Draw by a softmax at this temperature (Eq. 4.5), and not by Eq. 4.3."
    )
    recent: int = Field(
        4000, ge=0, le=100_000, description="Without actions, a repeat within so many steps follows the log."
    )


class Neighbours(NamedTuple):
    drawn: np.ndarray  # int64 [runs]: a logged transition, or -1 for none
    distances: np.ndarray  # float64 [runs]: to the nearest one, squared


class NeighbourSearch:
    """In the model's tree, outside each run's fold `held`. Without `KnnSettings`, it takes the nearest."""

    def __init__(self, model: Model, copies: np.ndarray, held: np.ndarray) -> None:
        settings = dict(model.settings) if isinstance(model.settings, KnnSettings) else {}
        k, temperature = settings.get("k", 1), settings.get("temperature")
        self._found = Neighbours(np.zeros(len(copies), np.int64), np.zeros(len(copies)))
        self._recent = RecentVisits.empty(model, len(copies), settings.get("recent", 0))
        tree = model.stored("tree", KdTree)
        self._draw = BoundKernel(draw_near, tree, (held, k, temperature or 0.0), tuple(self._found))
        self._skip = BoundKernel(skip_revisits, self._recent, copies, self._found.drawn)

    def reset(self, runs: np.ndarray) -> None:
        self._recent.forget(runs)

    def __call__(self, keys: np.ndarray, choices: np.ndarray, random: Streams) -> Neighbours:
        self._draw(keys, choices, random.state)
        if self._recent.taken.size:
            self._skip()
        return self._found


def dead_ends(model: Model) -> np.ndarray:
    """bool [copies, transitions]: a run that went on from here would circle among the rows before."""
    if model.log.continuing and not model.log.disturbances:
        return model.ends
    return read_only(np.zeros(model.ends.shape, bool))
