"""Leaving the data, in the models that can go on from there: its price stays on the logged returns' scale."""

import numpy as np
import pytest

import raycal
from raycal.tasks.price import LOST_STEPS, Price
from tests.models.logs import assemble

LIMIT = 200


def walks(step_reward, last_reward=None):
    """A point that each action moves by a tenth of its value, and which the logged policy keeps near 0."""
    rng, paths, actions, rewards = np.random.default_rng(0), [], [], []
    for _ in range(30):
        path = [0.0]
        for _ in range(LIMIT if last_reward is None else 50):
            actions.append([np.clip(rng.normal(-5 * path[-1], 0.5), -1, 1)])
            path.append(path[-1] + 0.1 * actions[-1][0])
            rewards.append(step_reward(path[-1], rng))
        rewards[-1] = last_reward or rewards[-1]
        paths.append(path)
    return assemble(paths, actions, rewards, [last_reward is not None] * 30, time_limit=LIMIT)


def episode(model, policy):
    env, steps = model.env(), []
    state, _ = env.reset(seed=0)
    while not steps or not (steps[-1][1] or steps[-1][2]):
        state, reward, terminated, truncated, info = env.step([policy(state[0])])
        steps.append((reward, terminated, truncated, info["outside"], state[0]))
    return np.array(steps, float).T


@pytest.mark.parametrize("kind", ["knn", "local-knn", "arx"])
def test_a_terminal_reward_is_charged_once(kind):
    log = walks(lambda x, rng: rng.normal(0, 0.1), last_reward=-100)
    rewards, terminated, *_ = episode(
        raycal.fit(log, kind, **{"reach": 0.1} if kind == "knn" else {}), lambda x: 1
    )
    assert terminated[-1] and -110 < rewards.sum() < -90


@pytest.mark.parametrize("kind", ["local-knn", "arx"])
def test_staying_alive_outside_the_data_earns_nothing(kind):
    model = raycal.fit(walks(lambda x, rng: 1), kind)
    assert episode(model, lambda x: -5 * x)[0].sum() == LIMIT
    rewards, terminated, _, outside, states = episode(model, lambda x: 1)
    assert LOST_STEPS <= outside.sum() < LOST_STEPS + 4 and terminated[-1] and states[-1] > model.task.high[0]
    assert (np.diff(rewards) <= 0).all() and not rewards[-LOST_STEPS + 1 :].any()


@pytest.mark.parametrize("kind", ["local-knn", "arx"])
def test_where_steps_cost_a_run_goes_on_outside_and_gains_nothing(kind):
    log = walks(lambda x, rng: -1 + x)
    rewards, terminated, _, outside, _ = episode(raycal.fit(log, kind), lambda x: 1)
    assert len(rewards) == LIMIT and not terminated.any() and outside.sum() > LIMIT - 10
    assert (
        rewards[outside == 1].max() <= rewards[outside == 0][-1] and rewards[10:].max() <= log.rewards.mean()
    )


def test_the_forfeit_is_what_a_poor_logged_episode_earns_over_so_many_steps():
    log = assemble([np.arange(101.0)] * 4, [0, 1] * 200, np.repeat([-1, 2, 2, 2], 100))
    price = Price.of_episodes(log, np.ones(400, bool), goes_on=True)
    assert [price.forfeit(left) for left in (0, 1, 2, 100)] == [0, -1, -2, pytest.approx(-80, abs=1)]
