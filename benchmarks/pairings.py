"""Every model with every built-in agent, on simulated logs of other widths, action counts and sizes.

python -m benchmarks.pairings [--scale 10]

Prints the CPU seconds to fit five copies, and thousands of steps per second on one core for 10 runs.
"""

import argparse
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import raycal
from benchmarks.agents import COPIES, per_second
from benchmarks.models import timed
from raycal.agents.kinds import AGENTS
from raycal.logs.log import Log
from raycal.models.kinds import MODELS, find_model
from raycal.tasks.kinds import task_for

STEPS = 300


def linear_plant(rows: int, columns: int, **options: object) -> Log:
    """Slow sensors that two inputs drive through five hidden states."""
    rng = np.random.default_rng(0)
    inputs, mix, hidden = rng.uniform(-1, 1, (rows, 2)), rng.normal(size=(2, 5)), np.zeros((rows, 5))
    for t in range(rows - 1):
        hidden[t + 1] = 0.95 * hidden[t] + 0.1 * inputs[t] @ mix + rng.normal(0, 0.03, 5)
    table = pd.DataFrame(hidden @ rng.normal(size=(5, columns)) + rng.normal(0, 0.01, (rows, columns)))
    table = table.add_prefix("x").assign(u=inputs[:, 0], v=inputs[:, 1])
    return raycal.read_log(table, **options)


def logs(rows: int) -> Iterator[tuple[str, Log]]:
    control = {"action": ["u", "v"], "reward": "-abs(x0 - 1)"}
    yield "3 columns, 16 actions", linear_plant(rows, 3, bins=4, **control)
    yield "24 columns, 2 continuous actions", linear_plant(rows, 24, **control)
    yield "80 columns, prediction", linear_plant(rows, 78, predict="x0")


def main(scale: int) -> None:
    for name, log in logs(5000 * scale):
        form = task_for(log).form
        suited = {key: agent for key, agent in AGENTS.items() if form in agent.forms}
        print(f"\n{log.transitions:,} transitions, {name}")
        print(f"{'':<14}{'fit, s':>8}", *(f"{key:>8}" for key in suited))
        for kind in (kind for kind in MODELS if form in find_model(kind).forms):
            seconds, model = timed(partial(raycal.fit, log, kind, copies=5))
            rates = []
            for agent in suited.values():
                runs, batch = agent.start(model.task, {}, range(10)), model.batch(COPIES, range(10))
                runs.advance(batch, 64)
                rates.append(per_second(partial(runs.advance, batch, STEPS), STEPS * len(COPIES)))
            print(f"{kind:<14}{seconds:>8.1f}", *(f"{rate / 1000:>8.1f}" for rate in rates), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1, help="times 5,000 rows")
    main(parser.parse_args().scale)
