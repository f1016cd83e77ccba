"""The rules that the simulator applies to every model."""

from dataclasses import replace

import numpy as np
import pytest

import raycal
from raycal.models.blocks import cut_blocks
from tests.models.logs import assemble, cart_log, roll

STAY, LEAVE = 0, 1


def corridor(rewards, continuing=False):
    """Ten steps along a corridor under action 0. Action 1 exists, and was never logged."""
    choices = np.array([[0], [1]], np.float32)
    return assemble(
        [np.arange(11.0)] * 10,
        np.zeros(100, int),
        np.tile(rewards, 10),
        continuing=continuing,
        action_values=choices,
    )


def episode_return(env, leave_at):
    env.reset(seed=0)
    total = 0
    for step in range(10):
        _, reward, terminated, truncated, info = env.step(LEAVE if step == leave_at else STAY)
        total += reward
        assert info["outside"] == terminated == (step == leave_at)
        if terminated or truncated:
            break
    return total


@pytest.mark.parametrize(
    ("rewards", "on_leaving_at_4"),
    [([1] * 10, 4), ([-1] * 10, -10), ([5, 5, 5, 5, 5, 5, 5, 5, -3, 5], 20 - 3)],
)
def test_leaving_the_data_never_pays_in_an_episode(rewards, on_leaving_at_4):
    env = raycal.fit(corridor(rewards)).env()
    assert episode_return(env, None) == sum(rewards)
    assert episode_return(env, 4) == on_leaving_at_4
    assert max(episode_return(env, step) for step in range(10)) <= sum(rewards)


def test_leaving_a_continuing_log_pays_its_lowest_reward_for_counted_steps():
    model = raycal.fit(corridor(np.arange(2, 12), continuing=True))
    env = model.env()
    env.reset(seed=0)
    outage = [env.step(LEAVE if step == 0 else STAY) for step in range(model.task.outage_steps)]
    assert {(reward, terminated, info["outside"]) for _, reward, terminated, _, info in outage} == {
        (2, False, True)
    }
    assert [step[3] for step in outage] == [False] * (len(outage) - 1) + [True]
    env.reset()
    assert not env.step(STAY)[4]["outside"]


@pytest.mark.parametrize("bad", [2, -1])
def test_an_action_outside_the_space_is_refused(bad):
    with pytest.raises(ValueError, match="not in Discrete"):
        raycal.fit(corridor([1] * 10)).env().step(bad)


@pytest.fixture(scope="module")
def heater():
    """A room (x0) that follows its heater at once, and weather (x1) that the heater cannot change."""
    actions = np.random.default_rng(0).integers(2, size=999)
    states = np.column_stack([np.r_[0, actions], np.sin(np.arange(1000) / 20)])
    rewards = states[1:, 0] - 3 * actions
    return assemble(
        [states], actions, rewards, continuing=True, disturbances=("x1",), reward_expression="x0 - 3 * u"
    )


def play(model, actions):
    batch = model.batch([0], [0])
    batch.reset_to(np.array([100]))
    steps = [[array[0].copy() for array in batch.step(np.array([action]))] for action in actions]
    return np.array([step[0] for step in steps]), np.array([step[1] for step in steps])


@pytest.mark.parametrize("kind", ["knn", "local-knn", "mlp"])
def test_an_actions_cost_follows_the_agent_and_a_disturbance_does_not(heater, kind):
    model = raycal.fit(heater, kind, reach=None)
    (cold, free), (warm, costly) = play(model, [0] * 50), play(model, [1] * 50)
    for values, expected in ((cold[:, 0], 0), (warm[:, 0], 1), (free, 0), (costly, -2)):
        np.testing.assert_allclose(values, expected, atol=1e-3)
    np.testing.assert_array_equal(cold[:, 1], heater.states[101:151, 1])
    np.testing.assert_array_equal(warm[:, 1], cold[:, 1])


def test_a_delayed_action_acts_later(heater):
    chosen = [1, 0, 0, 1, 1, 0, 1]
    states, _ = play(raycal.fit(replace(heater, delay=2), reach=None), chosen)
    assert states[:, 0].tolist() == [*heater.actions[100:102], *chosen[:-2]]


def test_blocks_keep_episodes_whole_and_spread_over_the_log():
    log = cart_log("discrete")
    blocks = cut_blocks(log, 5)
    assert all(len(set(blocks[log.episode == episode])) == 1 for episode in range(log.episodes))
    assert set(blocks[log.episode >= 20]) == set(range(5))
    assert (np.diff(cut_blocks(log, 5, "contiguous")) >= 0).all()


@pytest.mark.parametrize("blocks", ["even", np.zeros(100, int), np.full(100, 2), np.zeros(7, int)])
def test_blocks_that_leave_a_copy_nothing_or_fit_no_log_are_refused(blocks):
    with pytest.raises(raycal.InputError, match=r"[Bb]lock"):
        raycal.fit(corridor([1] * 10), blocks=blocks)


def test_a_lone_copy_can_hold_out_a_chosen_part():
    log = cart_log("discrete")
    model = raycal.fit(log, blocks=np.where(log.episode < 10, 0, -1))
    steps = roll(model, [0] * 4, range(4), 300)
    reached = (log.states[log.rows + 1, None] == steps.next_states[~steps.outside]).all(2).any(1)
    assert reached[log.episode >= 10].any() and not reached[log.episode < 10].any()


def test_a_log_too_short_for_its_copies_is_refused():
    with pytest.raises(raycal.InputError, match=r"too short.*--bootstraps"):
        raycal.fit(corridor([1] * 10), copies=6)


@pytest.mark.parametrize("content", [b"", b"not a model", b"PK\x03\x04 cut short", b"\x80\x04K\x01."])
def test_a_file_that_is_no_model_is_refused(tmp_path, content):
    (tmp_path / "model.npz").write_bytes(content)
    with pytest.raises(raycal.InputError, match="not a model"):
        raycal.load_model(tmp_path / "model.npz")
