"""A plant under its own controller, and the table that its historian would export."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import pandas as pd

from raycal.errors import unknown
from raycal.testbeds.compiled import CompiledBatch
from raycal.testbeds.loops.control import PiController
from raycal.testbeds.loops.parts import CLOSED, OPEN
from raycal.testbeds.loops.plant import Plant

# What excites the loop. In the last two, the setpoints are fixed.
Regime = Literal["setpoints", "plant-test", "unexcited"]
REGIMES: tuple[Regime, ...] = get_args(Regime)
TEST_SIZE, TEST_HOLD = 5.0, 12  # a plant test's amplitude in %, and the samples between its draws
START = "2024-03-04"


class ClosedLoop:
    """Runs of a plant under its controller, one for each seed."""

    def __init__(self, plant: Plant, seeds: Sequence[int], fixed_setpoint: bool = False) -> None:
        self.plant = plant
        self.batch = CompiledBatch(plant.regulator if fixed_setpoint else plant.servo, seeds, None)
        self._controller = PiController([loop.tuning for loop in plant.loops], len(seeds))

    def run(self, steps: int, offsets: np.ndarray | None = None) -> np.ndarray:
        """[steps, runs, columns]: the observations, and then the actions that were taken on them.

        `offsets` [steps, valves] are added to the controller's output.
        """
        loops, sensors, states = len(self.plant.loops), len(self.plant.sensors), self.batch.states
        rows = np.empty((steps, len(states), states.shape[1] + loops), np.float32)
        for row, offset in zip(rows, np.zeros(steps) if offsets is None else offsets, strict=True):
            commands = self._controller(states[:, :loops], states[:, sensors : sensors + loops])
            row[:, :-loops], row[:, -loops:] = states, (commands + offset).clip(CLOSED, OPEN)
            self.batch.step(row[:, -loops:])
        return rows


def plant_test(rows: int, valves: int, seed: int) -> np.ndarray:
    """[rows, valves]: a random binary signal for each valve, during the middle half of the rows."""
    levels = np.random.default_rng(seed).choice([-TEST_SIZE, TEST_SIZE], (rows // TEST_HOLD + 1, valves))
    offsets = levels.repeat(TEST_HOLD, axis=0)[:rows]
    offsets[: rows // 4] = offsets[rows - rows // 4 :] = 0
    return offsets


def as_table(plant: Plant, rows: np.ndarray) -> pd.DataFrame:
    """One run's rows [steps, columns], with their names and a `time` column."""
    table = pd.DataFrame(rows, columns=plant.columns + plant.action_columns)
    table.insert(0, "time", pd.date_range(START, periods=len(rows), freq=pd.Timedelta(seconds=plant.period)))
    return table


def historian_table(plant: Plant, regime: Regime, rows: int = 10_000, seed: int = 0) -> pd.DataFrame:
    """Read it with `plant.log_options`. Its true environment is `true_env(plant, regime)`."""
    if regime not in REGIMES:
        raise unknown("regime", regime, REGIMES)
    offsets = plant_test(rows, len(plant.loops), seed) if regime == "plant-test" else None
    return as_table(plant, ClosedLoop(plant, [seed], regime != "setpoints").run(rows, offsets)[:, 0])


def true_env(plant: Plant, regime: Regime) -> str:
    """The id of the environment whose setpoints behave as in this regime's log."""
    return plant.env_id(fixed_setpoint=regime != "setpoints")
