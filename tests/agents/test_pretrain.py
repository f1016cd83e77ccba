import numpy as np
import pytest

from raycal.agents.kinds import find_agent
from raycal.agents.pretrain import pretrain
from raycal.agents.td import Td
from raycal.errors import InputError
from raycal.logs.log import Log
from raycal.tasks.kinds import task_for


def stream(readings):
    states, flag = np.array(readings, np.float32)[:, None], np.zeros(1, bool)
    bounds = np.array([0, len(states)])
    return Log(states, ("x",), bounds, flag, flag, continuing=True, rewards=states[1:, 0], target="x")


def bandit(discrete):
    """One-step episodes under random actions. The best action is 1 in state 1 and 0 in state 0."""
    rng, yes = np.random.default_rng(0), np.ones(400, bool)
    states = rng.integers(2, size=400).astype(np.float32)
    actions = rng.integers(2, size=400) if discrete else rng.random((400, 1), np.float32)
    return Log(
        np.repeat(states, 2)[:, None], ("x",), np.arange(401) * 2, yes, yes, continuing=False, time_limit=1,
        actions=actions, action_values=np.array([[0], [1]], np.float32) if discrete else None,
        rewards=(1 - np.abs(actions.ravel() - states)).astype(np.float32),
    )  # fmt: skip


@pytest.mark.parametrize(
    ("name", "discrete", "params"),
    [
        ("dqn", True, {"epsilon": 0, "buffer_size": 300}),
        ("sarsa", True, {"epsilon": 0}),
        ("sarsa", False, {"epsilon": 0}),
        ("sac", False, {"temperature": 0.001}),
    ],
)
def test_a_control_agent_starts_with_what_the_log_taught(name, discrete, params):
    agent, log = find_agent(name), bandit(discrete)
    task = task_for(log)
    runs = agent.start(task, params, [1, 2], pretrain(agent, log, task, params, updates=700))
    np.testing.assert_allclose(runs.learner.act(np.array([[0], [1]], np.float32)).ravel(), [0, 1], atol=0.1)


def test_td_stops_early_and_never_trains_on_its_held_out_rows(monkeypatch):
    agent, log = find_agent("td"), stream([10, 20] * 500 + [10])
    task, sizes, learn = task_for(log, gamma=0.5), [], Td.learn_offline
    monkeypatch.setattr(
        Td, "learn_offline", lambda self, log, n: (sizes.append(log.transitions), learn(self, log, n))
    )
    weights = pretrain(agent, log, task, {"hidden": 8, "lr": 1e-2}, updates=10**6)
    assert len(sizes) < 100 and sizes[0] == pytest.approx(900, abs=10)
    predictions = agent.start(task, {"hidden": 8}, [1, 2], weights).learner.act(log.states[:2])
    np.testing.assert_allclose(predictions[:, 0], [25 / 0.75, 20 / 0.75], atol=0.01)
    with pytest.raises(InputError, match="same hidden"):
        agent.start(task, {"hidden": 9}, [1], weights)


def test_divergence_and_a_short_log_are_refused():
    with pytest.raises(InputError, match="diverged"):
        pretrain(find_agent("dqn"), bandit(True), task_for(bandit(True)), {"lr": 1e9}, updates=50)
    with pytest.raises(InputError, match="too short"):
        pretrain(find_agent("td"), stream(range(50)), task_for(stream(range(50))), {})
