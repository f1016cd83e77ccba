"""A simulation's error over unseen moves of a loop's valves, against the true mean response."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.accuracy.arx import Arx
from benchmarks.common import ROWS
from raycal.testbeds.loops.historian import ClosedLoop, as_table, historian_table
from raycal.testbeds.loops.plant import Plant
from raycal.testbeds.loops.response import mean_response

Simulate = Callable[..., pd.DataFrame]  # (table, warmup=rows), like `model.simulate`
WARMUP, HORIZON, CASES = 60, 45, 40
SETTLING = 400  # steps before a case's first row, so that it starts anywhere in the setpoints' range
HOLDS = (8, 20)  # the fewest and the most steps of a move


class Case(NamedTuple):
    table: pd.DataFrame  # WARMUP rows under the controller, then HORIZON rows whose readings are held
    truth: pd.DataFrame  # the true mean of the controlled readings in those last rows


def training_table(plant: Plant, seed: int = 0) -> pd.DataFrame:
    return historian_table(plant, "setpoints", ROWS, seed)


def make_cases(plant: Plant, training: pd.DataFrame, count: int = CASES, seed: int = 0) -> list[Case]:
    """Each case is a new run. The controller's last action in the warm-up is followed by open-loop moves."""
    rng = np.random.default_rng([seed, 1])
    loop = ClosedLoop(plant, rng.integers(2**32, 2**63, size=count).tolist())
    past = loop.run(SETTLING + WARMUP)[-WARMUP:]
    logged, cases = training[plant.action_columns].to_numpy(float), []
    for run in range(count):
        last = past[-1, run, len(plant.columns) :]
        moves = np.column_stack([_moves(*valve, rng) for valve in zip(last, logged.T, strict=True)])
        future = mean_response(loop, run, moves, seed=seed * count + run)
        table = as_table(plant, np.vstack([past[:, run], future]))
        truth = table.loc[WARMUP:, [own.sensor.name for own in plant.loops]].copy()
        sensors = [sensor.name for sensor in plant.sensors]
        table.loc[WARMUP:, sensors] = table.loc[WARMUP - 1, sensors].to_numpy(np.float32)
        cases.append(Case(table, truth))
    return cases


def _moves(start: float, logged: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Held levels about `start`, spread as widely as the logged ones, and within their usual range."""
    levels = rng.normal(start, logged.std(), HORIZON).clip(*np.percentile(logged, [1, 99]))
    return levels.repeat(rng.integers(*HOLDS, HORIZON, endpoint=True))[:HORIZON]


def relative_error(simulate: Simulate, cases: Sequence[Case]) -> float:
    """The RMSE over all cases, where holding the last reading has 1. Several loops count alike."""
    names, truth = cases[0].truth.columns, np.array([case.truth for case in cases])

    def rmse(tables: list[pd.DataFrame]) -> np.ndarray:
        errors = np.array([table[names].iloc[-HORIZON:] for table in tables], float) - truth
        return np.sqrt(np.square(errors).mean((0, 1)))

    simulated = [simulate(case.table.copy(), warmup=WARMUP) for case in cases]
    return float(np.mean(rmse(simulated) / rmse([case.table for case in cases])))


def fit_arx(plant: Plant, training: pd.DataFrame) -> Arx:
    inputs = [*plant.action_columns, *(disturbance.name for disturbance in plant.measured)]
    return Arx(training, [sensor.name for sensor in plant.sensors], inputs)
