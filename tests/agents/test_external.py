"""Users' own agents and Stable-Baselines3, scored from outside."""

import pickle
import subprocess
import sys
from contextlib import suppress
from itertools import count
from types import ModuleType

import gymnasium
import numpy as np
import pytest
import torch
from ray import cloudpickle

from raycal import plugins
from raycal.agents.adapters.recording import RecordingEnv, record_run
from raycal.agents.kinds import find_agent
from raycal.agents.scaled import ScaledEnv, save_scaling
from raycal.agents.scoring import score
from raycal.errors import InputError, StudyError
from raycal.tasks.history import ABANDONED
from tests.agents.probes import ProbeWorld, drifting, make_task
from tests.models.logs import cart_log

AGENT = """
from pathlib import Path
import numpy as np

def train(env, params, seed, steps):
    from pushes_of_the_test import PUSH
    assert params.pop("net") == {"width": 3} and Path(params["weights"]).read_text() == "saved"
    env.reset(seed=np.random.default_rng().integers(99).item())
    for _ in range(steps):
        if any(env.step(env.action_space.sample() + PUSH * np.random.rand())[2:4]):
            env.reset()
"""


def steady(reward, form="discrete", leaves=lambda state, action: False, **fields):
    task = make_task(form, **{"lowest_reward": reward} | fields)
    return ProbeWorld(
        task, lambda rng: rng.random(2), lambda state, action, rng: (state + 1, reward, False), leaves
    )


def run(train, world, steps=20):
    return record_run("agent", lambda env, seed: train(env), world.env(), world.task, 0, steps)


def play(action=0, reset_every=None):
    def train(env):
        env.reset()
        for t in count(1):
            with suppress(Exception):  # an agent cannot swallow the end of its run
                if any(env.step(action)[2:4]) or (reset_every and t % reset_every == 0):
                    env.reset()

    return train


def test_a_file_runs_alike_in_another_process_and_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name, text in {"agent.py": AGENT, "pushes_of_the_test.py": "PUSH = 1", "w.txt": "saved"}.items():
        (tmp_path / name).write_text(text)
    agent, world = find_agent("agent.py:train"), drifting("continuous")
    params = agent.check(world.task, {"net.width": 3, "weights": "w.txt"})
    trace = agent.run(world, world.task, params, [0, 0, 0], [1, 2, 1], 30)
    assert (trace.rewards[0] == trace.rewards[2]).all() and (trace.rewards[0] != trace.rewards[1]).any()

    monkeypatch.undo()
    code = (
        "import pickle, sys; from tests.agents.probes import drifting; w = drifting('continuous');"
        "agent, params = pickle.load(sys.stdin.buffer);"
        "print(agent.run(w, w.task, params, [0], [2], 30).rewards.sum())"
    )
    there = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps((agent, params)))
    assert float(there) == pytest.approx(trace.rewards[1].sum())

    before = agent.fingerprint
    (tmp_path / "unrelated.py").write_text("x = 1")
    assert agent.fingerprint == before
    (tmp_path / "pushes_of_the_test.py").write_text("PUSH = 2")
    assert agent.fingerprint != before
    with pytest.raises(InputError, match="checkpointed"):
        agent.start(world.task, {}, [0])


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def train(env, params): pass", r"must take \(env, params, seed, steps\)"),
        ("def train(env, params, steps, seed): pass", r"must take \(env, params, seed, steps\)"),
        ("def train(env, params, seed, steps): yield", "would not train anything"),
        ("class train:\n def __init__(self, *given): pass", "would not train anything"),
    ],
)
def test_what_is_no_train_function_is_refused_until_it_is_mended(code, message, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    spec, file = f"{tmp_path}/agent.py:train", tmp_path / "agent.py"
    file.write_text(code)
    with pytest.raises(InputError, match=message):
        find_agent(spec)
    file.write_text("def train(plant, config, seed, steps, more=0): return 1")
    find_agent(spec)
    file.write_text("def train(*given): return 2")
    assert (plugins.load(spec, refresh=False)(*range(4)), plugins.load(spec)()) == (1, 2)


def test_a_notebooks_function_runs_in_another_process_and_its_changes_are_noticed(monkeypatch):
    cell = """
class Policy:
    def act(self):
        return [PUSH, PUSH]
PUSH = 11
def train(env, params, seed, steps):
    env.reset()
    while True:
        if any(env.step(Policy().act())[2:4]):
            env.reset()
"""

    def agent(code):
        monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))
        exec(code, vars(sys.modules["__main__"]))
        return find_agent("__main__:train")

    before = agent(cell).fingerprint
    assert agent("runs = reset = 5\n" + cell).fingerprint == before
    assert agent(cell.replace("11", "12")).fingerprint != before
    assert agent(cell.replace("PUSH]", "-PUSH]")).fingerprint != before
    world = drifting("continuous")
    here = agent(cell).run(world, world.task, {}, [0], [2], 30).rewards.sum()
    code = (
        "import pickle, sys; from tests.agents.probes import drifting; w = drifting('continuous');"
        "print(pickle.load(sys.stdin.buffer).run(w, w.task, {}, [0], [2], 30).rewards.sum())"
    )
    there = subprocess.check_output([sys.executable, "-c", code], input=cloudpickle.dumps(agent(cell)))
    assert float(there) == pytest.approx(here)


