import pickle
from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from raycal import InputError, collect, read_log
from raycal.testbeds.world import GymWorld


class Counter(gymnasium.Env):
    """Adds its action, 5 to 7, to a total that starts at a random number below 1. Never ends."""

    observation_space = spaces.Dict({"total": spaces.Box(0, np.inf, (1, 1), float)})
    action_space = spaces.Discrete(3, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.total = self.np_random.random()
        return {"total": np.array([[self.total]])}, {}

    def step(self, action):
        self.total += action
        return {"total": np.array([[self.total]])}, action, False, False, {}


def random_log(env):
    return collect(env, 300, "random")


def test_any_environment_runs_with_the_logs_time_limit():
    log = replace(random_log(Counter), continuing=False, time_limit=2)
    batch = GymWorld(Counter, log).batch([0, 0], [1, 2])
    starts = batch.states.copy()
    assert starts[0] != starts[1]
    assert not batch.step(np.array([0, 2])).truncated.any()
    step = batch.step(np.array([1, 2]))
    assert np.allclose(step.next_states - starts, [[11], [14]])
    assert step.truncated.all()
    assert (batch.states < 1).all()


@pytest.mark.parametrize("source", ["Pendulum-v1", lambda: gymnasium.make("Pendulum-v1")])
def test_binned_actions_become_their_values(source):
    log = replace(random_log("raycal/NoisyPendulum-v0"), action_values=np.float32([[-2], [0], [0.5], [9]]))
    binned, plain = GymWorld(source, log), GymWorld(source)
    assert binned.env().action_space == spaces.Discrete(4)
    a = binned.batch([0, 0], [1, 2]).step(np.array([2, 3]))
    b = plain.batch([0, 0], [1, 2]).step(np.float32([[0.5], [2]]))
    assert np.array_equal(a.next_states, b.next_states)


@pytest.mark.parametrize(("values", "taken"), [([[0], [2]], 2), ([[-1], [0], [1]], 1)])
def test_a_logs_choices_find_the_environments(values, taken):
    log = replace(random_log("Acrobot-v1"), action_values=np.float32(values))
    a = GymWorld("Acrobot-v1", log).batch([0], [1]).step(np.array([1]))
    b = GymWorld("Acrobot-v1").batch([0], [1]).step(np.array([taken]))
    assert np.array_equal(a.next_states, b.next_states)


@pytest.mark.parametrize(
    ("logged", "env", "message"),
    [
        ("MountainCar-v0", "CartPole-v1", "2 observation columns and CartPole-v1 has 4"),
        ("MountainCarContinuous-v0", "MountainCar-v0", "continuous"),
        ("raycal/FourRooms-v0", "MountainCarContinuous-v0", "2 action columns"),
        ("raycal/PuddleWorld-v0", "MountainCar-v0", "4 different actions"),
    ],
)
def test_a_log_of_another_environment_is_refused(logged, env, message):
    with pytest.raises(InputError, match=message):
        GymWorld(env, random_log(logged))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("Acrobot-v9", "Did you mean 'Acrobot-v1'"),
        ("cartpole", "Did you mean 'CartPole-v1'"),
        ("puddleworld", "Did you mean 'raycal/PuddleWorld-v0'"),
        ("plant.py", "plant.py:make_env"),
        ("nowhere.py:make_env", "no file"),
        ("no_such_module:Env-v0", "Cannot import"),
        (lambda: 3, "must return a gymnasium.Env"),
        (lambda: 1 / 0, "ZeroDivisionError"),
        (Counter(), "function that makes it"),
    ],
)
def test_bad_environments_are_bad_input(spec, message):
    with pytest.raises(InputError, match=message):
        GymWorld(spec)


