"""A local study, watched from outside."""

import os
import re
import shutil
import signal
import subprocess
from ipaddress import ip_address

import pytest

import raycal
from benchmarks.faults import SEARCHES, SMALL, require_no_loss_or_repeat, scores, trials
from raycal.cli.main import main

# A network of its own that leads nowhere, with an address and a default route for Ray to be tempted by.
LAN = """
ip link set lo up
ip link add name eth0 up type veth peer name nowhere
ip link set nowhere up
ip address add 10.77.0.1/24 dev eth0
ip route add default dev eth0
exec "$@"
"""
GRID = [*SMALL, *SEARCHES["grid"]]


def test_a_local_study_keeps_to_loopback_and_leaves_nothing_after_ctrl_c(folder, launch):
    if not all(map(shutil.which, ["strace", "ip", "unshare"])):
        pytest.skip("needs strace and iproute2")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("needs root, for a network namespace")
    calls = folder / "calls"
    trace = ["strace", "-DfqI4", "--seccomp-bpf", "-o", calls, "-e", "trace=bind,connect,sendto,sendmmsg"]
    within = ["unshare", "--net", "sh", "-ec", LAN, "sh", *trace]
    study = launch("out", [*GRID, "--dashboard", "--runs", "1000", "--no-racing"], within=within)
    study.wait_until(lambda: len(trials(study.out)) >= 2)
    inside = ["nsenter", "--net", "--target", str(study.process.pid)]
    listening = subprocess.check_output([*inside, "ss", "-Hltn"], text=True).split()[3::5]

    os.killpg(study.process.pid, signal.SIGINT)  # a terminal's Ctrl-C reaches the whole group
    assert study.process.wait(60) == 130, study.output.read_text()
    assert set(study.processes().values()) <= {"strace"}
    assert "Traceback" not in study.output.read_text()
    assert list(study.temporary.iterdir()) == []
    assert not (study.home / ".ray").exists()

    assert len(listening) > 3
    assert [address for address in listening if not is_loopback(address.rpartition(":")[0].strip("[]"))] == []
    used = set(re.findall(r'htons\((\d+)\)[^}]*?inet_(?:addr|pton)\([^"]*"([^"]+)"', calls.read_text()))
    assert len(used) > 3
    # Binding port 0 without listening is how a free port is found. Port 53 would be a name looked up.
    assert {(port, ip) for port, ip in used if port == "53" or (port != "0" and not is_loopback(ip))} == set()


def is_loopback(address):
    return address != "*" and ip_address(address.removeprefix("::ffff:")).is_loopback


def test_a_killed_study_resumes_to_the_scores_of_an_unbroken_one(folder, launch, local_ray, capsys):
    def tune_here(out):
        main(["tune", "--log", str(folder / "log.csv"), "--out", str(folder / out), "--quiet", *GRID])

    study = launch("out", GRID)
    study.wait_until(lambda: len(trials(study.out)) >= 3)
    study.process.send_signal(signal.SIGSTOP)
    with pytest.raises(SystemExit, match="2"):
        tune_here("out")
    assert "Another study is running" in capsys.readouterr().err
    study.kill()
    earlier = trials(study.out)
    assert list(study.temporary.iterdir())
    with (study.out / "journal.jsonl").open("ab") as journal:
        journal.write(earlier[-1][:50])  # as if killed in mid-line
    (study.out / "models" / ".knn.npz.1.partial").touch()

    study = launch("out", GRID)
    tune_here("unbroken")  # at the same time, on another Ray
    assert scores(study.finish()) == scores(raycal.Result.load(folder / "unbroken").data)
    require_no_loss_or_repeat(study.out, earlier)
    assert len(trials(study.out)) > len(earlier)
    assert not study.processes()
    assert [*study.temporary.iterdir(), *study.out.rglob("*.partial")] == []
