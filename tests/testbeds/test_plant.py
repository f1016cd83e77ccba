import numpy as np
import pandas as pd
import pytest

from raycal.testbeds.plant import plant_stream
from raycal.testbeds.world import GymWorld


@pytest.fixture(scope="module")
def week():
    return plant_stream(60_480, seed=1)


def test_the_stream_is_dated_and_has_142_live_quantised_sensors(week):
    assert week.shape == (60_480, 143)
    assert week["time"].iloc[-1] == pd.Timestamp("2023-01-07 23:59:50")
    assert (week.nunique() > 1).all()
    assert np.allclose(week["PIT300"] * 10, (week["PIT300"] * 10).round(), atol=1e-3)
    assert week.head(100).equals(plant_stream(100, seed=1))
    assert not week.head(100).equals(plant_stream(100, seed=2))


def test_the_membrane_fouls_between_backwashes(week):
    assert set(week["MODE1"]) == {0, 1, 2, 3}
    producing = week[week["MODE1"] == 0]
    cycles = (producing["PIT300"] / producing["FIT101"]).groupby((week["MODE1"].diff() < 0).cumsum())
    assert (cycles.last() > cycles.first()).mean() > 0.95
    assert (week.loc[week["MODE1"] == 1, "PIT300"] < 0).all()


def test_summer_is_warmer_and_sensors_drift_apart(week):
    assert plant_stream(8640, start="2023-07-20")["TIT101"].mean() > week["TIT101"].mean() + 10
    gap = week["FIT101"] - week["FIT102"]
    assert np.ptp(gap.groupby(week.index // 8640).mean()) > 0.05


def test_dosing_has_a_best_dose_that_rises_with_turbidity():
    doses = np.float32([[0], [8], [14], [20], [40]])
    batch = GymWorld("raycal/WaterDosing-v0").batch([0] * 5, [3] * 5)
    steps = [(batch.step(doses).rewards.copy(), batch.states[0, 0]) for _ in range(10_000)]
    rewards, turbidity = map(np.array, zip(*steps, strict=True))
    clear, muddy = turbidity < np.quantile(turbidity, 0.2), turbidity > np.quantile(turbidity, 0.9)
    assert 0 < rewards[clear].mean(0).argmax() < rewards[muddy].mean(0).argmax() < 4
