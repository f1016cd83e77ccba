from dataclasses import replace

import numpy as np
import pytest

import raycal
from raycal.logs.scaling import Scaling
from raycal.quality.actions import action_coverage, excitation
from raycal.quality.holdout import control_error, main_ood_region, prediction_error
from raycal.quality.outcomes import count_outcomes
from raycal.study.verdict.control import FIXED_ACTIONS, NARROW_ACTIONS
from tests.models.logs import assemble, cart_log
from tests.trust.logs import tank_log

CONTROLLERS = {
    "proportional": (lambda level, before, last, time, rng: -2 * level, False),
    "saturating": (lambda level, before, last, time, rng: np.clip(-4 * level, -1, 1), False),
    "curved": (lambda level, before, last, time, rng: -np.tanh(4 * level), False),
    "integrating": (
        lambda level, before, last, time, rng: last - 1.5 * (level - before) - 0.2 * level,
        False,
    ),
    "switching": (lambda level, before, last, time, rng: level < 0, True),
}
EXPLORERS = {
    "dithered": (lambda level, before, last, time, rng: -2 * level + 0.3 * rng.normal(), False),
    "step test": (lambda level, before, last, time, rng: last if time % 80 else 5 * rng.integers(3), False),
    "epsilon-greedy": (lambda level, before, last, time, rng: (level < 0) ^ (rng.random() < 0.05), True),
}


def freedom(log):
    return excitation(log, Scaling.fit(log.states))["u"]


@pytest.mark.parametrize("name", CONTROLLERS)
def test_a_controller_leaves_no_freedom(name):
    assert freedom(tank_log(*CONTROLLERS[name])) < FIXED_ACTIONS


@pytest.mark.parametrize("name", EXPLORERS)
def test_exploration_is_seen(name):
    assert freedom(tank_log(*EXPLORERS[name])) > 2 * NARROW_ACTIONS


def test_a_delayed_controller_is_seen_through():
    log = tank_log(CONTROLLERS["proportional"][0])
    assert freedom(replace(log, actions=np.roll(log.actions, 4, axis=0), delay=4)) < FIXED_ACTIONS


def test_random_actions_are_all_free_and_a_constant_one_has_no_figure():
    assert freedom(cart_log("continuous")) > 0.9 and freedom(cart_log("discrete")) > 0.9
    assert freedom(tank_log(lambda *_: 1.0)) is None


def test_coverage_counts_each_action():
    log = assemble([np.arange(5.0)], [0, 0, 0, 2], -np.ones(4))
    (found,) = action_coverage(log)
    assert found.to_data() == {"column": "u", "labels": ["0", "1", "2"], "shares": [0.75, 0, 0.25]}


@pytest.mark.parametrize(
    ("rewards", "terminated", "expected"),
    [
        ([-1] * 8, False, 0),
        ([1] * 8, False, 0),
        ([-1] * 8, True, 1),
        ([-1, -1, -9, -1, -1, -1, -7, -1], False, 0),  # puddles are not the goal
        ([-1, 0, 0, -1, -1, -1, 0, -1], False, 2),
        ([0, 0, 0, 0, 0, 0, 0, 5], True, 1),
        ([-1, -2] * 4, False, 0),  # the price of each action, and nothing else
        ([-1, -2, -3, -4, -5, -6, -7, -8], False, None),
    ],
)
def test_outcomes(rewards, terminated, expected):
    assert count_outcomes(assemble([np.arange(9.0)], [0, 1] * 4, rewards, [terminated])) == expected


def test_a_car_that_only_pays_for_fuel_has_no_outcome():
    assert count_outcomes(raycal.collect("MountainCarContinuous-v0", 1500, "random")) == 0


def test_held_out_error_is_1_when_nothing_moves_and_lower_for_a_model():
    log = cart_log("discrete", episodes=60)
    static, knn = (control_error(raycal.fit(log, kind, copies=5), 0) for kind in ("static", "knn"))
    assert static == pytest.approx(1) and knn < 0.5


def test_a_stream_model_that_sticks_is_far_off():
    ramp = assemble([np.repeat(np.arange(400) % 50, 8)[:, None] + np.zeros(2)], continuing=True, target="x0")
    assert prediction_error(raycal.fit(ramp, "static", copies=5), 0) > 0.9
    assert prediction_error(raycal.fit(cart_log("prediction", 100), "knn", copies=5), 0) < 0.6


def test_the_exit_names_the_side_that_the_log_lacks():
    rng = np.random.default_rng(0)
    pushes = rng.integers(2, size=(40, 30))
    pushes[:, :10] = 0  # so no logged path goes to the right of its start
    paths = [np.append(0, np.cumsum(2 * own - 1 + rng.normal(0, 0.05, 30))) for own in pushes]
    log = assemble(paths, pushes.ravel(), -np.ones(pushes.size))
    found = main_ood_region(raycal.fit(log, "knn", copies=5, reach=2), 0)
    assert (found.column, found.side) == ("x0", "above")
