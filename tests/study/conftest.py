import numpy as np
import pandas as pd
import pytest

import raycal
from raycal.logs.write import write_log


@pytest.fixture(scope="session")
def cartpole(tmp_path_factory):
    """A simulated CartPole log of a learning agent, as a file."""
    path = tmp_path_factory.mktemp("logs") / "cartpole.csv"
    write_log(raycal.collect("CartPole-v1", 2000), path)
    return path


@pytest.fixture(scope="session")
def tank(tmp_path_factory):
    """A simulated tank from 25 to 28 February and on into March: a valve lifts its level, and rain too."""
    rng, rows = np.random.default_rng(0), 2400
    valve, rain = rng.integers(2, size=rows), np.sin(np.arange(rows) / 40) ** 2
    level = np.zeros(rows)
    for t in range(rows - 1):
        level[t + 1] = 0.8 * level[t] + valve[t] + 0.2 * rain[t]
    times = pd.date_range("2023-02-25", periods=rows, freq="5min")
    path = tmp_path_factory.mktemp("logs") / "tank.csv"
    pd.DataFrame({"time": times, "level": level, "rain": rain, "valve": valve}).to_csv(path, index=False)
    return path
