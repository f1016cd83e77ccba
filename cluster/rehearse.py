"""A dress rehearsal of ssh.yaml on one Linux machine: the real `ray up`, a study, a dying node, `ray down`.

    sudo .venv/bin/python cluster/rehearse.py

It needs openssh-server, rsync and iproute2. A laptop, a head and two workers each get their own network,
processes and /tmp, with no route out. Since they can download nothing, they skip install.sh and run the
uploaded source on this Python's packages.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import requests
import yaml
from machines import ADDRESSES, CHECKOUT, HOME, KEY, WORK, Machine, become_laptop

CPUS = {"head": 1, "worker1": 2, "worker2": 2}
LAUNCHER, STUDY = HOME / "ssh.yaml", HOME / "study"
DASHBOARD = "http://127.0.0.1:8265"
FILES = {
    "study.yaml": """
log: log.csv
agent: agent.py:train
params: {gain: [-1, 0, 0.1, 0.3, 1, 3]}
model: knn
steps: 600
bootstraps: 2
runs: 5
racing: false
""",
    "policy.py": """
def push(state, gain):
    return int(state[2] + gain * state[3] > 0)
""",
    "agent.py": """
import socket, time

def train(env, params, seed, steps):
    from policy import push

    time.sleep({"laptop": 0, "head": 8}.get(socket.gethostname(), 1))  # so that the workers find work left
    state, _ = env.reset(seed=seed)
    for _ in range(steps):
        state, _, terminated, truncated, _ = env.step(push(state, params["gain"]))
        if terminated or truncated:
            state, _ = env.reset()
