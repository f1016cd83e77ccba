"""A result hands over the pick and an environment that are as they were in the study."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch

import raycal
from raycal.agents.scaled import ScaledEnv, save_scaling
from raycal.records import ModelUsed, StudyResult
from raycal.study.storage.outputs import NOT_PLAIN, best_yaml
from tests.records import conditions


@pytest.fixture
def binned(tmp_path):
    """The files of a study on Pendulum, whose log knows three torques."""
    log = raycal.collect("Pendulum-v1", 400, "random")
    torques = np.array([[-1.5], [0], [1.5]], np.float32)
    model = raycal.fit(replace(log, actions=np.arange(400) % 3, action_values=torques), "static")
    model.save(tmp_path / "models/static.npz")
    save_scaling(model.task, tmp_path / "scaling.json", model.log)
    return model


def result(out, agent="dqn", params=None, **changes):
    fields = {
        "models": [ModelUsed(kind="static", copies=1)],
        "conditions": conditions(agent=agent, **changes),
    }
    return raycal.Result(out, StudyResult.model_construct(best_params=params, **fields))


@pytest.mark.parametrize("scaling", ["scaling.json", None])
def test_the_environment_takes_the_logs_actions_and_is_scaled_if_the_agents_was(binned, tmp_path, scaling):
    env, plain = result(tmp_path, scaling=scaling).env("Pendulum-v1"), gymnasium.make("Pendulum-v1")
    env.reset(seed=0), plain.reset(seed=0)
    state = plain.step(np.array([1.5], np.float32))[0]
    assert env.action_space == gymnasium.spaces.Discrete(3)
    np.testing.assert_array_equal(env.step(2)[0], binned.task.scaling.apply(state) if scaling else state)


@pytest.mark.usefixtures("binned")
def test_the_scaling_alone_refuses_an_environment_with_other_actions(tmp_path):
    with pytest.raises(raycal.InputError, match=r"3 discrete actions, and the environment takes Box"):
        ScaledEnv.load(gymnasium.make("Pendulum-v1"), tmp_path)


def test_a_predictor_has_no_environment(tmp_path):
    with pytest.raises(raycal.InputError, match="predictor"):
        result(tmp_path, task="prediction").env("Pendulum-v1")


def test_an_own_agents_arguments_are_nested(tmp_path):
    found = result(tmp_path, "agent.py:train", {"net.width": 3})
    assert found.best_arguments == {"net": {"width": 3}}
    assert NOT_PLAIN not in best_yaml(conditions(), {"net": {"width": 3}}, found.best_arguments)


@pytest.mark.usefixtures("binned")
def test_stable_baselines_takes_the_arguments_as_they_are(tmp_path):
    sb3 = pytest.importorskip("stable_baselines3")
    pick = {"policy_kwargs.net_arch": "8x4", "policy_kwargs.activation_fn": "ELU", "buffer_size": 1e3}
    found = result(tmp_path, "sb3:DQN", pick)
    layers = sb3.DQN("MlpPolicy", found.env("Pendulum-v1"), **found.best_arguments).q_net.q_net
    assert [layer.out_features for layer in layers[::2]] == [8, 4, 3] and type(layers[1]) is torch.nn.ELU
    assert "best_arguments" in best_yaml(
        conditions(), {"policy_kwargs": {"activation_fn": "ELU"}}, found.best_arguments
    )
