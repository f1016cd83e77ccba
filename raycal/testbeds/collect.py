"""Making a log from a true environment."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from raycal.collect_options import STEPS, CollectOptions, Policy
from raycal.errors import InputError
from raycal.logs.build import from_transitions
from raycal.logs.log import Log
from raycal.logs.scaling import Scaling
from raycal.task import Task
from raycal.testbeds.policies import Learner, bounded, cheap_agent, random_actions
from raycal.testbeds.recording import Recorder, Transitions, record_actions
from raycal.testbeds.world import EnvSource, GymWorld

SCOUTING_STEPS = 1_000


def collect(
    env: EnvSource, steps: int = STEPS, policy: Policy = "learning", seed: int = 0, **options: Any
) -> Log:
    """Log `steps` transitions of one run in `env`. See `CollectOptions` for the rest."""
    chosen = CollectOptions(steps=steps, policy=policy, seed=seed, **options)
    world, steps = GymWorld(env), chosen.steps
    if world.dynamics and world.dynamics.stream:
        return world.dynamics.stream(steps, chosen.seed)
    if policy == "random" and (chosen.agent or chosen.params):
        raise InputError("A random policy has no agent. Choose another --policy, or leave the agent out.")

    logged_seed, training_seed = np.random.SeedSequence(chosen.seed).generate_state(2).tolist()
    recorder = Recorder(world.batch([0], [logged_seed]), steps)
    at_random = {"random": steps, "mixed": round(steps * (1 - chosen.trained_share))}.get(policy, 0)
    for action in random_actions(bounded(world.action_space), at_random, [logged_seed]):
        recorder.step(action)
    if at_random < steps:
        task, agent = _scout(world, training_seed)
        learner = Learner(task, chosen.agent or agent, chosen.params, [logged_seed])
        if policy != "learning":
            learner.advance(world.batch([0], [training_seed]), chosen.training_steps)
        learner.advance(recorder, steps - at_random, learn=policy == "learning")
        if learner.runs.diverged.any():
            raise InputError(f"The agent diverged in {world.name}. Lower its step size with --param lr=...")
    return _as_log(recorder.transitions, world)


def _scout(world: GymWorld, seed: int) -> tuple[Task, str]:
    """What an agent needs to know, and one that suits, from the spaces and a few random steps."""
    actions = bounded(world.action_space)
    made = record_actions(world.batch([0], [seed]), random_actions(actions, SCOUTING_STEPS, [seed]))
    log = _as_log(made, world)
    task, space = Task.from_log(log), world.observation_space
    assert isinstance(space, spaces.Box)
    # Random steps see little of a task like Mountain Car, so declared bounds count, unless they are huge.
    declared = (space.high / 2 - space.low / 2 < 10 * task.scaling.radius) & (space.high > space.low)
    centre, radius = task.scaling.centre.copy(), task.scaling.radius.copy()
    low, high = space.low[declared], space.high[declared]
    centre[declared], radius[declared] = (low + high) / 2, (high - low) / 2
    return replace(task, action_space=actions, scaling=Scaling(centre, radius)), cheap_agent(task, log)


def _as_log(made: Transitions, world: GymWorld) -> Log:
    states, actions, next_states, rewards, terminated, truncated, _ = made.where(np.s_[:, 0])
    if not all(np.isfinite(values).all() for values in (states, next_states, rewards)):
        raise InputError(f"{world.name} gave an observation or a reward that is not a finite number.")
    choices = int(world.action_space.n) if isinstance(world.action_space, spaces.Discrete) else None
    return from_transitions(
        states,
        actions,
        rewards,
        next_states,
        terminated,
        truncated,
        time_limit=world.time_limit,
        choices=choices,
        columns=world.columns,
    )
