"""The real Cascaded Tanks record (Schoukens, Mattsson, Wigren and Noël): a pump's voltage and a level's."""

import numpy as np
import pandas as pd

from benchmarks.accuracy.arx import Arx
from benchmarks.accuracy.loops import Simulate
from benchmarks.common import DATA

PATH = DATA / "cascaded_tanks" / "dataBenchmark.csv"
WARMUP = 50
LOG_OPTIONS = {"action": "Pump", "reward": "-abs(Level - 5)"}  # a log for control needs some reward


def tables() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The estimation and the validation record."""
    record = pd.read_csv(PATH)
    time = pd.date_range("2016-01-01", periods=len(record), freq="4s")
    estimation, validation = (
        pd.DataFrame({"time": time, "Level": record[f"y{part}"], "Pump": record[f"u{part}"]})
        for part in ("Est", "Val")
    )
    return estimation, validation


def rmse(simulate: Simulate, validation: pd.DataFrame) -> float:
    """In volts, after the warm-up. The simulation is not shown the later levels."""
    shown = validation.assign(Level=validation["Level"].where(validation.index < WARMUP).ffill())
    errors = simulate(shown, warmup=WARMUP)["Level"].to_numpy() - validation["Level"].to_numpy()
    return float(np.sqrt(np.mean(errors[WARMUP:] ** 2)))


def fit_arx(estimation: pd.DataFrame) -> Arx:
    return Arx(estimation, ["Level"], ["Pump"])
