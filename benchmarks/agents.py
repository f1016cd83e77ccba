"""The agents' steps per second on one core, summed over runs, each as a ratio to a peer in the same run.

python benchmarks/agents.py [ROW ...]

Times are CPU times, the better of two, without compiling. raycal's include stepping the model, and are for
the 10 runs of a default trial. The rejax rows need `pip install '.[bench]'`, here or in the Python that
REJAX_PYTHON names. All logs are simulated.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from timeit import timeit
from typing import Any, NamedTuple

import torch
from threadpoolctl import threadpool_limits

import raycal
from raycal.agents.engine.matmul import Product, Products
from raycal.agents.kinds import find_agent
from raycal.models.model import Model
from raycal.testbeds.plant import plant_stream

COPIES = [0, 1, 2, 3, 4] * 2
REPLAY = 10_000  # transitions, as in a short run; rejax takes time in proportion to this to draw a sample
REJAX_SEEDS = (1, 8, 64)


class Row(NamedTuple):
    name: str
    ours: float
    peer: float
    ratio: float


def row(name: str, ours: float, peer: float) -> Row:
    return Row(name, ours, peer, ours / peer)


def per_second(work: Callable[[], Any], count: float) -> float:
    times = []
    with threadpool_limits(1):
        torch.set_num_threads(1)
        for _ in range(2):
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
    return count / min(times)


@cache
def model(source: str) -> Model:
    if source == "plant":
        return raycal.fit(raycal.read_log(plant_stream(200_000), predict="PIT300"), "replay", copies=5)
    return raycal.fit(raycal.collect(source, 20_000), "knn", copies=5)


def batched(agent: str, source: str, steps: int, replay: int = 0, **params: Any) -> float:
    world = model(source)
    params |= {"buffer_size": replay, "warmup": replay} if replay else {}
    runs = find_agent(agent).start(world.task, params, range(len(COPIES)))
    batch = world.batch(COPIES, range(len(COPIES)))
    runs.advance(batch, replay + 64)  # past the warm-up, so that every timed step has an update
    rate = per_second(lambda: runs.advance(batch, steps), steps * len(COPIES))
    assert not runs.diverged.any()
    return rate


def rejax(agent: str, width: int, batch_size: int, replay: int, steps: int) -> dict[str, float]:
    """Its figures at its best batch of seeds."""
    python, script = os.environ.get("REJAX_PYTHON", sys.executable), Path(__file__).with_name("peer_rejax.py")
    command = [python, script, agent, *map(str, (width, batch_size, replay, steps, *REJAX_SEEDS))]
    results = json.loads(subprocess.check_output(command).splitlines()[-1])
    return max(results, key=lambda result: result["steps_per_s"])


@cache
def matmul_peak() -> float:
    """FLOP/s of the fastest float32 product here: torch's BLAS, oneDNN or raycal's kernel, at a few sizes."""
    rates = []
    for size in (128, 256, 1024):
        a, b, out = torch.randn(3, 1, size, size)
        routes = [partial(torch.bmm, a, b, out=out), Products([Product(a, b, out)])]
        if torch.backends.mkldnn.is_available():
            routes.append(partial(torch.nn.functional.linear, a[0].to_mkldnn(), b[0].to_mkldnn()))
        repeats = 2 * (1024 // size) ** 3
        rates += [
            per_second(partial(timeit, route, number=repeats), repeats * 2 * size**3) for route in routes
        ]
    return max(rates)


def flops(agent: str, columns: int, outputs: int, width: int, batch_size: int) -> int:
    """Of the matrix products in one update."""

    def passes(inputs: int, outputs: int, forward: int, to_weights: int, to_inputs: int = 0) -> int:
        first, *rest = (2 * batch_size * i * o for i, o in pairwise([inputs, width, width, outputs]))
        return (forward + to_weights) * (first + sum(rest)) + (to_weights + to_inputs) * sum(rest)

    if agent == "sac":
        return passes(columns, 2 * outputs, 2, 1) + 2 * passes(columns + outputs, 1, 3, 1, 1)
    return passes(columns, outputs, 2, 1)


def against_rejax(agent: str, width: int, batch_size: int, steps: int, replay: int = REPLAY) -> Row:
    source, columns, outputs = ("Acrobot-v1", 6, 3) if agent == "dqn" else ("Pendulum-v1", 3, 1)
    peer = rejax(agent, width, batch_size, replay, steps)
    ours = batched(agent, source, steps, replay, hidden=width, batch_size=batch_size)
    share = ours * flops(agent, columns, outputs, width, batch_size) / matmul_peak()
    name = f"{agent.upper()} 2x{width}, batch {batch_size}, replay {replay:,} ({share:.0%} of matmul peak)"
    return row(f"{name} / rejax, seeds: {peer['seeds']}", ours, peer["steps_per_s"])


def dqn_against_sb3() -> Row:
    world, steps = model("Acrobot-v1"), 2000
    params = {"train_freq": 1, "learning_starts": 32, "target_update_interval": 32, "learning_rate": 1e-3}
    peer = per_second(lambda: find_agent("sb3:DQN").run(world, world.task, params, [0], [0], steps), steps)
    return row(
        "DQN 2x64, batch 32 / Stable-Baselines3 in the same kNN model",
        batched("dqn", "Acrobot-v1", steps),
        peer,
    )


def td_against_torch() -> Row:
    """The plain loop samples the log itself, so it pays for no model."""
    world, steps, nn = model("plant"), 300, torch.nn
    states = torch.from_numpy(world.task.scaling.apply(world.log.states))
    net = nn.Sequential(
        nn.Linear(states.shape[1], 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1)
    )
    adam = torch.optim.Adam(net.parameters(), 1e-3)

    def plain() -> None:
        for t in range(steps):
            rows = torch.randint(REPLAY, (256,))
            with torch.no_grad():
                net(states[t]).item()
                following = states[rows + 1]
                targets = 0.1 * following[:, world.task.target] + 0.9 * net(following)[:, 0]
            adam.zero_grad()
            nn.functional.mse_loss(net(states[rows])[:, 0], targets).backward()
            adam.step()

    ours = batched("td", "plant", steps, REPLAY, hidden=256, batch_size=256)
    share = ours * flops("td", states.shape[1], 1, 256, 256) / matmul_peak()
    name = (
        f"TD(0), {states.shape[1]} inputs, 2x256, batch 256 ({share:.0%} of matmul peak) / a plain torch loop"
    )
    return row(name, ours, per_second(plain, steps))


def sarsa_against_target() -> Row:
    return row("Sarsa in a kNN model / its target", batched("sarsa", "Acrobot-v1", 15_000), 200_000)


ROWS: dict[str, Callable[[], Row]] = {
    "dqn-sb3": dqn_against_sb3,
    "dqn-small": partial(against_rejax, "dqn", 64, 32, 1000),
    "dqn-tiny-replay": partial(against_rejax, "dqn", 64, 32, 1000, replay=1000),
    "dqn-batch": partial(against_rejax, "dqn", 64, 256, 300),
    "dqn-wide": partial(against_rejax, "dqn", 256, 256, 60),
    "sac": partial(against_rejax, "sac", 64, 256, 150),
    "td": td_against_torch,
    "sarsa": sarsa_against_target,
}

if __name__ == "__main__":
    print(f"Matmul peak: {matmul_peak() / 1e9:.0f} GFLOP/s")
    for key in sys.argv[1:] or ROWS:
        name, ours, peer, ratio = ROWS[key]()
        print(f"{name:<90} {ours:>10,.0f} {peer:>8,.0f} {ratio:>6.1f}x", flush=True)
