"""What the models that predict a change have in common, and the local-linear one."""

from dataclasses import replace

import numpy as np
import pytest

import raycal
from raycal.models.parts.ridge import ridge
from raycal.models.parts.saturation import find_saturations
from raycal.models.parts.state_space import StateSpace
from raycal.testbeds.gridworld import invalid_transitions
from raycal.testbeds.policies import random_actions
from raycal.testbeds.recording import record_actions
from tests.models.logs import assemble, cart_log, one_step, roll

both = pytest.mark.parametrize("kind", ["local-knn", "mlp"])


def held_out_step(log, kind):
    model = raycal.fit(log, kind, copies=2)
    held = np.flatnonzero(model.blocks == 0)
    step = one_step(model, held)
    return held[~step.outside], type(step)(*(field[~step.outside] for field in step))


def test_ridge_fits_a_clean_output_and_ignores_a_noisy_one_and_a_constant_input():
    rng = np.random.default_rng(0)
    inputs = np.column_stack([rng.normal(size=(200, 2)), np.ones(200)])
    slopes = ridge(inputs, np.column_stack([inputs @ [2, -3, 5], rng.normal(size=200)]))
    np.testing.assert_allclose(slopes[:, 0], [2, -3, 0], atol=1e-4)
    assert np.abs(slopes[:, 1]).max() < 0.1


@both
def test_an_episode_ends_where_the_logs_did(kind):
    steps = roll(raycal.fit(cart_log("discrete"), kind, reach=None), [0] * 8, range(8), 300)
    positions = steps.next_states[..., 0]
    assert steps.terminated.sum() > 5
    assert positions[steps.terminated].min() > 0.98 and positions[~steps.terminated].max() < 1.02


@both
def test_a_fall_ends_an_episode_though_the_expert_never_fell(data, kind):
    log = raycal.read_log(data / "sb_expert/expert_cartpole.npz")
    log = log.select((log.episode < 12) & ~log.terminated[log.episode])
    steps = roll(raycal.fit(log, kind, **({"epochs": 2} if kind == "mlp" else {})), [0] * 4, range(4), 500)
    assert 10 < 1 / steps.terminated.mean() < 45  # CartPole lasts about 22 random steps


@both
def test_a_prize_is_paid_at_the_end_alone_and_an_actions_cost_throughout(kind):
    log = cart_log("continuous", episodes=60)
    costs = log.actions[:, 0] ** 2
    held, step = held_out_step(replace(log, rewards=(100 * log.terminal - costs).astype("f4")), kind)
    assert step.terminated.any()
    np.testing.assert_array_equal(step.rewards > 50, step.terminated)
    assert np.abs(step.rewards + costs[held])[~step.terminated].mean() < 0.05


@both
def test_a_reward_that_moves_in_steps_is_not_blurred(kind):
    log = cart_log("discrete")
    held, step = held_out_step(replace(log, rewards=(log.states[log.rows + 1, 0] > 0).astype("f4")), kind)
    assert set(step.rewards) == {0, 1}
    assert np.mean(step.rewards == (log.states[log.rows[held] + 1, 0] > 0)) > 0.96


@both
def test_an_end_that_the_action_decides_follows_the_action(kind):
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=600)
    log = assemble(list(rng.uniform(size=(600, 2))), actions, np.zeros(600), terminated=actions == 1)
    held, step = held_out_step(log, kind)
    assert np.mean(step.terminated == actions[held]) > 0.99


@both
def test_a_wheel_keeps_turning_as_an_angle_and_as_a_cosine_and_sine(kind):
    angles = 0.1 * np.arange(700)
    states = np.column_stack([np.degrees(angles) % 360, np.cos(angles), np.sin(angles), np.full(700, 7)])
    turned = roll(raycal.fit(assemble([states], continuing=True), kind), [0], [0], 500)
    states = turned.next_states[:, 0]
    steps = (np.diff(states[:, 0]) % 360)[~turned.truncated[:-1, 0]]
    np.testing.assert_allclose(np.quantile(steps, [0.02, 0.98]), np.degrees(0.1), atol=0.2)
    np.testing.assert_allclose(np.hypot(states[:, 1], states[:, 2]), 1, atol=1e-3)
    assert set(states[:, 3]) == {7}


