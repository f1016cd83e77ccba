"""A simulated membrane water-treatment plant. Its figures are plausible, and fitted to no real plant.

River water is dosed with coagulant, settles, and is pressed through a membrane that fouls and is backwashed.
"""

from __future__ import annotations

from math import cos, exp, inf, pi, sqrt
from typing import TYPE_CHECKING

import numpy as np
from numpy import ndarray as Array

from raycal.kernels import kernel
from raycal.logs.log import Log
from raycal.streams import Streams, draw, draw_normal
from raycal.testbeds.compiled import EnvDynamics, clamp
from raycal.testbeds.sensors import DRIFT, GAIN, LAG_POLE, NOISE, OFFSET, RESOLUTION, SIGNAL, TAGS

if TYPE_CHECKING:
    import pandas as pd

MINUTE, HOUR, DAY, YEAR = 60.0, 3600.0, 86400.0, 365 * 86400.0
SENSOR_PERIOD, DOSING_PERIOD = 10.0, 600.0
MAX_DOSE, DOSE_COST = 40.0, 0.05  # mg/L, and its price in NTU of settled turbidity

# Indices into the hidden state. SILT, WARMTH and DEMAND are slow random deviations (Ornstein-Uhlenbeck) of
# turbidity, temperature and inflow. From ERRORS on come each sensor's lag, drift and noise.
TIME, SILT, STORM, WARMTH, DEMAND, COAGULANT, SETTLED, MODE, ELAPSED, CAKE, SCALE, TANK, ERRORS = range(13)
PRODUCTION, BACKWASH, DRAIN, CLEANING = range(4)
MODE_LENGTHS = (25 * MINUTE, 1.5 * MINUTE, 1 * MINUTE, 45 * MINUTE)
SENSORS = len(TAGS)


@kernel
def _river(x: Array) -> tuple[float, float, float]:
    """Turbidity in NTU, temperature in °C, and inflow in L/min."""
    season, hour = 2 * pi * x[TIME] / YEAR, 2 * pi * x[TIME] / DAY
    melt = exp(6 * (cos(season - 2.3) - 1))
    turbidity = (4 + 8 * melt) * exp(0.35 * x[SILT]) + x[STORM]
    temperature = 10 - 7.5 * cos(season - 0.4) - 0.7 * cos(hour - 1.0) + 0.6 * x[WARMTH]
    return turbidity, temperature, 50 - 6 * cos(hour - 0.8) + 3 * x[DEMAND]


@kernel
def _best_dose(turbidity: float, temperature: float) -> float:
    return (5 + 3.5 * sqrt(turbidity)) * (1.2 - 0.02 * temperature)


@kernel
def _settle(x: Array, dose: float, seconds: float, streams: Array, run: int) -> None:
    """Advance the weather and the settling tank."""
    x[TIME] += seconds
    for i, time_constant in ((SILT, 8 * HOUR), (WARMTH, 2 * DAY), (DEMAND, 2 * HOUR)):
        decay = exp(-seconds / time_constant)
        x[i] = decay * x[i] + sqrt(1 - decay * decay) * draw_normal(streams, run)
    x[STORM] *= exp(-seconds / (10 * HOUR))
    if draw(streams, run) < seconds / (6 * DAY):
        x[STORM] += 5 + 20 * draw(streams, run)

    turbidity, temperature, inflow = _river(x)
    x[COAGULANT] += (dose - x[COAGULANT]) * (1 - exp(-seconds * inflow / (50 * 15 * MINUTE)))
    share = x[COAGULANT] / _best_dose(turbidity, temperature)
    removed = 0.93 * share**2 * exp(1 - share**2)  # too much coagulant breaks the flocs up again
    x[SETTLED] += (turbidity * (1 - removed) - x[SETTLED]) * (1 - exp(-seconds * inflow / (50 * 30 * MINUTE)))


@kernel
def _filter(x: Array) -> None:
    """Advance the membrane. A backwash lifts the cake; only a chemical cleaning removes the scale."""
    mode = int(x[MODE])
    if mode == PRODUCTION:
        x[CAKE] += (0.2 + 0.15 * x[SETTLED]) * SENSOR_PERIOD / HOUR
        x[SCALE] += (0.2 + 0.05 * x[SETTLED]) * SENSOR_PERIOD / DAY
    x[CAKE] *= (1.0, 0.75, 0.95, 0.9)[mode]
    x[SCALE] *= 0.99 if mode == CLEANING else 1.0
    x[TANK] += (80.0 * (mode == PRODUCTION) - x[TANK]) * SENSOR_PERIOD / HOUR
    x[ELAPSED] += SENSOR_PERIOD
    if x[ELAPSED] >= MODE_LENGTHS[mode]:
        x[MODE] = (BACKWASH, DRAIN, CLEANING if x[SCALE] > 0.8 else PRODUCTION, PRODUCTION)[mode]
        x[ELAPSED] = 0.0


