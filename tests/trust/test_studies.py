"""Whole studies with the default model, on logs that do and do not support a pick."""

import gymnasium
import numpy as np
import pandas as pd
import pytest

import raycal
from raycal.study.snapshot import result_so_far

pytestmark = pytest.mark.usefixtures("local_ray")
SARSA = {"agent": "sarsa", "params": {"lr": [0, 0.001, 0.5]}, "steps": 1500, "runs": 2, "quiet": True}


def statuses(result):
    return {check["name"]: check["status"] for check in result.verdict["checks"]}


def test_a_good_log_is_trusted_on_two_kinds(tmp_path):
    settings = SARSA | {"params": {"lr": [0, 0.5], "initial_value": 50}, "steps": 3000}
    result = raycal.Study(log=raycal.collect("CartPole-v1", 3000), **settings, out=tmp_path).run()
    assert (result.verdict.level, result.best_params["lr"]) == ("trusted", 0.5)
    assert set(result.runs["model"]) == {"local-knn", "mlp"}


def test_one_action_only_is_refused_before_any_run(tmp_path):
    env, rows = gymnasium.make("CartPole-v1"), []
    for episode in range(60):
        state, ended = env.reset(seed=episode)[0], False
        while not ended:
            following, reward, ended, *_ = env.step(1)
            rows.append([*state, 1, reward, *following, ended])
            state = following
    names = [f"obs_{i}" for i in range(4)]
    frame = pd.DataFrame(
        rows, columns=[*names, "action", "reward", *(f"next_{n}" for n in names), "terminated"]
    )
    with pytest.raises(raycal.InputError, match="never changes"):
        raycal.Study(log=frame, **SARSA | {"steps": 300}, out=tmp_path / "out").run()
    assert not (tmp_path / "out").exists()


def test_a_mountain_car_that_never_arrives_is_unsupported_and_its_pick_swings_widest(tmp_path):
    log = raycal.collect("MountainCar-v0", 2000, "random")
    params = {"lr": [0, 0.9, 0.001], "tiles": 2}
    result = raycal.Study(log=log, **SARSA | {"steps": 3000, "params": params}, out=tmp_path).run()
    assert not log.terminated.any() and result.best_params["lr"] == 0.9
    assert result.verdict.level == statuses(result)["outcome"] == "unsupported"


def test_an_experts_log_is_not_trusted(data, tmp_path):
    settings = SARSA | {"steps": 600, "model_settings": {"epochs": 1}}
    result = raycal.Study(log=data / "sb_expert", **settings, out=tmp_path).run()
    assert result.verdict.level != "trusted" and statuses(result)["outcome"] == "doubtful"


PERSISTENCE = """
def train(env, params, seed, steps):
    state, _ = env.reset(seed=seed)
    for _ in range(steps):
        state, _, terminated, truncated, _ = env.step(params["weight"] * state)
        if terminated or truncated:
            state, _ = env.reset()
"""


def test_a_ranking_that_turns_with_time_is_doubted_also_in_the_report(tmp_path):
    """A sensor reads pure noise, and then swings slowly. Only then does its last reading help."""
    rng, rows, out = np.random.default_rng(0), np.arange(2000), tmp_path / "out"
    log = pd.DataFrame({"x": np.where(rows < 1000, rng.normal(0, 0.5, 2000), np.sin(rows / 20))})
    (tmp_path / "agent.py").write_text(PERSISTENCE)
    settings = {"agent": f"{tmp_path}/agent.py:train", "params": {"weight": [0, 1]}, "steps": 200, "runs": 1}
    result = raycal.Study(
        log=log, predict="x", gamma=0, model="replay", **settings, out=out, quiet=True
    ).run()
    assert statuses(result)["drift"] == "doubtful" and "changes over time" in " ".join(result.verdict.reasons)
    (out / "result.json").unlink()
    assert result_so_far(out).verdict == result.record.verdict
