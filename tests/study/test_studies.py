"""Whole studies on Ray, through the API and the command line."""

import json
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
import ray
import yaml

import raycal
from raycal.cli.main import main
from raycal.study.storage.folder import lock_folder, read_manifest

pytestmark = pytest.mark.usefixtures("local_ray")
SARSA = {"agent": "sarsa", "model": "knn", "steps": 2000, "runs": 3, "quiet": True}


def exit_of(arguments):
    with pytest.raises(SystemExit) as stop:
        main(["tune", *map(str, arguments)])
    return stop.value.code


@pytest.fixture(scope="module")
def settings(cartpole):
    params = {"lr": [0, 0.2, 50], "epsilon": [0.05, 1], "initial_value": 50}
    return SARSA | {"log": cartpole, "params": params, "online": "CartPole-v1", "online_runs": 5}


@pytest.fixture(scope="module")
def finished(local_ray, settings, tmp_path_factory):
    return raycal.Study(**settings, out=tmp_path_factory.mktemp("studies") / "it's 100% [done]").run()


@pytest.fixture
def again(finished, tmp_path):
    return shutil.copytree(finished.out, tmp_path / "again")


def test_the_only_candidate_that_learns_wins_in_the_model_and_online(finished):
    assert finished.best_params == {"lr": 0.2, "epsilon": 0.05, "initial_value": 50}
    assert finished.online["regret"] == 0 and finished.online["spearman"] > 0.5
    table = finished.candidates
    assert table["rank"].tolist() == [1, 2, 3, 4, 5, 6]
    assert table["lr"].tolist()[-2:] == [50, 50] and table["diverged"][-2:].all()
    assert table["low"][0] < table["score"][0] < table["high"][0]
    assert finished.data["metric"]["range"] == [0, 500] and table["low"].min() >= 0


def test_its_files_agree(finished):
    data = json.loads((finished.out / "result.json").read_text(), parse_constant=pytest.fail)
    assert data == finished.data == raycal.Result.load(finished.out).data
    assert (
        yaml.safe_load((finished.out / "best.yaml").read_text())
        == data["best_params"]
        == data["shortlist"][0]
    )
    best, runs = data["candidates"][0], finished.runs.query("lr == 0.2 and epsilon == 0.05")
    assert len(runs) == best["runs"] + 5
    assert runs.query("stage == 'online'")["score"].mean() == pytest.approx(best["online_score"])
    assert runs.query("stage == 'confirm'")["score"].mean() == pytest.approx(best["score"])
    assert finished.optuna_study().best_params == {"lr": 0.2, "epsilon": 0.05}
    assert raycal.load_model(finished.out / "models" / "knn.npz").copies == 5


def test_one_worker_gives_the_same_result_as_two(finished, settings, tmp_path):
    alone = raycal.Study(**settings, cpus=1, out=tmp_path).run()
    assert alone.data["candidates"] == finished.data["candidates"]


def test_its_own_command_repeats_it_without_a_new_run(finished, capsys):
    journal = (finished.out / "journal.jsonl").read_bytes()
    main(shlex.split(finished.data["command"])[1:])
    assert (finished.out / "journal.jsonl").read_bytes() == journal
    assert raycal.Result.load(finished.out).data == finished.data
    assert "Pick: lr=0.2, epsilon=0.05" in capsys.readouterr().out


def test_a_journal_cut_in_mid_line_resumes_to_the_same_result(finished, settings, again):
    journal = (again / "journal.jsonl").read_bytes()
    (again / "journal.jsonl").write_bytes(journal[: len(journal) // 3])
    assert raycal.Study(**settings, out=again).run().data["candidates"] == finished.data["candidates"]


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"steps": 3000}, "steps was 2000 and is now 3000"),
        ({"runs": 2}, "runs was 3 and is now 2"),
        ({"trials": 1}, "trials was 6 and is now 1"),
        ({"online": None}, "online_runs was 5 and is now 0"),
        ({"params": {"lr": [0.1]}}, "params was"),
        ({"online": "raycal/NoisyCartPole-v0"}, "online was 'CartPole-v1'"),
        ({"log": None, "collect": {"env": "CartPole-v1", "steps": 2000, "seed": 1}}, "log was"),
    ],
)
def test_a_different_study_is_refused_and_nothing_is_overwritten(settings, again, change, difference):
    before = {path: path.read_bytes() for path in again.rglob("*") if path.is_file()}
    with pytest.raises(raycal.InputError, match=difference):
        raycal.Study(**settings | change, out=again).run()
    assert before == {path: path.read_bytes() for path in again.rglob("*") if path.is_file()}


def test_a_larger_budget_that_never_ran_does_not_bind(finished, settings, again):
    stored = read_manifest(again)
    with lock_folder(again, stored["identity"], stored["budget"] | {"runs": 1000}):
        pass
    assert raycal.Study(**settings, out=again).run().data["candidates"] == finished.data["candidates"]


def test_a_folder_in_use_or_with_other_files_is_refused(settings, again, tmp_path):
    with (
        lock_folder(again, read_manifest(again)["identity"], read_manifest(again)["budget"]),
        pytest.raises(raycal.InputError, match="is running"),
    ):
        raycal.Study(**settings, out=again).run()
    (tmp_path / "study.yaml").write_text("mine")
    with pytest.raises(raycal.InputError, match=r"study\.yaml would be overwritten"):
        raycal.Study(**settings, out=tmp_path).run()


