import re
import socket
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[2]
LAUNCHERS = sorted((ROOT / "cluster").glob("*.yaml"))


@pytest.fixture(params=LAUNCHERS, ids=lambda path: path.stem)
def config(request, monkeypatch):
    """A launcher file as `ray up` sees it, with Ray's defaults filled in."""
    from ray.autoscaler._private.util import prepare_config

    def refuse(*arguments, **_):
        pytest.fail(f"Checking a launcher file used the network: {arguments}")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    return prepare_config(yaml.safe_load(request.param.read_text()))


def test_there_is_a_launcher_for_each_provider():
    assert [path.stem for path in LAUNCHERS] == ["aws", "gcp", "ssh"]


def test_launcher_meets_rays_schema(config):
    import jsonschema
    from ray.autoscaler._private.util import validate_config

    validate_config(config)
    with pytest.raises(jsonschema.ValidationError):
        validate_config(config | {"idle_timeout": 5})


def test_launcher_is_closed_and_quiet_by_default(config):
    head = " ".join(config["head_start_ray_commands"])
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in head
    assert "--disable-usage-stats" in head
    assert "RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:" in head
    assert "0.0.0.0" not in yaml.dump(config)


def test_workers_cost_nothing_while_idle(config):
    assert config["idle_timeout_minutes"] <= 10
    assert config["max_workers"] > 0
    assert all(kind["min_workers"] == 0 for kind in config["available_node_types"].values())


def test_cloud_nodes_have_their_own_firewall_and_only_workers_are_spot():
    aws, gcp = (yaml.safe_load(path.read_text())["available_node_types"] for path in LAUNCHERS[:2])
    for kind in ("head", "worker"):
        assert aws[kind]["node_config"]["SecurityGroupIds"]
        assert gcp[kind]["node_config"]["networkInterfaces"][0]["network"].endswith("/raycal")
        assert ("spot" in yaml.dump(aws[kind])) == ("SPOT" in yaml.dump(gcp[kind])) == (kind == "worker")


def test_every_node_installs_this_checkout_and_nothing_unpinned(config):
    assert all((ROOT / source).exists() for source in config["file_mounts"].values())
    for commands in (config["head_setup_commands"], config["worker_setup_commands"]):
        (command,) = commands
        _, script, *packages = command.split()
        assert script == "~/raycal-source/cluster/install.sh"
        assert set(packages) <= set(pins())


def test_every_dependency_is_pinned_to_a_version_that_raycal_accepts():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, project["dependencies"] + project["optional-dependencies"]["sb3"]):
        assert pins().get(needed.name, "0") in needed.specifier, f"Pin {needed} in cluster/versions.txt."


def pins():
    return dict(re.findall(r"^(\S+)==(\S+)$", (ROOT / "cluster/versions.txt").read_text(), re.MULTILINE))
