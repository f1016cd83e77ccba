"""Making a log from a true environment."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from raycal.collect_options import STEPS, CollectOptions, Policy
from raycal.errors import InputError
from raycal.logs.build import from_transitions
from raycal.logs.log import Log
from raycal.logs.read import read_log
from raycal.logs.scaling import Scaling
from raycal.tasks.kinds import task_for
from raycal.tasks.task import Task
from raycal.testbeds.loops.catalogue import plant_of
from raycal.testbeds.loops.historian import ClosedLoop, as_table, plant_test
from raycal.testbeds.loops.plant import Plant
from raycal.testbeds.policies import BehaviourAgent, behaviour_agent_for, bounded_space, random_actions
from raycal.testbeds.recording import Recorder, Transitions, record_actions
from raycal.testbeds.world import EnvSource, GymWorld

PROBE_STEPS = 1_000


def collect(
    env: EnvSource, steps: int = STEPS, policy: Policy | None = None, seed: int = 0, **options: Any
) -> Log:
    """Log `steps` transitions of one run in `env`. See `CollectOptions` for the rest."""
    settings = CollectOptions(steps=steps, policy=policy, seed=seed, **options)
    world, steps = GymWorld(env), settings.steps
    if world.dynamics and world.dynamics.make_log:
        return world.dynamics.make_log(steps, settings.seed)
    plant = plant_of(world.dynamics)
    policy = policy or ("controller" if plant else "learning")
    if policy in ("controller", "plant-test"):
        return _controller_log(world, plant, settings)
    if policy == "random" and (settings.agent or settings.params):
        raise InputError("A random policy has no agent. Choose another --policy, or leave the agent out.")

    logged_seed, training_seed = np.random.SeedSequence(settings.seed).generate_state(2).tolist()
    recorder = Recorder(world.batch([0], [logged_seed]), steps)
    random_steps = {"random": steps, "mixed": round(steps * (1 - settings.trained_share))}.get(policy, 0)
    for action in random_actions(bounded_space(world.action_space), random_steps, [logged_seed]):
        recorder.step(action)
    if random_steps < steps:
        task, agent = _infer_task(world, training_seed)
        behaviour = BehaviourAgent(task, settings.agent or agent, settings.params, [logged_seed])
        if policy != "learning":
            behaviour.advance(world.batch([0], [training_seed]), settings.training_steps)
        behaviour.advance(recorder, steps - random_steps, learn=policy == "learning")
        if behaviour.runs.diverged.any():
            raise InputError(f"The agent diverged in {world.name}. Lower its step size with --param lr=...")
    return _as_log(recorder.transitions, world)


def _controller_log(world: GymWorld, plant: Plant | None, settings: CollectOptions) -> Log:
    if plant is None:
        raise InputError(
            f"{world.name} has no controller of its own. Choose another --policy, or a simulated loop "
            "such as raycal/Heater-v0."
        )
    if settings.agent or settings.params:
        raise InputError("A loop's controller has no agent. Give --policy learning, or leave the agent out.")
    loop = ClosedLoop(plant, [settings.seed], fixed_setpoint=world.dynamics is plant.regulator)
    rows, tested = settings.steps + 1, settings.policy == "plant-test"
    offsets = plant_test(rows, len(plant.loops), settings.seed) if tested else None
    return read_log(as_table(plant, loop.run(rows, offsets)[:, 0]), **plant.log_options)


def _infer_task(world: GymWorld, seed: int) -> tuple[Task, str]:
    """The task and the name of an agent that suits it, from the spaces and a few random steps."""
    actions = bounded_space(world.action_space)
    recorded = record_actions(world.batch([0], [seed]), random_actions(actions, PROBE_STEPS, [seed]))
    log = _as_log(recorded, world)
    task, space = task_for(log), world.observation_space
    assert isinstance(space, spaces.Box)
    # Random steps see little of a task like Mountain Car, so declared bounds count, unless they are huge.
    declared = (space.high / 2 - space.low / 2 < 10 * task.scaling.radius) & (space.high > space.low)
    centre, radius = task.scaling.centre.copy(), task.scaling.radius.copy()
    low, high = space.low[declared], space.high[declared]
    centre[declared], radius[declared] = (low + high) / 2, (high - low) / 2
    agent = behaviour_agent_for(task, log)
    return replace(task, action_space=actions, scaling=Scaling(centre, radius)), agent


def _as_log(recorded: Transitions, world: GymWorld) -> Log:
    states, actions, next_states, rewards, terminated, truncated, _ = recorded.where(np.s_[:, 0])
    if not all(np.isfinite(values).all() for values in (states, next_states, rewards)):
        raise InputError(f"{world.name} gave an observation or a reward that is not a finite number.")
    choices = int(world.action_space.n) if isinstance(world.action_space, spaces.Discrete) else None
    ordered = states, actions, rewards, next_states, terminated, truncated
    return from_transitions(*ordered, time_limit=world.time_limit, choices=choices, columns=world.columns)
