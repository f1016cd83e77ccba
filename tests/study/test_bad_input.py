"""Bad input exits 2 with one message, before Ray starts and before anything is written."""

import subprocess
import sys

import pytest

import raycal
from raycal.cli.main import main
from raycal.study.trials import launch

CASES = {
    "--log nowhere.csv": "nowhere.csv",
    "--log empty.csv": "empty",
    "--log short.csv": "too short",
    "--log TANK": "--predict",
    "--log TANK --predict levle": "Did you mean 'level'",
    "--log TANK --action valve": "--reward",
    "--log TANK --predict level --param gamma=0.5,0.9": "--gamma",
    "--log TANK --predict level --gamma 0.9999 --steps 100000": "Lower --gamma",
    "--log TANK --predict level --gamma 0.993": "once its block is left out",
    "--log TANK --predict level --online TANK": "after",
    "--log TANK --predict level --starts month --deployment 2024-07": "no rows from July",
    "--log TANK --predict level --starts nearest": "--deployment",
    "--log TANK --predict level --pretrain split --param hidden=16,32": "cannot be searched",
    "--log POLE --agent dqm": "Did you mean 'dqn'",
    "--log POLE --agent sac": "continuous actions",
    "--log POLE --param lrr=0.1": "Did you mean 'lr'",
    "--log POLE --param lr": "NAME=VALUE",
    "--log POLE --param lr=-1,1": "'lr' cannot be -1",
    "--log POLE --param lr=loguniform(0,1)": "above 0",
    "--log POLE --param batch_size=uniform(8,64)": "batch_size",
    "--log POLE --model kn": "Did you mean 'knn'",
    "--log POLE --model replay": "'replay' needs",
    "--log POLE --model knn --model-setting kk=2": "Did you mean 'k'",
    "--log POLE --steps 5": "time limit",
    "--log POLE --steps many": "'steps' cannot be 'many'",
    "--log POLE --gamma 0.9": "--param gamma",
    "--log POLE --score rmse": "does not suit",
    "--log POLE --reconcile worst": "Did you mean 'worst-rank'",
    "--log POLE --online CartPol-v1": "Did you mean 'CartPole-v1'",
    "--log POLE --online Acrobot-v1": "Acrobot-v1",
    "--log POLE --search pbt --agent own.py:train --param a=1,2": "cannot be checkpointed",
    "--log POLE --stepz 5": "--steps",
    "--predict level": "--log",
    "nowhere.yaml": "Cannot read the study file",
}


@pytest.mark.parametrize(("arguments", "cause"), CASES.items())
def test_exits_2_with_one_message(arguments, cause, cartpole, tank, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(launch, "connect", lambda *_, **__: pytest.fail("Ray was started"))
    (tmp_path / "empty.csv").write_text("")
    (tmp_path / "short.csv").write_text("".join(cartpole.read_text().splitlines(True)[:60]))
    (tmp_path / "own.py").write_text("def train(env, params, seed, steps): ...")
    words = [{"POLE": str(cartpole), "TANK": str(tank)}.get(word, word) for word in arguments.split()]
    with pytest.raises(SystemExit) as stop:
        main(["tune", *words])
    message = capsys.readouterr().err
    assert stop.value.code == 2
    assert cause in message and message.count("\n") == 1
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("agnet: dqn", "Unknown setting 'agnet'. Did you mean 'agent'"),
        ("steps: [1, 2]", "'steps' cannot be"),
        ("steps: true", "'steps' cannot be"),
        ("steps: 100\nsteps: 200", "line 2: 'steps' is given twice"),
        ("params: {lr: [1, 2}", "line 1"),
        ("a,b\n1,2", "not a study file"),
        ("log: !!python/object/apply:os.getcwd []", "line 1"),
    ],
)
def test_a_bad_study_file_names_its_fault(tmp_path, text, cause):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(raycal.InputError, match=cause):
        raycal.Study.from_file(tmp_path / "study.yaml")


def test_a_study_file_reads_as_a_person_would(tmp_path):
    text = "log: logs/a.csv\npredict: NO\nscore-last: 25e-2\nsteps: 1e4\nend: 2017-07-10\n"
    text += "params: {lr: 1e-3, a: 1}"
    (tmp_path / "study.yaml").write_text(text, encoding="utf-8-sig")
    study = raycal.Study.from_file(tmp_path / "study.yaml", params={"a": "2"}, seed="3")
    assert (study.log, study.predict, study.end) == (str(tmp_path / "logs/a.csv"), "NO", "2017-07-10")
    assert (study.score_last, study.steps, study.seed) == (0.25, 10_000, 3)
    assert study.params == {"lr": 0.001, "a": "2"}


def test_help_loads_nothing_heavy():
    code = (
        "import sys; from raycal.cli.main import main; main(['--help']); main(['tune', '--help']);"
        "print(sorted({'numpy', 'pandas', 'torch', 'ray'} & set(sys.modules)))"
    )
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert shown.endswith("[]\n")
    assert all(f"--{name.replace('_', '-').removesuffix('s')}" in shown for name in raycal.Study.model_fields)
