"""What holds for every built-in agent."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from raycal.agents.engine.learners import NeuralLearner
from raycal.agents.engine.mlp import DeviceBuffer
from raycal.agents.kinds import AGENTS, find_agent
from raycal.agents.runs import Runs
from raycal.agents.scoring import score
from raycal.errors import InputError
from raycal.tasks.history import RunHistory
from tests.agents.probes import drifting, make_task


@pytest.fixture(params=[(name, form) for name, agent in AGENTS.items() for form in agent.forms], ids="-".join)
def case(request):
    name, form = request.param
    return find_agent(name), drifting(form)


def train(agent, world, params, seeds, steps=120):
    runs, batch = agent.start(world.task, params, seeds), world.batch([0] * len(seeds), seeds)
    return runs, batch, runs.advance(batch, steps)


def assert_same_weights(first, second, run=slice(None), other=slice(None)):
    weights = second.learner.weights()
    for name, array in first.learner.weights().items():
        np.testing.assert_array_equal(array[run], weights[name][other])


def test_a_run_is_the_same_to_the_bit_alone_and_beside_diverged_runs(case):
    agent, world = case
    alone, _, alone_trace = train(agent, world, {}, [7], 150)
    beside, _, trace = train(agent, world, [{"lr": 1e30}, {"lr": 1e4}, {}, {}, {}], [1, 2, 3, 7, 5], 150)
    assert_same_weights(alone, beside, 0, 3)
    np.testing.assert_array_equal(alone_trace.rewards[0], trace.rewards[3])
    assert (trace.rewards[2] != trace.rewards[3]).any()
    assert trace.diverged.tolist() == [True, True, False, False, False]
    assert np.isnan(score(trace, world.task).scores).tolist() == trace.diverged.tolist()


def test_large_rewards_are_not_divergence():
    world = drifting("discrete")
    start, rule = world.rules
    world.rules = (start, lambda *given: (rule(*given)[0], 1e9, False))
    assert not train(find_agent("sarsa"), world, {}, [0])[2].diverged.any()


@pytest.mark.parametrize("pause", [0, 60])
def test_a_checkpoint_goes_on_exactly(case, pause, tmp_path):
    agent, world = case
    whole, _, trace = train(agent, world, {}, [1, 2])
    first, batch, beginning = train(agent, world, {}, [1, 2], pause)
    first.save(tmp_path / "runs")
    second = agent.start(world.task, {}, [8, 9])
    second.load(tmp_path / "runs")
    joined = RunHistory.join([beginning, second.advance(batch, 120 - pause)])
    assert_same_weights(whole, second)
    np.testing.assert_array_equal(joined.rewards, trace.rewards)


def test_a_clone_steps_with_its_own_step_size(case, tmp_path):
    agent, world = case
    train(agent, world, {"lr": 1e-3}, [1])[0].save(tmp_path / "donor")
    moves = []
    for lr in (1e-3, 5e-3):
        clone = agent.start(world.task, {}, [1])
        clone.retune({"lr": lr})
        clone.load(tmp_path / "donor")
        assert all(adam.lr == [lr] for adam in getattr(clone.learner, "optimisers", []))
        before = clone.learner.weights()
        clone.advance(world.batch([0], [3]), 1)
        name, after = clone.learner.weights().popitem()
        moves.append(np.abs(after - before[name]).max())
    assert moves[1] == pytest.approx(5 * moves[0], rel=0.01) and moves[0] > 0


@pytest.mark.parametrize(("name", "form"), [("dqn", "discrete"), ("sac", "continuous"), ("td", "prediction")])
def test_the_replay_tells_a_truncation_from_a_termination(name, form):
    runs, batch, _ = train(find_agent(name), drifting(form), {}, [1])
    ends = np.array([[not step.terminated[0], step.truncated[0]] for *_, step in batch.history])
    assert len(np.unique(ends, axis=0)) == 3
    np.testing.assert_array_equal(runs.learner.replay.rows[0, : len(ends), -2:], ends)


def test_a_learner_with_networks_needs_no_replay(tmp_path):
    class Greedy(NeuralLearner):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.act_with(self.add_networks(q=[self.columns, 2]).weights.layers["q"])

        def act(self, states):
            self.values = self.evaluate(states)
            return self.values.argmax(1)

        def learn(self, states, actions, step): ...

    world = drifting("discrete")
    first, second = (Runs(find_agent("dqn"), Greedy, world.task, {}, [seed], "cpu") for seed in (1, 2))
    assert first.advance(world.batch([0], [0]), 20).rewards.any()
    first.save(tmp_path / "runs")
    second.load(tmp_path / "runs")
    assert_same_weights(first, second)


def test_a_checkpoint_of_another_shape_is_refused(tmp_path):
    dqn, task = find_agent("dqn"), make_task()
    dqn.start(task, {"hidden": 8}, [0]).save(tmp_path / "runs")
    with pytest.raises(InputError, match="holds"):
        dqn.start(task, {"hidden": 9}, [0]).load(tmp_path / "runs")
    with pytest.raises(InputError, match="'hidden' cannot change"):
        dqn.start(task, {"hidden": 9}, [0]).retune({"hidden": 8})


def test_frozen_runs_do_not_learn(case):
    agent, world = case
    (runs, batch, _), (twin, _, _) = train(agent, world, {}, [1], 50), train(agent, world, {}, [1], 50)
    runs.advance(batch, 50, learn=False)
    assert_same_weights(runs, twin)


def test_a_device_with_memory_of_its_own_gives_the_same_runs(case, monkeypatch):
    agent, world = case
    shared, _, _ = train(agent, world, {}, [1], 50)
    build = DeviceBuffer.__init__

    def apart(self, *arguments):
        build(self, *arguments)
        self.tensor = torch.zeros_like(self.tensor)

    monkeypatch.setattr(DeviceBuffer, "__init__", apart)
    assert_same_weights(shared, train(agent, world, {}, [1], 50)[0])


def test_steps_keep_to_one_thread_and_give_the_others_back():
    world, seen, before = drifting("discrete"), set(), torch.get_num_threads()
    world.rules += (lambda state, action: seen.add(torch.get_num_threads()),)
    torch.set_num_threads(2)
    try:
        train(find_agent("dqn"), world, {}, [0], 3)
        assert seen == {1} and torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


def test_checked_params_are_complete_and_final(case):
    agent, world = case
    params = pickle.loads(pickle.dumps(agent)).check(world.task, {"lr": "1e-2"})
    assert params["lr"] == 0.01 and agent.check(world.task, params) == params
    assert {*agent.default_space, *agent.architecture} <= set(params)
    assert set(agent.default_space) <= set(agent.retunable) <= set(params)
    assert world.task.form in find_agent(world.task.default_agent).forms


@pytest.mark.parametrize(("hidden", "widths"), [(8, [8, 8]), ([5], [5]), ("4x5x6", [4, 5, 6]), ([], [])])
def test_hidden_sets_the_shape(hidden, widths):
    runs, _, _ = train(find_agent("dqn"), drifting("discrete"), {"hidden": hidden}, [0], 40)
    assert [array.shape[2] for array in runs.learner.weights().values()] == [*widths, 2]


@pytest.mark.parametrize(
    ("name", "form", "params", "message"),
    [
        ("dqm", "discrete", {}, "Did you mean 'dqn'"),
        ("ppo", "discrete", {}, "Did you mean 'sb3:PPO'"),
        ("agent.py", "discrete", {}, "agent.py:train"),
        ("dqn", "continuous", {}, "Use --agent sac"),
        ("dqn", "discrete", {"epsilom": 0.1}, "Did you mean 'epsilon'"),
        ("dqn", "discrete", {"learning_rate": 0.1}, "Did you mean 'lr'"),
        ("dqn", "discrete", {"epsilon": 2}, "'epsilon' cannot be 2"),
        ("dqn", "discrete", {"lr": float("nan")}, "'lr' cannot be"),
        ("dqn", "discrete", {"hidden": [8, 0]}, "'hidden' cannot be"),
        ("dqn", "discrete", {"hidden": "8xx"}, "256x128"),
        ("td", "prediction", {"gamma": 0.5}, "cannot be searched"),
        ("sarsa", "continuous", {"action_levels": 100}, "10,000 actions"),
    ],
)
def test_bad_input_is_refused(name, form, params, message):
    with pytest.raises(InputError, match=message):
        find_agent(name).check(make_task(form), params)


def test_checking_hyperparameters_needs_no_torch():
    code = "import sys, raycal.agents.kinds, raycal.agents.scoring; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
