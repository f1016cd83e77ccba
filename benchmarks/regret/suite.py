"""The benchmark's logs, candidates and methods. These were fixed before anything was measured."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import raycal
from raycal.logs.read import read_later

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"

# name: (its id, Sarsa's tiles, which are coarser for more columns)
ENVIRONMENTS = {
    "cartpole": ("raycal/NoisyCartPole-v0", 2),
    "mountain-car": ("raycal/NoisyMountainCar-v0", 2),
    "puddle": ("raycal/PuddleWorld-v0", 4),
    "dosing": ("raycal/WaterDosing-v0", 1),
    "acrobot": ("Acrobot-v1", 1),
    "pendulum": ("Pendulum-v1", 2),
}
SET_ASIDE = ("acrobot", "pendulum")  # no threshold or default may be chosen on these
POLICIES = ("learning", "trained", "random")
SIZES = (5_000, 15_000)
SEEDS = (0, 1, 2)

GRIDS: dict[str, dict[str, list[Any]]] = {
    "sarsa": {"lr": [0.1, 0.3, 0.9], "epsilon": [0.01, 0.1, 0.3], "initial_value": [-50.0, 0.0, 50.0]},
    "dqn": {"lr": [1e-5, 1e-4, 1e-3, 1e-2, 1e-1], "epsilon": [0.05, 0.3]},
    "sac": {"lr": [1e-5, 1e-4, 1e-3, 1e-2, 1e-1], "tau": [0.005, 0.05]},
    "td": {"lr": [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1]},
}
STEPS = {"sarsa": 8_000, "dqn": 5_000, "sac": 4_000, "td": 2_000}
RUNS = {"sarsa": 10, "dqn": 4, "sac": 4, "td": 4}  # the most per candidate and copy
TRUE_RUNS = {"sarsa": (20, 30), "dqn": (8, 12), "sac": (8, 12), "td": (5, 10)}  # to choose, and to score

DEEP = {
    "dqn": list(product(["cartpole", "acrobot"], ["learning", "trained"])),
    "sac": list(product(["dosing", "pendulum"], ["learning", "random"])),
}
# name: (its path in DATA, the sensor, the log's span, the end of its later part)
STREAMS = {
    "solar": ("solar_thermal/2017/07", "Temperatur Sensor 1 [ °C]", "2017-07-10", "2017-07-15"),
    "wastewater": ("wwtp_dommel/201301.txt", "Flow_total", "2013-01-20", None),
    "drinking-water": ("canary_water/Tutorial_Station_B.csv", "B_CL2_VAL", "2006-04-27", None),
}

METHODS: dict[str, dict[str, Any]] = {
    "default": {},
    "coblin": {"model": "knn", "reconcile": "worst-rank"},
    "coblin-laplacian": {"model": "laplacian-knn", "reconcile": "worst-rank"},
    "mlp": {"model": "mlp"},
}


@dataclass(frozen=True)
class Case:
    """One log, and the agent that is tuned on it."""

    agent: str
    source: str  # an environment or a stream
    policy: str = "real"
    size: int = 0
    seed: int = 0

    @property
    def name(self) -> str:
        return f"{self.agent}-{self.source}-{self.policy}-{self.size}-{self.seed}"

    @property
    def settings(self) -> dict[str, Any]:
        """What every method's study has in common."""
        fixed = {"tiles": [ENVIRONMENTS[self.source][1]]} if self.agent == "sarsa" else {}
        return {
            "agent": self.agent,
            "params": GRIDS[self.agent] | fixed,
            "steps": STEPS[self.agent],
            "runs": RUNS[self.agent],
            "seed": self.seed,
        }

    def load(self) -> tuple[raycal.Log, str | raycal.Log]:
        """The log, and its truth: an environment's id, or the later rows."""
        if self.source in STREAMS:
            path, sensor, end, later_end = STREAMS[self.source]
            log = raycal.read_log(DATA / path, predict=sensor, end=end)
            return log, read_later(DATA / path, log, end=later_end)
        env, tiles = ENVIRONMENTS[self.source]
        actor = {} if self.policy == "random" else {"agent": "sarsa", "params": {"tiles": tiles + 1}}
        return raycal.collect(env, self.size, self.policy, self.seed, **actor), env


def cases(daily: bool = False) -> list[Case]:
    """Ordered so that a run which is cut short has covered the environments and policies evenly."""
    sarsa = [
        Case("sarsa", source, policy, size, seed)
        for seed, size, policy, source in product(SEEDS, SIZES, POLICIES, ENVIRONMENTS)
    ]
    streams = [Case("td", source) for source in STREAMS if DATA.is_dir()]
    first = len(POLICIES) * len(ENVIRONMENTS)
    if daily:
        return [case for case in sarsa[:first] if case.source not in SET_ASIDE] + streams
    deep = [Case(agent, *log, SIZES[0]) for agent, logs in DEEP.items() for log in logs]
    return sarsa[:first] + streams + sarsa[first:] + deep