def test_a_file_with_siblings_survives_pickling_and_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "unused")  # restores sys.path afterwards
    (tmp_path / "my_env_names.py").write_text("NAME = 'CartPole-v1'")
    (tmp_path / "my_env.py").write_text(
        "import gymnasium, my_env_names\ndef make_env(): return gymnasium.make(my_env_names.NAME)"
    )
    monkeypatch.chdir(tmp_path)
    worlds = [pickle.dumps(GymWorld(spec)) for spec in ("my_env.py:make_env", "my_env:make_env")]
    with pytest.raises(InputError, match="Did you mean 'make_env'"):
        GymWorld("my_env.py:makeenv")
    monkeypatch.chdir("/")
    for world in map(pickle.loads, worlds):
        assert world.time_limit == 500
        assert world.batch([0], [0]).states.shape == (1, 4)


def test_a_logs_reward_expression_is_paid_in_place_of_the_environments():
    log = collect("CartPole-v1", 200, "random")
    log = replace(log, reward_expression=f"-abs({log.columns[2]}) - 2 * {log.action_columns[0]}")
    step = GymWorld("CartPole-v1", log).batch([0, 0], [0, 1]).step(np.array([0, 1]))
    np.testing.assert_allclose(step.rewards, -np.abs(step.next_states[:, 2]) - [0, 2], rtol=1e-6)


@pytest.mark.parametrize(("name", "width"), [("FrozenLake-v1", 1), ("Blackjack-v1", 3)])
def test_discrete_observations_are_numbers_if_the_log_has_them_so(name, width):
    log = collect(name, 300, "random")
    columns = tuple(f"observations_{i}" for i in range(width))
    env = GymWorld(name, replace(log, states=log.states[:, :width], columns=columns)).env()
    plain = gymnasium.make(name)
    assert env.reset(seed=3)[0].tolist() == np.ravel(plain.reset(seed=3)[0]).tolist()
    assert env.step(1)[0].tolist() == np.ravel(plain.step(1)[0]).tolist()
    assert GymWorld(name, log).env().reset()[0].shape == (len(log.columns),)


class Echo(gymnasium.Env):
    """Observes the action that it was given."""

    def __init__(self, actions):
        self.action_space = actions
        self.observation_space = spaces.Box(-100, 100, actions.shape or (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return np.array(action, np.float32, ndmin=1), 0.0, False, False, {}


@pytest.mark.parametrize(
    ("logged", "start", "taken"),
    [
        ([1, 2, 3], 1, [1, 2, 3]),
        ([1, 2, 3], 0, [0, 1, 2]),
        ([0, 1, 2], 1, [1, 2, 3]),
        ([1, 2], 0, [1, 2]),
        ([1, 2], 1, [1, 2]),
        ([2, 3], 1, [2, 3]),
    ],
)
def test_logged_action_numbers_find_the_environments(logged, start, taken):
    log = read_log(
        pd.DataFrame({"obs": np.arange(12) % 5, "action": logged * (12 // len(logged)), "done": 0})
    )
    env = GymWorld(lambda: Echo(spaces.Discrete(3, start=start)), log).env()
    env.reset()
    assert [env.step(action)[0][0] for action in range(env.action_space.n)] == taken


def test_online_actions_are_feasible_and_the_reward_sees_them():
    make = partial(Echo, spaces.Box(-50, 50, (2,)))
    limits = {"action_ranges": {"action_0": [0, 10]}, "action_levels": {"action_1": [0, 1]}}
    log = replace(random_log(make), reward_expression="action_0 + 100 * action_1", **limits)
    world = GymWorld(make, log)
    step = world.batch([0, 0], [0, 1]).step(np.float32([[30, 0.4], [2.5, 0.6]]))
    assert (step.next_states.tolist(), step.rewards.tolist()) == ([[10, 0], [2.5, 1]], [10, 102.5])


def test_compiled_dynamics_get_feasible_actions_too():
    log = replace(random_log("Pendulum-v1"), action_ranges={"action": [-1, 1]})
    a = GymWorld("Pendulum-v1", log).batch([0], [1]).step(np.float32([[2]]))
    b = GymWorld("Pendulum-v1").batch([0], [1]).step(np.float32([[1]]))
    assert np.array_equal(a.next_states, b.next_states)