""",
}
TUNE = ["python", "-m", "raycal.tune", "study.yaml", "--out"]
ALONE = ["unshare", "--pid", "--fork", "--mount-proc"]  # or Ray sees the nodes' processes as local
HEAD = f"{ADDRESSES['head']}:6379"


def main() -> None:
    become_laptop()
    nodes = {name: Machine.boot(name, profile(cpus)) for name, cpus in CPUS.items()}
    prepare()
    run(*TUNE, "local", "--no-dashboard")
    check("A local study gives the scores to compare with", scores("local"))

    run("ray", "up", "--yes", "--disable-usage-stats", LAUNCHER, cwd=CHECKOUT)
    start("ray", "dashboard", LAUNCHER, cwd=CHECKOUT)
    wait_for("The dashboard answers through SSH", lambda: ask("/nodes?view=summary"))
    check("It wants the token", requests.get(f"{DASHBOARD}/api/jobs/").status_code == 401)
    listening = nodes["head"].run("ss -Hltn sport = 8265").stdout.split()
    check("It listens on loopback only", listening[3::5] == ["127.0.0.1:8265"])
    check("No worker is up before there is work", list(store_bytes()) == ["head"])

    study_with_a_dying_node(nodes)
    study_as_a_job()
    population_on_two_nodes()

    run("ray", "down", "--yes", LAUNCHER, cwd=CHECKOUT)
    left = [nodes["head"], nodes["worker2"]]
    wait_for("After ray down, no node runs Ray", lambda: not any(n.run("pgrep raylet").stdout for n in left))


def study_with_a_dying_node(nodes: dict[str, Machine]) -> None:
    hidden = all(node.run(f"test -e {STUDY}").returncode for node in nodes.values())
    check("The log and the agent are on the laptop only", hidden)
    study = start(*ALONE, *TUNE, "joined", "--address", HEAD)

    def busy(name: str) -> int:
        assert study.poll() is None, (HOME / "unshare.txt").read_text()
        return len(nodes[name].run("pgrep -f '^ray::joined.* step '").stdout.split())

    for name in ("worker2", "worker1"):
        wait_for(f"The study's demand starts {name}, which runs two trials", lambda: busy(name) == 2)  # noqa: B023
    model = max(row["object_size"] for row in ask("/api/v0/objects?limit=10000")["result"]["result"])
    wait_for("All nodes have fetched the model", lambda: all(store_bytes().get(n, 0) >= model for n in nodes))
    copies = {name: round(size / model, 2) for name, size in store_bytes().items()}
    check(f"Each holds its {model / 1e6:.1f} MB once: {copies}", max(copies.values()) < 1.1)

    wait_for("worker1 is in mid-trial", lambda: busy("worker1"))
    nodes["worker1"].power_off()
    check(f"worker1 loses power after {len(journal('joined'))} trials", study.poll() is None)
    status = study.wait(900)
    assert status == 0, (HOME / "unshare.txt").read_text()
    check("The study ends with the local scores", scores("joined") == scores("local"))
    check(f"Its {len(journal('joined'))} trials count once", len(journal("joined")) == len(journal("local")))


def study_as_a_job() -> None:
    upload = ["--working-dir", ".", "--runtime-env-json", '{"excludes": ["local", "joined"]}']
    said = run("ray", "job", "submit", "--address", DASHBOARD, *upload, "--", *TUNE, "runs/job")
    check("A submitted job uses the cluster, and starts no Ray of its own", "token is in" not in said)
    run("ray", "rsync-down", LAUNCHER, "~/runs/job/", STUDY / "job", cwd=CHECKOUT)
    check("Its results come down with the local scores", scores("job") == scores("local"))


def population_on_two_nodes() -> None:
    pbt = ["--agent", "sarsa", "--model", "knn", "--search", "pbt", "--trials", "4", "--intervals", "2"]
    flags = ["--log", "log.csv", *pbt, "--steps", "1200", "--runs", "1", "--address", HEAD, "--out", "pbt"]
    status = start(*ALONE, "raycal", "tune", *flags).wait()
    check(
        "PBT asks for a shared place", status == 2 and "--checkpoints" in (HOME / "unshare.txt").read_text()
    )
    run(*ALONE, "raycal", "tune", *flags, "--checkpoints", WORK / "shared")
    check("With one, it finds a schedule", json.loads((STUDY / "pbt/result.json").read_text())["schedule"])


def prepare() -> None:
    config = yaml.safe_load((CHECKOUT / "cluster/ssh.yaml").read_text())
    head, *workers = (ADDRESSES[name] for name in CPUS)
    config["provider"] |= {"head_ip": head, "worker_ips": workers}
    config |= {"auth": {"ssh_user": "root", "ssh_private_key": str(KEY)}, "setup_commands": []}
    LAUNCHER.write_text(yaml.dump(config))
    STUDY.mkdir()
    for name, text in FILES.items():
        (STUDY / name).write_text(text)
    os.environ["PYTHONPATH"] = str(CHECKOUT)
    run("raycal", "collect", "CartPole-v1", "--policy", "random", "--steps", "50000", "--out", "log.csv")


def profile(cpus: int) -> str:
    return f"""
        export PATH='{Path(sys.executable).parent}':$PATH PYTHONPATH=~/raycal-source
        export RAY_OVERRIDE_RESOURCES='{json.dumps({"CPU": cpus})}'
    """


def start(*command: Any, cwd: Path = STUDY) -> subprocess.Popen:
    with (HOME / f"{command[0]}.txt").open("w") as output:
        return subprocess.Popen(command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output)


def run(*command: Any, cwd: Path = STUDY) -> str:
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nFAILED  {' '.join(map(str, command))}")
    return done.stdout


def ask(path: str) -> Any:
    """The dashboard's answer, or None while the tunnel is not up."""
    token = (HOME / ".ray/auth_token").read_text()
    try:
        return requests.get(DASHBOARD + path, headers={"Authorization": f"Bearer {token}"}).json()["data"]
    except requests.ConnectionError:
        return None


def store_bytes() -> dict[str, int]:
    raylets = [node["raylet"] for node in ask("/nodes?view=summary")["summary"]]
    return {raylet["nodeManagerHostname"]: int(raylet.get("objectStoreUsedMemory", 0)) for raylet in raylets}


def scores(out: str) -> list[Any]:
    result = json.loads((STUDY / out / "result.json").read_text())
    return [[row[key] for key in ("params", "score", "low", "high", "runs")] for row in result["candidates"]]


def journal(out: str) -> list[str]:
    return (STUDY / out / "journal.jsonl").read_text().splitlines()


def wait_for(claim: str, condition: Callable[[], Any], seconds: float = 400) -> None:
    deadline = time.monotonic() + seconds
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(1)
    check(claim, holds)


def check(claim: str, holds: Any) -> None:
    if not holds:
        sys.exit(f"FAILED  {claim}")
    print(f"{time.strftime('%X')}  {claim}", flush=True)


if __name__ == "__main__":
    main()
