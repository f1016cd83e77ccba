"""A GPU against one CPU core of the same machine: the agents' steps, and the models' fits.

python -m benchmarks.gpu

Times are wall times, the better of two, without compiling. Steps include the model's. All logs are simulated.
"""

from collections.abc import Callable
from functools import partial
from timeit import repeat

import torch
from threadpoolctl import threadpool_limits

import raycal
from benchmarks.pairings import linear_plant
from raycal.agents.kinds import find_agent
from raycal.logs.log import Log
from raycal.models.model import Model

DEVICES = ("cpu", "cuda")
# Hidden units, batch size, runs in a trial, and steps to time.
SHAPES = [(64, 32, 10, 500), (64, 256, 10, 200), (256, 256, 10, 50), (64, 32, 100, 200), (256, 256, 100, 10)]


def seconds(work: Callable[[], object]) -> float:
    """Every step and every fit ends by copying its result to the CPU, so none is still queued."""
    with threadpool_limits(1):
        torch.set_num_threads(1)
        return min(repeat(work, number=1, repeat=2))


def steps_per_second(agent: str, model: Model, shape: tuple[int, int, int, int], device: str) -> float:
    hidden, batch_size, count, steps = shape
    params = {"hidden": hidden, "batch_size": batch_size, "warmup": 4}
    runs = find_agent(agent).start(model.task, params, range(count), device=device)
    batch = model.batch([run % model.copies for run in range(count)], range(count))
    runs.advance(batch, 8)
    return steps * count / seconds(partial(runs.advance, batch, steps))


def agents() -> None:
    control = {"action": ["u", "v"], "reward": "-abs(x0 - 1)"}
    options = {"dqn": control | {"bins": 2}, "sac": control, "td": {"predict": "x0"}}
    print(f"{'Steps per second':<40}{'CPU':>10}{'GPU':>10}{'GPU / CPU':>11}")
    for agent, reading in options.items():
        model = raycal.fit(linear_plant(5000, 6, **reading), "knn", copies=5)
        for shape in SHAPES:
            cpu, gpu = (steps_per_second(agent, model, shape, device) for device in DEVICES)
            name = "{} 2x{}, batch {}, {} runs".format(agent, *shape)
            print(f"{name:<40}{cpu:>10,.0f}{gpu:>10,.0f}{gpu / cpu:>10.2f}x", flush=True)


def models(log: Log) -> None:
    print(f"\n{'Seconds to fit five copies':<40}{'CPU':>10}{'GPU':>10}{'CPU / GPU':>11}")
    for kind in ("mlp", "ensemble"):
        cpu, gpu = (seconds(partial(raycal.fit, log, kind, copies=5, device=device)) for device in DEVICES)
        name = f"{kind}, {log.transitions:,} x {len(log.columns)}"
        print(f"{name:<40}{cpu:>10.1f}{gpu:>10.1f}{cpu / gpu:>10.2f}x", flush=True)


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    agents()
    models(linear_plant(20_000, 24, action=["u", "v"], reward="-abs(x0 - 1)"))