@both
def test_a_wide_state_is_searched_along_a_few_axes_and_predicted_in_all(kind):
    log = cart_log("continuous")
    mixing = np.random.default_rng(0).normal(size=(2, 40)).astype("f4")
    log = replace(log, states=log.states @ mixing, columns=tuple(map(str, range(40))))
    held, step = held_out_step(log, kind)
    np.testing.assert_allclose(step.next_states, log.states[log.rows[held] + 1], atol=0.1)
    assert np.median(np.abs(step.next_states - log.states[log.rows[held] + 1])) < 1e-3


def test_a_valve_or_noise_is_not_taken_for_an_angle():
    rng, time = np.random.default_rng(0), np.arange(2000)
    valve = 100.0 * (time // 50 % 2)
    columns = [
        valve,
        valve + rng.normal(size=2000),
        rng.uniform(size=2000),
        time % 2,
        0.3 * time % (2 * np.pi),
    ]
    log = assemble([np.column_stack(columns)], continuing=True)
    np.testing.assert_allclose(StateSpace.fit(log, np.arange(1999)).periods, [0, 0, 0, 0, 2 * np.pi])


def test_the_steps_of_a_coarse_sensor_are_not_stops():
    readings = np.round(np.random.default_rng(0).normal(size=(5000, 1)), 1)
    assert np.mean(find_saturations(readings[:-1], readings[1:]) != 0) < 0.005


def test_local_knn_follows_a_curved_map_far_better_than_knn():
    rng = np.random.default_rng(0)
    states, actions = rng.uniform(-1, 1, (3000, 2)), rng.uniform(-1, 1, (3000, 1))
    following = states + 0.2 * np.sin(2 * states[:, ::-1]) * actions
    log = assemble(list(np.stack([states, following], axis=1)), actions, np.zeros(3000))
    steps = [held_out_step(log, kind) for kind in ("local-knn", "knn")]
    local, plain = (np.abs(step.next_states - following[held]).mean() for held, step in steps)
    assert local < 0.1 * plain


def test_a_plants_changes_of_mode_do_not_shake_local_knn():
    log = raycal.collect("raycal/WaterPlant-v0", 5000, "random")
    pressure = log.columns.index("PIT300")
    rollout = roll(raycal.fit(log, "local-knn"), [0], [0], 1000).next_states
    ours, logged = (np.median(np.abs(np.diff(x))) for x in (rollout[:, 0, pressure], log.states[:, pressure]))
    assert ours < 3 * logged


def test_local_knn_rarely_breaks_the_gridworlds_rules():
    log = raycal.collect("raycal/FourRooms-v0", 8000, "random")
    invalid = {}
    for kind in ("knn", "mlp", "local-knn"):
        model = raycal.fit(log, kind)
        actions = random_actions(model.task.action_space, 1000, range(4))
        steps = record_actions(model.batch([0] * 4, range(4)), actions)
        steps = steps.where(~steps.outside)
        invalid[kind] = np.any(
            [*invalid_transitions(steps.states, None, steps.next_states).values()], 0
        ).mean()
    assert invalid["local-knn"] <= min(invalid["knn"] / 2, invalid["mlp"])


def test_where_a_copys_episodes_end_does_not_rest_on_its_block():
    model = raycal.fit(cart_log("discrete", episodes=60), "local-knn", copies=3)
    log = model.log
    arrived = log.states[log.rows + 1, 0]
    for copy in range(3):
        own, ended = arrived[model.blocks != copy], log.terminal[model.blocks != copy]
        limit = (own[ended].min() + own[~ended].max()) / 2
        assert model.arrays["limits"][copy, 1, 0] == pytest.approx(limit)


@pytest.mark.parametrize("env", ["Acrobot-v1", "raycal/PuddleWorld-v0"])
def test_sparing_the_search_for_an_arrival_changes_no_outcome(env):
    model = raycal.fit(raycal.collect(env, 4000), "mlp", copies=2, epochs=1)
    searching = replace(model, arrays=model.arrays | {"clearances": 0 * model.arrays["clearances"]})
    spared, searched = (one_step(each, np.arange(4000)) for each in (model, searching))
    assert (model.arrays["clearances"] > 0).mean() > 0.5 and searched.terminated.any()
    np.testing.assert_array_equal(spared.terminated, searched.terminated)
    np.testing.assert_array_equal(spared.rewards, searched.rewards)