@kernel
def _signals(x: Array) -> tuple[float, ...]:
    """The true quantities, in the order of `SIGNALS`."""
    turbidity, temperature, inflow = _river(x)
    mode = int(x[MODE])
    producing, washing = 1.0 * (mode == PRODUCTION), 1.0 * (mode == BACKWASH)
    resistance = (1 + x[CAKE] + x[SCALE]) * exp(0.025 * (20 - temperature))
    pressure = resistance * (0.4 * inflow * producing - 30 * washing)
    acidity = 8.1 - 0.015 * temperature - 0.008 * turbidity
    return (
        temperature,
        turbidity,
        acidity,
        420 - 6 * temperature - 3 * x[STORM],
        inflow,
        x[COAGULANT],
        x[SETTLED],
        acidity - 0.03 * x[COAGULANT] - 3.0 * (mode == CLEANING),
        pressure,
        0.92 * inflow * producing,
        0.02 + 0.01 * x[SETTLED] * producing,
        x[TANK],
        90 * washing,
        producing * (20 + pressure) + 85 * washing,
        19 + 0.25 * temperature - 1.5 * cos(2 * pi * x[TIME] / DAY - 1.0),
        producing,
        washing,
        1.0 * (mode == DRAIN),
        1.0 * (mode == CLEANING),
        float(mode),
    )


@kernel
def _water_plant(
    hidden: Array, controls: Array, noise: Array, streams: Array, rewards: Array, terminated: Array
) -> None:
    """A step under the plant's own controller, which doses by turbidity and ignores the temperature."""
    for run in range(len(hidden)):
        x = hidden[run]
        before = _signals(x)
        _settle(x, _best_dose(before[1], 10.0), SENSOR_PERIOD, streams, run)
        _filter(x)
        after = _signals(x)
        for i in range(SENSORS):
            at = ERRORS + 3 * i
            x[at] = LAG_POLE[i] * (x[at] + before[SIGNAL[i]] - after[SIGNAL[i]])
            # A random walk of unit spread that forgets within a month.
            x[at + 1] = x[at + 1] * (1 - SENSOR_PERIOD / (30 * DAY)) + 0.0096 * (draw(streams, run) - 0.5)
            x[at + 2] = 2.45 * (draw(streams, run) - draw(streams, run))


@kernel
def _read_sensors(hidden: Array, observations: Array) -> None:
    for run in range(len(hidden)):
        x = hidden[run]
        signals = _signals(x)
        for i in range(SENSORS):
            at = ERRORS + 3 * i
            value = OFFSET[i] + GAIN[i] * (signals[SIGNAL[i]] + x[at])
            value += DRIFT[i] * x[at + 1] + NOISE[i] * x[at + 2]
            observations[run, i] = np.rint(value / RESOLUTION[i]) * RESOLUTION[i] + 0.0  # never -0


@kernel
def _record(hidden: Array, streams: Array, readings: Array) -> None:
    unused = np.empty(0)
    for row in range(len(readings)):
        _read_sensors(hidden, readings[row : row + 1])
        _water_plant(hidden, unused, unused, streams, unused, unused)


@kernel
def _water_dosing(
    hidden: Array, controls: Array, noise: Array, streams: Array, rewards: Array, terminated: Array
) -> None:
    for run in range(len(hidden)):
        dose = clamp(controls[run, 0], 0.0, MAX_DOSE)
        _settle(hidden[run], dose, DOSING_PERIOD, streams, run)
        rewards[run] = -hidden[run, SETTLED] - DOSE_COST * dose


@kernel
def _read_dosing(hidden: Array, observations: Array) -> None:
    for run in range(len(hidden)):
        x = hidden[run]
        for i, value in enumerate((*_river(x), x[COAGULANT], x[SETTLED])):
            observations[run, i] = np.rint(100 * value) / 100


_SETTLING_START = [(0, YEAR), (-1, 1), (0, 0), (-1, 1), (-1, 1), (10, 15), (0.5, 1.5)]
_MEMBRANE_START = [(PRODUCTION, PRODUCTION), (0, 0), (0, 0.05), (0.1, 0.7), (68, 72)]


def plant_stream(rows: int, seed: int = 0, start: str = "2023-01-01") -> pd.DataFrame:
    """A `time` column and 142 sensors, one row every 10 s from `start`. A year has 3,153,600 rows."""
    import pandas as pd

    times = pd.date_range(start, periods=rows, freq=pd.Timedelta(seconds=SENSOR_PERIOD))
    streams = Streams([seed], "plant")
    low, high = np.array(WATER_PLANT.start).T
    hidden = low + (high - low) * streams.uniform(len(low))
    first = pd.Timestamp(start)
    hidden[0, TIME] = (first.day_of_year - 1) * DAY + (first - first.normalize()).total_seconds()
    readings = np.empty((rows, SENSORS), np.float32)
    _record(hidden, streams.state, readings)
    frame = pd.DataFrame(readings, columns=list(TAGS), copy=False)
    frame.insert(0, "time", times)
    return frame


def _plant_log(steps: int, seed: int) -> Log:
    frame = plant_stream(steps + 1, seed)
    seconds = frame.pop("time").to_numpy("datetime64[s]").astype(float)
    states, never = np.ascontiguousarray(frame), np.zeros(1, bool)
    bounds = np.array([0, len(states)])
    return Log(states, TAGS, bounds, never, ~never, True, times=seconds, dated=True, period=SENSOR_PERIOD)


WATER_PLANT = EnvDynamics(
    _water_plant,
    _read_sensors,
    start=_SETTLING_START + _MEMBRANE_START + [(0, 0)] * 3 * SENSORS,
    columns=dict.fromkeys(TAGS, (-inf, inf)),
    choices=[[0]],
    make_log=_plant_log,
)
WATER_DOSING = EnvDynamics(
    _water_dosing,
    _read_dosing,
    start=_SETTLING_START,
    columns=dict.fromkeys(["turbidity", "temperature", "inflow", "coagulant", "settled"], (-inf, inf)),
    controls=[(0, MAX_DOSE)],
)
