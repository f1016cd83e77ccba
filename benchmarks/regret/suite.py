"""The benchmark's tasks, candidates and methods. These were fixed before anything was measured."""

from dataclasses import dataclass
from typing import Any

from benchmarks.common import SET_ASIDE
from benchmarks.regret.sources import Collected, Historian, LunarLander, NeoRl, Source, Stream
from raycal.testbeds.loops.catalogue import PLANTS
from raycal.testbeds.loops.historian import REGIMES, Regime

CLOSE = {"lr": [3e-4, 1e-3, 3e-3], "gamma": [0.9, 0.99]}
GRIDS: dict[str, dict[str, list[Any]]] = {
    "sac": CLOSE,
    "dqn": CLOSE,
    "sarsa": {"lr": [0.1, 0.3, 0.9], "epsilon": [0.01, 0.1, 0.3], "initial_value": [-50.0, 0.0, 50.0]},
    "td": {"lr": [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1]},
}
UNTUNED = {"lr": 1e-3, "gamma": 0.99}  # the defaults of DQN and SAC
RUNS = {"sac": 4, "dqn": 4, "sarsa": 10, "td": 4}  # the most per candidate and copy
TRUE_RUNS = {"sac": (8, 12), "dqn": (8, 12), "sarsa": (20, 30), "td": (5, 10)}  # to choose, and to score

DEFAULT, RELEASE = "default", "0.1"
METHODS: dict[str, dict[str, Any]] = {
    DEFAULT: {},
    "coblin": {"model": "knn", "reconcile": "worst-rank"},
    RELEASE: {},  # that release's defaults
}

LOOPS, OTHERS, CLASSIC = "loops", "others", "classic"
BINNED, BINS = ("Heater", "SteamExchanger", "PaperDryer", "Chlorinator"), 9  # the loops that DQN also runs
ROBOTS = ("Hopper", "Reacher", "HalfCheetah", "Swimmer")
ROBOT_ROWS, CLASSIC_ROWS = 20_000, 5_000

# name: (its id, Sarsa's tiles, which are coarser for more columns, the policies that are logged)
CLASSIC_ENVIRONMENTS = {
    "CartPole": ("raycal/NoisyCartPole-v0", 2, ("learning", "random")),
    "MountainCar": ("raycal/NoisyMountainCar-v0", 2, ("learning",)),
    "PuddleWorld": ("raycal/PuddleWorld-v0", 4, ("learning", "trained")),
    "WaterDosing": ("raycal/WaterDosing-v0", 1, ("random",)),
    "Acrobot": ("Acrobot-v1", 1, ("trained",)),
    "Pendulum": ("Pendulum-v1", 2, ("learning",)),
}
STREAMS = {
    "Solar": Stream("solar_thermal/2017/07", "Temperatur Sensor 1 [ °C]", "2017-07-10", "2017-07-15"),
    "Wastewater": Stream("wwtp_dommel/201301.txt", "Flow_total", "2013-01-20"),
    "DrinkingWater": Stream("canary_water/Tutorial_Station_B.csv", "B_CL2_VAL", "2006-04-27"),
}


@dataclass(frozen=True)
class Case:
    """One log, and the agent that is tuned on it."""

    group: str
    task: str
    regime: str  # how it was logged
    agent: str
    steps: int
    source: Source
    tiles: int | None = None

    @property
    def name(self) -> str:
        return f"{self.group}-{self.task}-{self.regime}-{self.agent}"

    @property
    def set_aside(self) -> bool:
        return self.task in SET_ASIDE

    @property
    def settings(self) -> dict[str, Any]:
        """What every method's study has in common."""
        params = GRIDS[self.agent] | ({"tiles": [self.tiles]} if self.tiles else {})
        return {"agent": self.agent, "params": params, "steps": self.steps, "runs": RUNS[self.agent]}


def _loops(regime: Regime) -> list[Case]:
    return [Case(LOOPS, name, regime, "sac", 4_000, Historian(PLANTS[name], regime)) for name in PLANTS]


def _binned_loops() -> list[Case]:
    return [
        Case(LOOPS, name, "setpoints", "dqn", 8_000, Historian(PLANTS[name], "setpoints", BINS))
        for name in BINNED
    ]


def _others() -> list[Case]:
    robots = {
        name: Collected(f"{name}-v5", ROBOT_ROWS, "learning", {"agent": "sac"}, "mujoco") for name in ROBOTS
    }
    return [
        Case(OTHERS, "LunarLander", "heuristic", "dqn", 12_000, LunarLander(ROBOT_ROWS, random_share=0.3)),
        *(Case(OTHERS, name, "learning", "sac", 5_000, source) for name, source in robots.items()),
        *(Case(OTHERS, name, "published", "sac", 5_000, NeoRl(name)) for name in ("DMSD", "Pipeline")),
    ]


def _classic() -> list[Case]:
    found = []
    for name, (env, tiles, policies) in CLASSIC_ENVIRONMENTS.items():
        for policy in policies:
            actor = {} if policy == "random" else {"agent": "sarsa", "params": {"tiles": tiles + 1}}
            source = Collected(env, CLASSIC_ROWS, policy, actor)
            found.append(Case(CLASSIC, name, policy, "sarsa", 8_000, source, tiles))
    return found + [Case(CLASSIC, name, "real", "td", 2_000, stream) for name, stream in STREAMS.items()]


def cases() -> list[Case]:
    """Ordered so that a run which is cut short has met every task."""
    first, *later = map(_loops, REGIMES)
    return [*first, *_others(), *_classic(), *_binned_loops(), *(case for own in later for case in own)]
