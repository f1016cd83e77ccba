"""Where the benchmark's logs come from, and what their truth is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import raycal
from benchmarks.common import DATA, ROWS
from raycal.files import replacing
from raycal.logs.build import from_transitions
from raycal.logs.write import write_log
from raycal.testbeds.loops.historian import Regime, historian_table, true_env
from raycal.testbeds.loops.plant import Plant
from raycal.testbeds.recording import Recorder
from raycal.testbeds.world import GymWorld

Settings = dict[str, Any]


class Source(ABC):
    """Every method reads the same file, so that another release can take part."""

    def missing(self) -> str | None:
        """What this machine lacks for it."""
        return None

    @abstractmethod
    def file(self, path: Path) -> Path:
        """The log. One that has to be made is kept at `path`."""

    @abstractmethod
    def truth(self) -> Settings:
        """A study's settings for validating online."""

    def options(self) -> Settings:
        """How to read the log."""
        return {}

    def release_options(self) -> Settings:
        """The nearest that release 0.1 has."""
        return self.options()


class _Made(Source):
    def file(self, path: Path) -> Path:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            self.write(path)
        return path

    @abstractmethod
    def write(self, path: Path) -> None: ...


def _lacks(*needs: str | Path | None) -> str | None:
    """The first of these modules and files that is absent."""
    absent = (n for n in needs if n and not (n.exists() if isinstance(n, Path) else find_spec(n)))
    return next(map(str, absent), None)


@dataclass(frozen=True)
class Historian(_Made):
    """A simulated loop under its controller. Any `bins` span the valve's logged range."""

    plant: Plant
    regime: Regime
    bins: int | None = None

    def write(self, path: Path) -> None:
        with replacing(path) as file:
            historian_table(self.plant, self.regime, ROWS).to_parquet(file)

    def truth(self) -> Settings:
        return {"online": true_env(self.plant, self.regime)}

    def options(self) -> Settings:
        return self.plant.log_options | ({"bins": self.bins, "range": {}} if self.bins else {})

    def release_options(self) -> Settings:
        options = self.options()
        setpoints = options.pop("setpoint")
        del options["range"]
        return options | {
            "reward": " ".join(f"-abs(`{reading}` - `{target}`)" for reading, target in setpoints.items()),
            "disturbance": [*setpoints.values(), *options["disturbance"]],
        }


@dataclass(frozen=True)
class Collected(_Made):
    """What `raycal.collect` logs."""

    env: str
    steps: int
    policy: str
    actor: Settings
    module: str | None = None

    def missing(self) -> str | None:
        return _lacks(self.module)

    def write(self, path: Path) -> None:
        write_log(raycal.collect(self.env, self.steps, self.policy, **self.actor), path)

    def truth(self) -> Settings:
        return {"online": self.env}


@dataclass(frozen=True)
class LunarLander(_Made):
    """Gymnasium's own heuristic, with a share of random actions."""

    steps: int
    random_share: float
    env = "LunarLander-v3"

    def missing(self) -> str | None:
        return _lacks("Box2D")

    def write(self, path: Path) -> None:
        from gymnasium.envs.box2d.lunar_lander import heuristic

        world, lander, rng = GymWorld(self.env), gymnasium.make(self.env), np.random.default_rng(0)
        recorder = Recorder(world.batch([0], [0]), self.steps)
        for explore in rng.random(self.steps) < self.random_share:
            recorder.step(np.array([rng.integers(4) if explore else heuristic(lander, recorder.states[0])]))
        run = recorder.transitions.where(np.s_[:, 0])
        ordered = run.states, run.actions, run.rewards, run.next_states, run.terminated, run.truncated
        write_log(from_transitions(*ordered, time_limit=world.time_limit), path)

    def truth(self) -> Settings:
        return {"online": self.env}


@dataclass(frozen=True)
class NeoRl(Source):
    """The published training set of a task of NeoRL-2 (Polixir Technologies)."""

    task: str

    def missing(self) -> str | None:
        return _lacks("neorl2", self.file(DATA))

    def file(self, path: Path) -> Path:
        return DATA / "neorl2" / f"{self.task}.npz"

    def truth(self) -> Settings:
        return {"online": f"{Path(__file__).with_name('neorl_envs.py')}:{self.task.lower()}"}


@dataclass(frozen=True)
class Stream(Source):
    """A real sensor log up to `end`. Its truth is the rows that follow."""

    path: str
    sensor: str
    end: str
    later_end: str | None = None

    def missing(self) -> str | None:
        return _lacks(DATA / self.path)

    def file(self, path: Path) -> Path:
        return DATA / self.path

    def truth(self) -> Settings:
        return {"online": str(DATA / self.path), "online_end": self.later_end}

    def options(self) -> Settings:
        return {"predict": self.sensor, "end": self.end}
