"""Making a log from a true environment."""

from raycal.logs.build import from_transitions
from raycal.logs.log import Log
from raycal.testbeds.recording import random_actions, record_actions
from raycal.testbeds.world import EnvSource, GymWorld


def collect(env: EnvSource, steps: int = 10_000, policy: str = "random", seed: int = 0) -> Log:
    world = GymWorld(env)
    t = record_actions(world.batch([0], [seed]), random_actions(world.action_space, steps, [seed]))
    t = t.where((slice(None), 0))
    return from_transitions(
        t.states,
        t.actions,
        t.rewards,
        t.next_states,
        t.terminated,
        t.truncated,
        time_limit=world.time_limit,
        choices=getattr(world.action_space, "n", None),
        columns=world.columns,
    )
