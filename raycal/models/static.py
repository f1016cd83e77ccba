"""The baseline that any model must beat: nothing ever moves (Coblin 5.1.4)."""

from dataclasses import dataclass

import numpy as np

from raycal.batch import Step
from raycal.models.dynamics import Dynamics
from raycal.models.model import Model
from raycal.streams import Streams


class Static(Model):
    kind = "static"

    def dynamics(self, copies: np.ndarray) -> Dynamics:
        return _NoChange(self.task.lowest_reward)


@dataclass
class _NoChange(Dynamics):
    reward: float

    def predict(self, states: np.ndarray, actions: np.ndarray, random: Streams) -> Step:
        never = np.zeros(len(states), bool)
        return Step(states, np.full(len(states), self.reward), never, never, never)
