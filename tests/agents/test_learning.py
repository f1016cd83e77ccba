"""Probe worlds, in which the values that an agent should learn are known."""

import numpy as np
import pytest

from raycal.agents.engine.tiles import activate, tile_coding
from raycal.agents.kinds import find_agent
from raycal.agents.scoring import Scoring, score
from tests.agents.probes import ProbeWorld, make_task

VALUE_LEARNERS = [("dqn", {"lr": 3e-3, "target_period": 5}), ("sarsa", {"lr": 0.3, "lambda": 0})]


def learn(name, params, world, steps):
    runs = find_agent(name).start(world.task, params, [0, 1])
    return runs.learner, runs.advance(world.batch([0, 0], [0, 1]), steps)


def values_at(learner, state):
    learner.act(np.array([state, state], np.float32))
    return learner.values


@pytest.mark.parametrize(("name", "params"), VALUE_LEARNERS)
def test_action_values_are_discounted_and_end_at_a_termination(name, params):
    def rule(state, action, rng):
        return [1, 0], (1 + action if state[0] == 1 else 0), state[0] == 1

    world = ProbeWorld(make_task(time_limit=5), lambda rng: [-1, 0], rule)
    learner, _ = learn(name, params | {"gamma": 0.5, "epsilon": 0.5}, world, 600)
    np.testing.assert_allclose(values_at(learner, [1, 0]), [[1, 2]] * 2, atol=0.03)
    # Q-learning backs up the best action, and Expected Sarsa its own policy.
    np.testing.assert_allclose(values_at(learner, [-1, 0]), 1 if name == "dqn" else 0.875, atol=0.03)


@pytest.mark.parametrize(("name", "params"), VALUE_LEARNERS)
def test_a_time_limit_is_not_a_termination(name, params):
    world = ProbeWorld(
        make_task(time_limit=1), lambda rng: [1, 0], lambda state, action, rng: (state, 1, False)
    )
    learner, _ = learn(name, params | {"gamma": 0.75, "epsilon": 1}, world, 500)
    np.testing.assert_allclose(values_at(learner, [1, 0]), 4, atol=0.05)


def test_td_predicts_the_return_in_the_logs_units():
    task = make_task("prediction", columns=1, centre=1000, radius=10, gamma=0.5)
    world = ProbeWorld(
        task, lambda rng: [990], lambda state, action, rng: (2000 - state, 2000 - state[0], False)
    )
    _, trace = learn("td", {"lr": 3e-3}, world, 500)
    returns = [(1010 + 990 / 2) / 0.75, (990 + 1010 / 2) / 0.75]
    np.testing.assert_allclose(trace.predictions[:, -2:], [returns] * 2, atol=0.1)
    assert (score(trace, task, Scoring(last=0.2)).scores < 0.1).all()


@pytest.mark.parametrize(
    ("name", "params"),
    [("sac", {"lr": 3e-3, "temperature": 0.01}), ("sac", {"lr": 1e-2}), ("sarsa", {"epsilon": 0})],
)
def test_continuous_actions_find_each_states_best_in_the_logs_units(name, params):
    def rule(state, action, rng):
        return state, -((action[0] - 12 - state[0]) ** 2), True

    world = ProbeWorld(make_task("continuous", 1, 1, time_limit=2), lambda rng: [rng.choice([-1, 1])], rule)
    _, trace = learn(name, params, world, 900)
    assert (trace.rewards[:, -200:].mean(1) > -0.08).all()


def test_tiles_generalise_nearby_and_cover_every_column_of_a_wide_state():
    coding, size = tile_coding(make_task(columns=142).scaling, tilings=8, tiles=4, choices=3)

    def tiles(state):
        active = np.empty(8, np.int64)
        activate(state.astype(np.float32), coding, size, 3, active)
        assert active.min() >= 0 and active.max() + 3 <= size
        return active

    home = tiles(np.zeros(142))
    assert all((tiles(step) != home).any() for step in np.eye(142))
    assert (tiles(np.full(142, 0.01)) == home).all()
    assert (tiles(np.full(142, -1e9)) != home).all()
