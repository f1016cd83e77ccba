"""The baseline that any model must beat: nothing ever moves (Coblin 5.1.4)."""

import numpy as np

from raycal.batch import Step
from raycal.models.model import Model
from raycal.models.simulator import Dynamics
from raycal.streams import Streams


class Static(Model):
    kind = "static"

    def dynamics(self, copies: np.ndarray) -> Dynamics:
        return _StandStill(self.task.lowest_reward)


class _StandStill(Dynamics):
    def __init__(self, reward: float) -> None:
        self.reward = reward

    def step(self, states: np.ndarray, actions: np.ndarray, streams: Streams, out: Step) -> None:
        out.next_states[:], out.rewards[:] = states, self.reward
        out.terminated[:] = out.truncated[:] = out.outside[:] = False
