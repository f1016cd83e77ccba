"""What `auto` costs: its fit beside release 0.1's, its growth with the rows, and a SAC step in its models.

python -m benchmarks.fitting --release PATH_TO_A_CHECKOUT_OF_0.1

Times are CPU seconds without compiling, each in a process of its own. All logs are simulated.
"""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

import raycal
from benchmarks.agents import COPIES, per_second
from raycal.agents.kinds import find_agent
from raycal.quality.agent_past import past_features
from raycal.testbeds.loops.catalogue import Distillation
from raycal.testbeds.loops.historian import historian_table

ROOT = Path(__file__).parents[1]
ACTIONS = {"continuous": {}, "discrete": {"bins": 2}}
# It runs under either release. 0.1 has no `auto` outside a study, and fitted these three kinds in one.
FIT = """
import json, resource, sys, time
import raycal
from benchmarks.pairings import linear_plant

rows, options, kinds = json.loads(sys.argv[1])
for count in (2000, rows):
    log = linear_plant(count, 20, action=["u", "v"], reward="-abs(x0 - 1)", **options)
    began = time.process_time()
    for kind in kinds:
        raycal.fit(log, kind, copies=5)
print(json.dumps([time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6]))
"""
RELEASE_KINDS = ["local-knn", "mlp", "knn"]


def fit_cost(checkout: Path, rows: int, options: dict[str, int], kinds: list[str]) -> list[float]:
    """Seconds, and the process's peak memory in GB."""
    environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", FIT, json.dumps([rows, options, kinds])]
    return json.loads(subprocess.check_output(command, cwd=checkout, env=environment))


def sac_steps_per_second(log: raycal.Log, kind: str) -> float:
    model = raycal.fit(log, kind, copies=5)
    task = replace(model.task, past=past_features([model]))
    runs, batch = find_agent("sac").start(task, {}, range(10)), model.batch(COPIES, range(10))
    runs.advance(batch, 64)
    return per_second(partial(runs.advance, batch, 1000), 1000 * len(COPIES))


@click.command()
@click.option("--release", required=True, type=click.Path(exists=True, resolve_path=True, path_type=Path))
def main(release: Path) -> None:
    for name, options in ACTIONS.items():
        old, _ = fit_cost(release, 100_000, options, RELEASE_KINDS)
        (new, memory), (large, large_memory) = (fit_cost(ROOT, n, options, ["auto"]) for n in (10**5, 10**6))
        click.echo(f"auto, 100,000 x 20, {name}: {new:.1f} s, {new / old:.2f}x 0.1's")
        click.echo(f"  10x the rows: {large / new:.1f}x the time, {large_memory / memory:.1f}x the memory")
    log = raycal.read_log(historian_table(Distillation, "setpoints"), **Distillation.log_options)
    without = sac_steps_per_second(log, "mlp")
    for kind in ("arx", "state-space"):
        ratio = without / sac_steps_per_second(log, kind)
        click.echo(f"SAC in {kind}, seeing the past: {ratio:.2f}x its time in mlp")


if __name__ == "__main__":
    main()