@pytest.mark.parametrize(
    ("form", "action", "plain"),
    [
        ("discrete", torch.tensor([[1]]), 1),
        ("discrete", 1.0, 1),
        ("continuous", [[11, 12]], np.array([11, 12], np.float32)),
    ],
)
def test_every_world_gets_an_action_in_its_spaces_own_form(form, action, plain):
    world, taken = steady(1, form, time_limit=7), []
    env = gymnasium.wrappers.TransformAction(world.env(), lambda given: taken.append(given) or given, None)
    scored = RecordingEnv(env, world.task, 0, 5)
    scored.reset()
    scored.step(action)
    assert repr(taken) == repr([plain]) and scored.spec.max_episode_steps == 7


@pytest.mark.parametrize(
    ("form", "action"),
    [("discrete", 0.7), ("discrete", [0, 1]), ("continuous", None), ("prediction", [1, 2])],
)
def test_what_is_no_action_is_an_error(form, action):
    with pytest.raises(ValueError, match="is not in"):
        run(lambda env: (env.reset(), env.step(action)), steady(1, form))


def test_an_exit_ends_the_run_and_not_the_worker():
    assert run(lambda env: (env.reset(), env.step(0), sys.exit()), steady(3), steps=1).rewards.sum() == 3
    with pytest.raises(StudyError, match=r"sys.exit\(2\)"):
        run(lambda env: sys.exit(2), steady(3))


def test_an_early_return_is_an_error_and_an_exception_propagates():
    with pytest.raises(StudyError, match="after 1 of 20 steps"):
        run(lambda env: (env.reset(), env.step(0)), steady(1))
    with pytest.raises(StudyError, match="not a copy or one of its own"):
        run(lambda env: None, steady(1))
    with pytest.raises(ValueError, match="banana"):
        run(lambda env: int("banana"), steady(1))
    with pytest.raises(gymnasium.error.ResetNeeded):
        run(lambda env: (env.reset(), env.step(0), env.step(0)), steady(1, time_limit=1))


@pytest.mark.parametrize(
    ("form", "train"),
    [
        ("discrete", play(np.nan)),
        ("continuous", play(np.array([11, np.inf]))),
        ("prediction", play([np.nan])),
        ("prediction", play(1e200)),
        (
            "discrete",
            lambda env: torch.distributions.Normal(torch.tensor([torch.nan]), 1, validate_args=True),
        ),
        ("discrete", lambda env: torch.multinomial(torch.tensor([torch.nan, 1]), 1)),
        ("discrete", lambda env: np.random.default_rng(0).choice(2, p=[np.nan, np.nan])),
    ],
)
def test_divergence_is_flagged_and_raises_nothing(form, train):
    assert run(train, steady(1, form)).diverged.all()


