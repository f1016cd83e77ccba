"""A whole study through the command line on 2 cores, by the wall clock, against its peers in the same run.

python -m benchmarks.study [commands] [memory] [study]

The study tunes DQN on a simulated Acrobot log: 24 random candidates, up to 50 runs of 10,000 steps each, and
every other setting at its default. The peers are timed on a sample, and scaled to the full design on two
cores with nothing lost to Ray or to compiling.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import raycal
from benchmarks import agents
from raycal.agents.kinds import find_agent
from raycal.logs.write import write_log
from raycal.study.cluster.local import connect
from raycal.study.cluster.object_store import fetch, share
from raycal.study.trials.pool import Pool

ENVIRONMENT, CANDIDATES, RUNS, STEPS, CORES = "Acrobot-v1", 24, 50, 10_000, 2
RAYCAL = [sys.executable, "-c", "from raycal.cli.main import main; main()"]
ONE_WORKER_SECONDS = 60


def show(name: str, figure: str) -> None:
    print(f"{name:<90} {figure}", flush=True)


def tune(log: Path, out: Path, *flags: str) -> dict[str, Any]:
    """A study's result, with the seconds to its end and to each kind of line that it printed."""
    design = f"--agent dqn --search random --trials {CANDIDATES} --steps {STEPS}".split()
    command = [*RAYCAL, "tune", "--log", str(log), "--out", str(out), *design, *flags]
    began, lines = time.perf_counter(), []
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        lines = [(line, time.perf_counter() - began) for line in process.stdout]
    assert process.returncode == 0

    def when(start: str) -> float:
        return max(seconds for line, seconds in lines if line.startswith(start))

    runs = [run for line in (out / "journal.jsonl").read_text().splitlines() for run in json.loads(line)]
    searched = [run for run in runs if run["stage"] != "online"]
    return raycal.Result.load(out).data | {
        "seconds": time.perf_counter() - began,
        "to_tuned": when("Tuning: done"),
        "on_ray": when("Tuning: done")
        - max(s for line, s in lines[:12] if line.startswith(("Model", "  - "))),
        "tuning": when("Tuning: done") - when("Ray dashboard"),
        "made": len(searched),
        "busy": sum(run["details"]["seconds"] for run in searched),
    }


def whole_study() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, log = Path(scratch), Path(scratch, "log.csv")
        write_log(raycal.collect(ENVIRONMENT, 20_000), log)
        tune(log, folder / "warm/up", "--trials", "1", "--runs", "1", "--seed", "1")  # compiles the kernels
        raced = tune(log, folder / "raced/study", "--cpus", str(CORES))
        full = tune(log, folder / "full/study", "--cpus", str(CORES), "--no-racing", "--online", ENVIRONMENT)
        alone = tune(
            log, folder / "full/alone", "--cpus", "1", "--no-racing", "--time-budget", str(ONE_WORKER_SECONDS)
        )
        pool = Pool(
            [raycal.load_model(folder / f"raced/study/models/{m['kind']}.npz") for m in raced["models"]]
        )

    params = {"train_freq": 1, "learning_starts": 32, "target_update_interval": 32}
    agent, task, copies = find_agent("sb3:DQN"), pool.models[0].task, [0, 5 * len(pool.models) - 1]
    sb3 = agents.per_second(lambda: agent.run(pool, task, params, copies, [0, 1], 2000), 4000)
    rejax = agents.rejax("dqn", 64, 32, STEPS, 1000)["steps_per_s"]
    for name, rate in [("Stable-Baselines3 in the same models", sb3), ("rejax", rejax)]:
        seconds = CANDIDATES * RUNS * STEPS / rate / CORES
        figure = f"{raced['seconds']:.0f} s against {seconds:,.0f} s: {seconds / raced['seconds']:.1f}x"
        show(f"A whole study ({raced['made']} runs) / {name}, every run", figure)

    true = {json.dumps(row["params"]): row["online_score"] for row in full["candidates"]}
    scores = [score for score in true.values() if score is not None]
    regrets = [
        (max(scores) - true[json.dumps(study["best_params"])]) / (max(scores) - np.median(scores))
        for study in (raced, full)
    ]
    show("Regret of the raced pick, and of the pick from every run", "{:.2f} and {:.2f}".format(*regrets))
    speed_up = (full["made"] / full["tuning"]) / (alone["made"] / alone["tuning"])
    show("Runs per second, 2 workers / 1 worker", f"{speed_up:.2f}x")
    lost = full["on_ray"] - full["busy"] / CORES
    show(
        f"Ray's start, Tune and idle workers, in a study of {full['to_tuned']:.0f} s",
        f"{lost:.1f} s: {lost / full['to_tuned']:.1%}",
    )


def private_memory(rows: int = 300_000) -> None:
    import ray

    def growth(store: str) -> int:
        def private() -> int:
            memory = psutil.Process().memory_info()
            return memory.rss - memory.shared

        for key in ("small", "large"):  # the small one loads the code
            before = private()
            batch = fetch(store, key).batch(agents.COPIES, range(len(agents.COPIES)))
            for _ in range(20_000):
                batch.step(np.zeros((len(agents.COPIES), 1), np.float32))
        return private() - before

    logs = {
        key: raycal.collect("raycal/WaterPlant-v0", n, "random")
        for key, n in [("small", 500), ("large", rows)]
    }
    models = {key: raycal.fit(log, "knn", copies=5) for key, log in logs.items()}
    size = models["large"].log.states.nbytes + sum(array.nbytes for array in models["large"].arrays.values())
    with connect(None, CORES, dashboard=False), share("benchmark", models) as store:
        grown = ray.get(ray.remote(growth).remote(store))
    show(
        f"A worker's private memory for a model of {size / 2**20:.0f} MB",
        f"{grown / 2**20:.1f} MB: {grown / size:.1%}",
    )


def commands() -> None:
    for arguments in (["--help"], ["tune", "--help"], ["tune", "--stepz", "5"], ["tune", "--steps", "many"]):
        times = []
        for _ in range(5):
            began = time.perf_counter()
            subprocess.run([*RAYCAL, *arguments], capture_output=True)
            times.append(time.perf_counter() - began)
        show(f"raycal {' '.join(arguments)}", f"{np.median(times):.2f} s")


PARTS = {"commands": commands, "memory": private_memory, "study": whole_study}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
