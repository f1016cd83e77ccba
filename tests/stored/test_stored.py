"""What a release saved opens, whole, in this version."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import raycal
from raycal.agents.scaled import ScaledEnv
from raycal.cli.main import main
from tests.stored.make import first_states, later_weights, small_runs

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(HERE.glob("format-*")), ids=lambda folder: folder.name)
def study(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored") / "study"


@pytest.mark.parametrize("path", sorted(HERE.glob("format-*/models/*.npz")), ids=lambda path: path.stem)
def test_a_saved_model_steps_as_it_did(path):
    with np.load(path.parents[1] / "states.npz") as saved:
        np.testing.assert_allclose(first_states(raycal.load_model(path)), saved[path.stem], atol=1e-4)


@pytest.mark.parametrize("path", sorted(HERE.glob("format-*/agents/*.npz")), ids=lambda path: path.stem)
def test_a_saved_agent_learns_on_as_it_did(path):
    model, runs = small_runs(path.stem)
    runs.load(path)
    with np.load(path.parents[1] / "weights.npz") as saved:
        np.testing.assert_allclose(later_weights(model, runs), saved[path.stem], atol=1e-5)


def test_a_saved_result_opens_whole(study):
    assert raycal.Result.load(study).data == json.loads((study / "result.json").read_bytes())


def test_a_saved_study_opens_and_gets_its_report(study):
    result = raycal.Result.load(study)
    assert len(result.runs) == result.candidates["runs"].sum() > 0
    assert len(result.optuna_study().trials) == len(result.candidates) == 2
    env = ScaledEnv.load(raycal.load_model(study / "models/knn.npz").env(), study / "scaling.json")
    assert isinstance(env, gymnasium.Wrapper) and env.reset(seed=0)[0].shape == (2,)
    main(["report", str(study)])
    assert f'class="card {result.verdict.level}" id="verdict"' in (study / "report.html").read_text()


@pytest.mark.usefixtures("local_ray")
def test_a_saved_study_resumes_without_a_new_run(study):
    before, journal = raycal.Result.load(study), (study / "journal.jsonl").read_bytes()
    after = raycal.Study.from_file(study / "study.yaml", out=study).run()
    assert (study / "journal.jsonl").read_bytes() == journal
    assert after.candidates["score"].tolist() == pytest.approx(before.candidates["score"].tolist())


def test_a_damaged_result_is_refused_with_its_field(study):
    data = json.loads((study / "result.json").read_bytes())
    del data["metric"]["name"]
    (study / "result.json").write_text(json.dumps(data))
    with pytest.raises(raycal.InputError, match=r"result\.json is damaged at 'metric\.name'"):
        raycal.Result.load(study)


def test_a_study_of_a_later_format_asks_for_an_upgrade(study):
    (study / "result.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(raycal.InputError, match="Upgrade raycal"):
        raycal.Result.load(study)