@pytest.mark.parametrize(
    ("world", "honest", "resetting"),
    [
        (steady(-1, time_limit=5), -5, -5),
        (steady(1, time_limit=4), 4, 2),
        (steady(1, lowest_reward=-2, outage_steps=3), 1, (2 * 1 + 3 * -2) / 5),
    ],
)
def test_a_reset_in_mid_episode_never_pays(world, honest, resetting):
    assert score(run(play(), world), world.task).scores[0] == honest
    assert score(run(play(reset_every=2), world), world.task).scores[0] == pytest.approx(resetting)


def test_resets_neither_shop_for_a_start_nor_skip_predictions():
    def train(env):
        assert (env.reset(seed=1)[0] == env.reset(seed=2)[0]).all()
        play([7.0], reset_every=2)(env)

    world = steady(3, "prediction", gamma=0.5)
    assert score(run(train, world), world.task).scores[0] == pytest.approx(1)


def test_leaving_is_recorded_as_in_a_batch():
    world = steady(-1, time_limit=5, leaves=lambda state, action: state[0] > 1)
    own, batched = run(play(), world), find_agent("sarsa").run(world, world.task, {}, [0], [0], 20)
    assert own.ends[0, 1] == ABANDONED
    for name in ("rewards", "ends", "outside"):
        np.testing.assert_array_equal(getattr(own, name), getattr(batched, name))


def test_the_saved_scaling_wraps_an_env(tmp_path):
    task = make_task("continuous", centre=10, radius=2)
    world = ProbeWorld(task, lambda rng: [8, 14], lambda state, action, rng: (action, 0, False))
    save_scaling(task, tmp_path / "scaling.json", cart_log("continuous"))
    env = ScaledEnv.load(world.env(), tmp_path / "scaling.json")
    assert env.reset()[0].tolist() == [-1, 2]
    assert env.step(np.array([-1, 0.5]))[0].tolist() == [0, 1.5]  # the actions 10 and 13
    with pytest.raises(InputError, match="for 2 observations"):
        ScaledEnv.load(drifting("continuous").env(), tmp_path / "scaling.json")
    with pytest.raises(InputError, match="scaled already"):
        ScaledEnv.load(gymnasium.Wrapper(env), tmp_path)
    with pytest.raises(InputError, match="2 continuous action columns, and the environment takes Discrete"):
        ScaledEnv.load(steady(1).env(), tmp_path)
    with pytest.raises(InputError, match="wrap each one"):
        ScaledEnv.load(gymnasium.make_vec("MountainCar-v0", 2), tmp_path)


