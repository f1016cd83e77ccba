"""Whether a controller's log can show what its action does, and what an agent gets to see of the past."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import raycal
from raycal.agents.kinds import find_agent
from raycal.agents.scaled import ScaledEnv, save_scaling
from raycal.batch import BatchWithPast
from raycal.quality.agent_past import past_features
from raycal.quality.selection import Selection
from raycal.study.verdict import control
from raycal.tasks.history import RunHistory
from raycal.tasks.kinds import task_for
from raycal.testbeds.world import GymWorld
from tests.models.logs import cart_log, loop_log, loop_table

OWN_AGENT = """
def train(env, params, seed, steps):
    assert env.reset()[0].shape == (2,)
    for _ in range(steps):
        env.step([params["valve"]])
"""


@pytest.fixture(scope="module")
def model():
    return raycal.fit(loop_log(), "arx", copies=3)


def action_check(*models):
    return control._actions(control.measure(models, 0)["actions"], models[0].log.transitions)


def test_setpoint_changes_show_the_actions_effect(model):
    assert action_check(model).status == "pass"


@pytest.mark.parametrize("decimals", [6, 1])
def test_a_loop_without_excitation_is_unsupported_however_it_was_rounded(decimals):
    table = loop_table(setpoints=(50, 50), noise=0.2).round(dict.fromkeys(["Temp", "Valve"], decimals))
    check = action_check(
        raycal.fit(raycal.read_log(table, action="Valve", setpoint="Temp=SP"), "arx", copies=3)
    )
    assert check.status == "unsupported" and "setpoint changes" in check.text


def test_resampling_does_not_pass_for_excitation():
    log = loop_log({"period": "40s"}, rows=8000, setpoints=(50, 50), noise=0.2)
    assert action_check(raycal.fit(log, "arx", copies=3)).status == "unsupported"


def test_kinds_whose_step_responses_differ_are_doubted(model):
    assert action_check(model, raycal.fit(model.log, "static", copies=3)).status != "pass"


def test_a_kind_that_ignores_the_action_fails_whatever_its_held_out_error(model, monkeypatch):
    monkeypatch.setattr("raycal.quality.selection.held_out_error", lambda model, seed: 0.1)
    selection = Selection({"arx": model, "static": raycal.fit(model.log, "static", copies=3)}.__getitem__, 0)
    selection.add_as_needed(["arx", "static"])
    passed, failed = selection.tests(auto=False)
    assert passed.passed and not failed.passed and "hardly responds to a step in Valve" in failed.why


def test_the_tie_break_favours_the_controller_that_swings_a_plant_least(model):
    history = RunHistory.empty(2, 10)
    history.state_variance[:] = 1, 5
    calm, wild = model.task.tiebreaks(history)
    assert calm > wild
    calm, roaming = task_for(cart_log("discrete")).tiebreaks(history)  # only its goal ends the costs
    assert roaming > calm


def test_an_agent_sees_its_error_and_every_action_within_the_dead_time(model):
    past = past_features([model])
    lags = [lag for signal, first, stop in past.windows[:, 0] if signal == 2 for lag in range(first, stop)]
    assert past.names[0] == "Temp error" and lags[:9] == list(range(9))


def test_with_a_markov_model_it_sees_only_what_delay_leaves_pending():
    assert past_features([raycal.fit(loop_log(), "static")]) is None
    assert past_features([raycal.fit(loop_log({"delay": 2}), "static")]).names == [
        "Valve 1 ago",
        "Valve 2 ago",
    ]


class Playback(gymnasium.Env):
    def __init__(self, log):
        self.log, task = log, task_for(log)
        self.observation_space, self.action_space = task.observation_space, task.action_space

    def reset(self, *, seed=None, options=None):
        self.row = 0
        return self.log.states[0], {}

    def step(self, action):
        self.row += 1
        return self.log.states[self.row], 0.0, False, False, {}


def test_the_past_is_the_same_along_a_log_in_a_batch_and_behind_the_saved_scaling(model, tmp_path):
    log, task = model.log, replace(model.task, past=past_features([model]))
    expected = task.past.along(log).states
    np.testing.assert_allclose(expected[50, 2], log.states[50, 1] - log.states[50, 0], atol=1e-5)
    save_scaling(task, tmp_path / "scaling.json", log)
    env, batch = (
        ScaledEnv.load(Playback(log), tmp_path),
        BatchWithPast(GymWorld(lambda: Playback(log)).batch([0], [0]), task.past),
    )
    seen, (low, high) = env.reset()[0], log.action_bounds
    for row in range(150):
        np.testing.assert_allclose(batch.states[0], expected[row], atol=1e-4)
        np.testing.assert_allclose(seen, task.with_past.scaling.clipped(expected[row]), atol=1e-3)
        batch.step(log.actions[row : row + 1])
        seen = env.step(2 * (log.actions[row] - low) / (high - low) - 1)[0]
    runs = find_agent("sac").start(task, {}, [0])
    assert (
        runs.learner.columns == expected.shape[1]
        and not runs.advance(model.batch([0], [0]), 50).diverged.any()
    )


@pytest.mark.usefixtures("local_ray")
def test_a_study_of_a_loop_runs_in_models_with_memory_and_reports_their_step_responses(tmp_path):
    (tmp_path / "agent.py").write_text(OWN_AGENT)
    own, tmp_path = f"{tmp_path}/agent.py:train", tmp_path / "out"
    settings = {"log": loop_log(), "bootstraps": 2, "runs": 1, "steps": 300, "quiet": True}
    result = raycal.Study(**settings, agent=own, params={"valve": [44.0, 50.0]}, out=tmp_path).run()
    assert [model["kind"] for model in result.data["models"]] == ["state-space", "arx"]
    assert result.best_params == {"valve": 50.0} and result.data["conditions"]["past"] == []
    page = (tmp_path / "report.html").read_text()
    assert "after a step in Valve" in page and "<td>1.33 min</td>" in page
