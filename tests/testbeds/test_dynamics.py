import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from raycal.testbeds import TESTBEDS, gridworld
from raycal.testbeds.compiled import CompiledBatch
from raycal.testbeds.world import GymWorld

CLASSIC = ["Acrobot-v1", "CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"]


def random_actions(world, steps, runs=1):
    world.action_space.seed(0)
    return np.array([[world.action_space.sample() for _ in range(runs)] for _ in range(steps)])


def step_from(env_id, hidden, actions):
    batch = GymWorld(env_id).batch([0] * len(actions), range(len(actions)))
    batch.hidden[:] = hidden
    return batch.step(np.array(actions))


@pytest.mark.parametrize("env_id", CLASSIC)
def test_kernels_match_gymnasium_step_for_step(env_id):
    world, env = GymWorld(env_id), gymnasium.make(env_id).unwrapped
    batch = world.batch([0], [0])
    assert isinstance(batch, CompiledBatch)
    assert world.dynamics.observation_space() == env.observation_space
    assert world.dynamics.action_space() == env.action_space
    starts = np.array([(env.reset(seed=seed), env.state)[1] for seed in range(300)])
    ours = world.batch([0] * 300, range(300)).hidden
    assert np.allclose(
        [ours.min(0), ours.max(0)], [starts.min(0), starts.max(0)], atol=0.05 * np.ptp(starts, axis=0) + 1e-9
    )

    endings = 0
    for time, action in enumerate(random_actions(world, 1500)):
        if env_id != "CartPole-v1" and time % 3:  # pump energy in, to reach the goal and the limits
            forward = env.state[-1] > 0
            action[:] = 2 * forward if action.ndim == 1 else 3 * forward - 1.5
        batch.hidden[0] = env.state
        step = batch.advance(action)
        state, reward, terminated, _, _ = env.step(action[0])
        assert np.allclose(step.next_states[0], state, atol=1e-5)
        assert (step.rewards[0], step.terminated[0]) == (pytest.approx(reward, abs=1e-4), terminated)
        if terminated:
            endings += 1
            env.reset()
    assert endings or env_id == "Pendulum-v1"


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize("env_id", TESTBEDS)
def test_testbeds_are_gymnasium_environments(env_id):
    check_env(gymnasium.make(env_id).unwrapped, skip_render_check=True)


@pytest.mark.parametrize("env_id", TESTBEDS)
def test_a_run_does_not_depend_on_its_neighbours(env_id):
    world = GymWorld(env_id)
    together, alone = world.batch([0] * 3, [5, 6, 7]), world.batch([0], [6])
    for actions in random_actions(world, 600, runs=3):
        both, one = together.step(actions), alone.step(actions[1:2])
        assert all(np.array_equal(a[1], b[0]) for a, b in zip(both, one, strict=True))
        assert world.observation_space.contains(one.next_states[0])
    assert not np.array_equal(together.states[0], together.states[1])


def test_fixed_horizon_acrobot_pays_nothing_above_the_line_and_goes_on():
    step = step_from("raycal/FixedHorizonAcrobot-v0", [[3.1, 0, 0, 0], [0, 0, 0, 0]], [1, 1])
    assert step.rewards.tolist() == [0, -1]
    assert not step.terminated.any()


def test_puddles_cost_400_times_their_depth():
    step = step_from("raycal/PuddleWorld-v0", [0.2, 0.75], [1] * 500)
    depth = 0.1 - np.abs(step.next_states[:, 1] - 0.75)
    assert np.allclose(step.rewards, -1 - 400 * depth, atol=1e-3)
    step = step_from("raycal/PuddleWorld-v0", [[0.98, 0.98], [0.8, 0.2]], [1, 1])
    assert (step.terminated.tolist(), step.rewards.tolist()) == ([True, False], [-1, -1])


@pytest.mark.parametrize(
    ("noisy", "plain", "hidden", "action", "same_action", "noise"),
    [
        ("NoisyCartPole-v0", "CartPole-v1", [0, 0, 0, 0], 1, 1, [0.005, 0.02, 0.005, 0.03]),
        ("NoisyMountainCar-v0", "MountainCar-v0", [-0.5, 0], 2, 2, [0.005, 0.0005]),
        ("NoisyMountainCarContinuous-v0", "MountainCarContinuous-v0", [-0.5, 0], 3, [0.75], [0.005, 0.0005]),
        ("NoisyPendulum-v0", "Pendulum-v1", [np.pi / 4, 0], 0, [-1.5], [0.0145, 0.0138, 0.1]),
    ],
)
def test_noisy_testbeds_add_their_stated_noise(noisy, plain, hidden, action, same_action, noise):
    errors = (
        step_from(noisy, hidden, [action] * 2000).next_states
        - step_from(plain, hidden, [same_action]).next_states
    )
    assert np.allclose(errors.std(0), noise, rtol=0.07)
    assert (np.abs(errors.mean(0)) < 0.1 * np.array(noise)).all()


def test_gridworld_moves_stop_at_walls_and_pass_doors():
    starts = [[2, 2], [4.5, 3], [4.7, 1.5], [0.2, 3], [2, 2], [9.5, 9.5]]
    moves = np.float32([[0.5, -0.25], [1, 0.5], [1, 0], [-1, 0], [7, -7], [1, 1]])
    step = step_from("raycal/FourRooms-v0", starts, moves)
    assert np.allclose(
        step.next_states, [[2.5, 1.75], [5, 3.25], [5.7, 1.5], [0, 3], [3, 1], [10.5, 10.5]], atol=1e-3
    )
    assert step.terminated.tolist() == [False] * 5 + [True]
    assert step.rewards.tolist() == [-1] * 5 + [0]


def test_gridworld_names_the_three_kinds_of_invalid_transition():
    states = np.array([[2, 2], [4.5, 3], [4.9, 3], [2, 2], [4.8, 4.7], [0.5, 3], [4.9, 1.5]])
    next_states = np.array([[3, 1], [5.2, 3], [6.1, 3], [3.5, 2], [4.8, 5.0], [-0.1, 3], [5.8, 1.5]])
    kinds = gridworld.invalid_transitions(states, None, next_states)
    assert {kind: np.flatnonzero(found).tolist() for kind, found in kinds.items()} == {
        "into obstacle": [1, 5],
        "through obstacle": [2],
        "invalid magnitude": [2, 3],
    }


def test_the_gridworld_itself_makes_no_invalid_transition_and_never_traps():
    batch = GymWorld("raycal/FourRooms-v0").batch([0] * 200, range(200))
    stuck = np.zeros(200)
    for actions in np.random.default_rng(0).uniform(-1.2, 1.2, (400, 200, 2)):
        states = batch.states.copy()
        next_states = batch.step(actions).next_states
        assert not np.any(list(gridworld.invalid_transitions(states, actions, next_states).values()))
        stuck = (stuck + 1) * (states == next_states).all(1)
        assert stuck.max() < 50