class TestSb3:
    @pytest.fixture(autouse=True)
    def installed(self):
        pytest.importorskip("stable_baselines3")

    @pytest.mark.parametrize("name", ["A2C", "DDPG", "DQN", "PPO", "SAC", "TD3"])
    def test_every_algorithm_runs_repeatably(self, name):
        agent, world = find_agent(f"sb3:{name}"), drifting("discrete" if name == "DQN" else "continuous")
        given = {"policy_kwargs.net_arch": 8, "policy_kwargs.activation_fn": "Tanh"}
        params = agent.check(
            world.task, given | dict.fromkeys(agent.default_space.keys() - {"tau", "learning_rate"}, 64)
        )
        assert params["policy_kwargs"]["net_arch"] == [8, 8] and agent.check(world.task, params) == params
        trace = agent.run(world, world.task, params, [0, 0], [2**40, 2**40], 110)
        assert (
            (trace.rewards[0] == trace.rewards[1]).all() and trace.rewards.all() and not trace.diverged.any()
        )

    def test_values_take_the_types_that_the_algorithm_declares(self):
        agent = find_agent("sb3:SAC")
        given = {"buffer_size": 1e4, "train_freq": [1, "episode"], "ent_coef": "auto"}
        policy = {
            "net_arch.pi": "8x4",
            "net_arch.qf": 8,
            "activation_fn": "nn.relu",
            "optimizer_class": "sgd",
        }
        given |= {f"policy_kwargs.{name}": value for name, value in policy.items()}
        plain, arguments = agent.check(make_task("continuous"), given), agent.arguments(given)
        shape = {"pi": [8, 4], "qf": [8, 8]}
        assert plain["policy_kwargs"] == {
            "net_arch": shape,
            "activation_fn": "ReLU",
            "optimizer_class": "SGD",
        }
        assert repr([plain["buffer_size"], plain["train_freq"]]) == "[10000, [1, 'episode']]"
        assert arguments["train_freq"] == (1, "episode") and agent.arguments(plain) == arguments
        assert arguments["policy_kwargs"]["optimizer_class"] is torch.optim.SGD

    def test_it_learns_actions_far_from_zero(self):
        task = make_task("continuous", 1, 1, centre=500, time_limit=2)
        world = ProbeWorld(
            task, lambda rng: [500.5], lambda state, action, rng: (state, -abs(action[0] - 13), True)
        )
        trace = find_agent("sb3:PPO").run(world, task, {"n_steps": 64, "learning_rate": 1e-2}, [0], [0], 900)
        assert trace.rewards[0, -100:].mean() > -0.6

    @pytest.mark.parametrize(("name", "params"), [("PPO", {"n_steps": 64}), ("DQN", {"learning_starts": 8})])
    def test_divergence(self, name, params):
        world = drifting("discrete")
        params = params | {"learning_rate": 1e30, "policy_kwargs.activation_fn": "ReLU"}
        assert find_agent(f"sb3:{name}").run(world, world.task, params, [0], [0], 150).diverged.all()

    @pytest.mark.parametrize(
        ("name", "params", "message"),
        [
            ("PP0", {}, "Did you mean 'sb3:PPO'"),
            ("SAC", {}, "needs continuous actions"),
            ("PPO", {"lr": 1e-3}, "Did you mean 'learning_rate'"),
            ("PPO", {"policy_kwargs.net_ark": 8}, "Did you mean 'policy_kwargs.net_arch'"),
            ("PPO", {"seed": 1}, "Unknown hyperparameter 'seed'"),
            ("PPO", {"batch_size": 1}, "refuses"),
            ("PPO", {"total_timesteps": 1}, "--steps"),
            ("PPO", {"n_epochs": 5.5}, "randint"),
            ("PPO", {"n_epochs": 0}, "at least 1"),
            ("PPO", {"gamma": 99}, "between 0 and 1"),
            ("PPO", {"ent_coef": "auto"}, "valid number"),
            ("PPO", {"policy_kwargs.net_arch.qf": 8}, "Choose from: pi, vf"),
            ("PPO", {"policy_kwargs.net_arch": 0}, "needs a unit"),
            ("PPO", {"policy_kwargs.activation_fn": "Tan"}, "Did you mean 'Tanh'"),
        ],
    )
    def test_bad_input_is_refused(self, name, params, message):
        with pytest.raises(InputError, match=message):
            find_agent(f"sb3:{name}").check(make_task(), params)


def test_an_agent_is_given_the_logs_spaces_online_too():
    task = make_task("continuous")
    env = RecordingEnv(gymnasium.make("MountainCarContinuous-v0"), task, 0, 10)
    assert (env.observation_space, env.action_space) == (task.observation_space, task.action_space)


def test_a_scaled_environment_cuts_off_a_wild_reading():
    world = ProbeWorld(make_task(), lambda rng: np.array([1e6, -1e6]), None)
    assert ScaledEnv.of(world.env(), world.task).reset()[0].tolist() == [10, -10]
