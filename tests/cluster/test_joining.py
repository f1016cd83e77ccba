import pickle
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import raycal
from raycal import plugins
from raycal.study.cluster import remote
from raycal.study.cluster.user_code import own_projects
from tuners.errors import SetupError
from tuners.plan import Execution


@pytest.fixture
def port():
    """Of this machine, and held so that nothing else listens on it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


@pytest.mark.parametrize(
    ("address", "reason"),
    [
        ("127.0.0.1:{}", "refused"),
        ("127.0.0.1", "no port"),
        ("http://127.0.0.1:{}", "ray job submit"),
        ("ray://127.0.0.1:{}", "ray job submit"),
    ],
)
def test_a_wrong_address_is_refused_before_the_log_is_read(port, address, reason):
    with pytest.raises(raycal.InputError, match=reason):
        raycal.Study(log="missing.csv", address=address.format(port.getsockname()[1])).run()


def test_only_a_submitted_job_joins_without_being_told(port, monkeypatch):
    port.listen()
    address = f"127.0.0.1:{port.getsockname()[1]}"
    monkeypatch.setenv("RAY_ADDRESS", address)
    assert remote.find_cluster(None) is None
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert remote.find_cluster(None) == address


def test_a_jobs_results_stay_out_of_the_folder_that_ray_deletes(tmp_path, monkeypatch):
    cache = tmp_path / "runtime_resources" / "working_dir_files" / "upload"
    cache.mkdir(parents=True)
    monkeypatch.chdir(cache)
    assert remote.persistent_path(Path("runs/a")) == Path("runs/a")
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert (
        remote.persistent_path(Path("runs/a"))
        == remote.persistent_path(cache / "runs/a")
        == Path.home() / "runs/a"
    )
    assert remote.persistent_path(tmp_path / "a") == tmp_path / "a"


def test_a_trial_that_fits_no_node_is_refused_unless_an_autoscaler_finds_one(local_ray, monkeypatch):
    said, large = [], Execution(cpus=64, elastic=True)
    with pytest.raises(SetupError, match=r"needs 64 CPU.* 2 CPU"):
        remote.require_a_node(large, said.append)
    assert not said
    monkeypatch.setattr(remote, "has_autoscaler", lambda: True)
    monkeypatch.setattr(remote, "MINUTES_FOR_A_NODE", 0.01)
    with pytest.raises(SetupError, match="needs 64 CPU"):
        remote.require_a_node(large, said.append)
    assert "autoscaler" in said[0]


def test_pbt_on_a_cluster_that_can_grow_asks_for_a_shared_place(folder, local_ray, monkeypatch):
    monkeypatch.setattr("raycal.study.trials.launch.has_autoscaler", lambda: True)
    study = raycal.Study(log=folder / "log.csv", agent="sarsa", model="knn", search="pbt", out=folder / "out")
    with pytest.raises(raycal.InputError, match="--checkpoints"):
        study.run()


def test_an_agent_runs_where_its_files_are_missing_and_nothing_else_travels(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    project = tmp_path / "project"
    files = {
        "agent.py": "def train():\n    from late import add\n    return add(1)",
        "late.py": "from parts.sums import add",
        "parts/__init__.py": "",
        "parts/sums.py": "def add(x): return x + 41",
        "secret.env": "",
        "elsewhere/other.py": "",
    }
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    spec = plugins.pin(f"{project}/agent.py:train")
    plugins.load(spec)

    projects = {found.root: found for found in own_projects()}
    assert set(map(str, projects[project].files)) == set(files) - {"secret.env", "elsewhere/other.py"}
    assert not any(
        path.parts[0] in ("raycal", "numpy") for found in projects.values() for path in found.files
    )

    shutil.rmtree(project)
    worker = f"""
import pathlib, pickle, sys
from raycal import plugins
pickle.load(sys.stdin.buffer).install(pathlib.Path({str(tmp_path / "cache")!r}))
print(plugins.load({spec!r})())
"""
    said = subprocess.check_output([sys.executable, "-c", worker], input=pickle.dumps(projects[project]))
    assert said == b"42\n"
