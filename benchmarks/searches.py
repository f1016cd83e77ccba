"""Optuna against random search, and racing against the full design.

Both drive a `Race` directly, without Ray. Sarsa's scores are cached in runs/.
"""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import click
import numpy as np

from tuners.agreement import regret
from tuners.jobs import Cell, Job, Objective, Run, derive_seed
from tuners.outcome import Outcome
from tuners.plan import RULES, Plan
from tuners.racing import Race
from tuners.sources import list_candidates
from tuners.space import Params, parse_space

ENVIRONMENTS = [
    "Acrobot-v1",
    "raycal/PuddleWorld-v0",
    "raycal/NoisyMountainCar-v0",
    "raycal/NoisyCartPole-v0",
]
GRIDS = {
    "main": {"lr": [0.03, 0.1, 0.5], "epsilon": [0.0, 0.05, 0.2], "initial_value": [-50, 0, 50]},
    # Racing's defaults were chosen without this one.
    "held-out": {"lr": [0.05, 0.2, 0.8], "epsilon": [0.01, 0.1, 0.3], "lambda": [0.0, 0.5, 0.9]},
}
STEPS, RUNS = 15_000, 50
FIXED = {"tiles": 1}  # coarse enough for Sarsa to learn all four within a run
CACHE = Path("runs/searches")
QUADRATIC_SPACE = {
    "lr": "loguniform(1e-6,1)",
    "momentum": "uniform(0,1)",
    "layers": "randint(1,8)",
    "unit": "relu,tanh,elu",
}


def run_search(objective: Objective, space: dict[str, Any], plan: Plan) -> Outcome:
    race = Race(parse_space(space), plan)
    while job := race.next_job():
        race.record(objective(job))
    return race.outcome()


def mean_and_error(values: Any, digits: int = 3) -> str:
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1) / math.sqrt(len(values)):.{digits}f}"


def shortfall(params: Params) -> float:
    """How far below the optimum a candidate truly is."""
    rate, momentum, layers = (
        math.log10(params["lr"]) + 3,
        4 * (params["momentum"] - 0.8),
        (params["layers"] - 3) / 2,
    )
    return rate**2 + momentum**2 + layers**2 + (params["unit"] != "tanh")


def quadratic(job: Job) -> list[Run]:
    """Noise of deviation 1, and divergence at the highest rates."""
    if job.params["lr"] > 0.1:
        return job.runs([None] * len(job.cells))
    return job.runs(Random(f"{cell} {job.params}").gauss(-shortfall(job.params), 1) for cell in job.cells)


def compare_sources(studies: int) -> None:
    print("| Search | Runs | The pick's distance below the optimum |\n|---|---|---|")
    for label, plan in [
        ("random", Plan(search="random")),
        ("Optuna, TPE", Plan(search="optuna")),
        ("Optuna, GP", Plan(search="optuna", sampler="gp")),
    ]:
        plans = [replace(plan, trials=40, runs=1, seed=seed) for seed in range(studies)]
        outcomes = [run_search(quadratic, QUADRATIC_SPACE, plan) for plan in plans]
        misses = [shortfall(outcome.candidates[0].params) for outcome in outcomes]
        print(f"| {label} | {len(outcomes[0].runs)} | {mean_and_error(misses, 2)} |", flush=True)


def true_runs(environment: str, grid: dict[str, Any]) -> list[list[Run]]:
    """Sarsa's runs in the true environment, [candidate][run]."""
    candidates = list_candidates(parse_space(grid | FIXED), Plan())
    cells = tuple(Cell(0, seed) for seed in range(RUNS))
    jobs = [Job(candidate, params, "true", cells) for candidate, params in enumerate(candidates)]
    path = CACHE / f"{derive_seed(environment, json.dumps(grid | FIXED), STEPS, RUNS)}.json"
    if not path.exists():
        run = sarsa_in(environment)
        scores = [run(job.params) for job in jobs]
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(scores))
    return [job.runs(scores) for job, scores in zip(jobs, json.loads(path.read_text()), strict=True)]


def sarsa_in(environment: str) -> Callable[[Params], list[float]]:
    from raycal.agents.kinds import find_agent
    from raycal.agents.scoring import score
    from raycal.tasks.kinds import task_for
    from raycal.testbeds.collect import collect
    from raycal.testbeds.world import GymWorld

    world, task = GymWorld(environment), task_for(collect(environment, 10_000, policy="learning"))

    def run(params: Params) -> list[float]:
        trace = find_agent("sarsa").run(world, task, params, [0] * RUNS, range(RUNS), STEPS)
        return list(score(trace, task).scores.tolist())

    return run


def resample(pool: list[list[Run]], job: Job) -> list[Run]:
    return job.runs(pool[job.candidate][derive_seed(cell.seed) % RUNS].score for cell in job.cells)


def compare_racing(grid: dict[str, Any], plan: Plan, studies: int) -> None:
    print("| Environment | Runs | Fewer than in full | Regret | Regret in full |\n|---|---|---|---|---|")
    rows = {}
    for environment in ENVIRONMENTS:
        pool = true_runs(environment, grid)
        truth = [run for runs in pool for run in runs]
        regrets = np.array([regret(candidate, truth) for candidate in range(len(pool))], float)
        row = []
        for seed in range(studies):
            plans = [replace(plan, seed=seed, racing=racing) for racing in (True, False)]
            outcomes = [run_search(partial(resample, pool), grid, plan) for plan in plans]
            row.append(
                [len(o.runs) for o in outcomes] + [regrets[o.candidates[0].candidate] for o in outcomes]
            )
        rows[environment] = np.array(row)
    for name, table in (rows | {"all": np.concatenate(list(rows.values()))}).items():
        raced, full, raced_regret, full_regret = table.T
        print(
            f"| {name} | {raced.mean():.0f} | {full.mean() / raced.mean():.1f}x "
            f"| {mean_and_error(raced_regret)} | {mean_and_error(full_regret)} |"
        )


@click.command(help=__doc__)
@click.option("--only", type=click.Choice(["optuna", "racing"]))
@click.option("--grid", type=click.Choice(list(GRIDS)), default="main")
@click.option("--rule", type=click.Choice(RULES), default=Plan.rule)
@click.option("--two-kinds", is_flag=True, help="Race as a study in two kinds of model does.")
@click.option(
    "--studies", type=click.IntRange(2), help="Per row: by default 20 for Optuna and 100 for racing."
)
def main(only: str | None, grid: str, rule: str, two_kinds: bool, studies: int | None) -> None:
    if only in (None, "optuna"):
        compare_sources(studies or 20)
    if only in (None, "racing"):
        plan = Plan(rule=rule, copies=10, runs=5) if two_kinds else Plan(rule=rule)
        compare_racing(GRIDS[grid], plan, studies or 100)


if __name__ == "__main__":
    main()