def test_a_study_in_which_every_candidate_diverges_exits_1(cartpole, tmp_path, capsys):
    flags = "--agent sarsa --model knn --param lr=50,500 --search random --trials 9 --steps 1000 --runs 1"
    assert exit_of(["--log", cartpole, "--out", tmp_path, *flags.split()]) == 1
    assert "Every one of the 2 candidates diverged" in capsys.readouterr().err


def test_fine_tuning_a_predictor_validates_on_the_later_rows(tank, tmp_path):
    result = raycal.Study(
        log=tank,
        end="2023-03-02",
        online=tank,
        predict="level",
        gamma=0.5,
        model=["knn", "replay"],
        pretrain="split",
        starts="nearest",
        params={"lr": [0, 0.3], "hidden": 16},
        steps=300,
        runs=2,
        online_runs=3,
        out=tmp_path,
    ).run()
    # Weights that are left alone can only win by having been trained.
    assert result.best_params["lr"] == 0 and result.online["spearman"] == pytest.approx(1)
    first, second = result.data["candidates"]
    assert 0 < first["low"] < first["score"] < second["score"]
    assert first["online_score"] < pd.read_csv(tank)["level"].std()
    assert set(result.runs["model"].dropna()) == {"knn", "replay"}


def test_a_run_along_a_short_later_log_ends_with_it(tank, tmp_path):
    later = {"online": tank, "online_end": "2023-03-03", "online_runs": 2}
    design = {"params": {"lr": [0, 1e-2], "hidden": 8}, "model": "replay", "runs": 1, "quiet": True}
    result = raycal.Study(log=tank, end="2023-03-02", predict="level", **later, **design, out=tmp_path).run()
    conditions = result.data["conditions"]
    assert (conditions["steps"], conditions["online_steps"]) == (1381, 287)
    assert result.online["where"] == "the later log's 287 steps" and result.best_params["lr"] == 1e-2


def test_a_plant_log_is_a_control_task(tank, tmp_path):
    plant = {"action": "valve", "disturbance": "rain", "reward": "-abs(level - 4) - 0.1 * valve"}
    result = raycal.Study(log=tank, **plant, **SARSA, params={"epsilon": [0.05, 1]}, out=tmp_path).run()
    assert result.best_params == {"epsilon": 0.05}
    assert result.data["conditions"]["observations"] == ["level", "rain"]
    assert result.data["conditions"]["period_s"] == 300


def test_pbt_replays_its_schedule_beside_the_best_fixed_candidate(settings, tmp_path):
    pbt = {
        "search": "pbt",
        "params": {"lr": "loguniform(1e-3,0.5)"},
        "trials": 4,
        "intervals": 3,
        "steps": 3000,
    }
    result = raycal.Study(**settings | pbt, out=tmp_path).run()
    assert [change["step"] for change in result.schedule] == [0, 1000, 2000]
    assert result.schedule[0]["params"] == result.best_params
    runs = result.runs
    for row, fresh, online in [
        (result.data["candidates"][0], "schedule", "online-schedule"),
        (result.data["best_fixed"], "fixed", "online"),
    ]:
        assert row["score"] == pytest.approx(runs[runs.stage == fresh].score.mean())
        assert row["online_score"] == pytest.approx(runs[runs.stage == online].score.mean())
    assert not set(runs[runs.stage == "schedule"].seed) & set(runs[runs.stage.str.startswith("pbt")].seed)


OWN = """
def train(env, params, seed, steps):
    state, _ = env.reset()
    for _ in range(steps):
        lean = {"=follow": state[2] + state[3], "left": -1}[params["policy"]["name"]]
        state, _, terminated, truncated, _ = env.step(int(lean > 0))
        if terminated or truncated:
            state, _ = env.reset()
"""


def test_a_users_own_agent_is_journalled_run_by_run(cartpole, tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    own = {"agent": f"{tmp_path}/mine.py:train", "params": {"policy.name": ["left", "=follow"]}, "runs": 1}
    result = raycal.Study(log=cartpole, **SARSA | own, out=tmp_path / "out").run()
    assert yaml.safe_load((result.out / "best.yaml").read_text()) == {"policy": {"name": "=follow"}}
    assert len((result.out / "journal.jsonl").read_text().splitlines()) == len(result.runs) == 10
    assert set(result.runs["policy.name"]) == {"left", "'=follow"}


def test_an_exception_in_a_users_agent_shows_their_traceback(cartpole, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(OWN)
    flags = ["--agent", f"{tmp_path}/mine.py:train", "--param", "policy.name=right", "--model", "knn"]
    assert exit_of(["--log", cartpole, "--out", tmp_path / "out", *flags]) == 1
    message = capsys.readouterr().err
    assert 'mine.py", line 5, in train' in message and "KeyError: 'right'" in message


def test_a_time_budget_ends_with_the_best_so_far_and_says_so(settings, tmp_path):
    many = {"params": {"lr": "uniform(0.01,0.5)"}, "search": "random", "trials": 500, "time_budget": 0.1}
    result = raycal.Study(**settings | many, out=tmp_path).run()
    assert len(result.candidates) < 500 and result.online is None
    assert any("time budget" in reason for reason in result.verdict.reasons)


def test_workers_read_the_models_arrays_in_place(cartpole):
    from raycal.study.cluster.object_store import fetch, share

    def look(store):
        states = fetch(store, "model").log.states
        return states.flags.writeable, states.flags.owndata, float(states.sum())

    model = raycal.fit(raycal.read_log(cartpole))
    with share("test", {"model": model}) as store:
        assert ray.get(ray.remote(look).remote(store)) == (False, False, float(np.sum(model.log.states)))
