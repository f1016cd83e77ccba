"""The baseline that any model must beat: nothing ever moves (Coblin 5.1.4)."""

from raycal.batch import Step
from raycal.models.model import Model
from raycal.models.simulator import Dynamics, Slots


class Static(Model):
    kind = "static"

    def dynamics(self, slots: Slots, out: Step) -> Dynamics:
        return _StandStill(slots, out, self.task.lowest_reward)


class _StandStill(Dynamics):
    def __init__(self, slots: Slots, out: Step, reward: float) -> None:
        super().__init__(slots, out)
        self.reward = reward

    def step(self) -> None:
        out = self.out
        out.next_states[:], out.rewards[:] = self.slots.states, self.reward
        out.terminated[:] = out.truncated[:] = out.outside[:] = False
