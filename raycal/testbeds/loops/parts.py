"""What surrounds every process: valves, sensors, disturbances and setpoints. Times are in samples.

Each kernel advances one kind of part by a sample, in place, on arrays of [runs, parts].
"""

from math import expm1, sqrt
from typing import NamedTuple

from numpy import ndarray as Array

from raycal.kernels import kernel
from raycal.streams import draw, draw_normal
from raycal.testbeds.compiled import clamp

CLOSED, NOMINAL, OPEN = 0.0, 50.0, 100.0  # a valve's positions, in %


class Valve(NamedTuple):
    name: str
    curvature: float = 0.0  # its gain grows by this share for each % of travel; 0 is a linear valve
    stiction: float = 0.0  # it sticks until the command is this many % away
    slip: float = 0.0  # and then jumps this many % of that band


class Sensor(NamedTuple):
    name: str
    nominal: float  # the reading with every valve half open, and no disturbance
    noise: float  # a standard deviation
    colour: float = 0.0  # the noise's correlation from one sample to the next


class Disturbance(NamedTuple):
    """A random drift about a mean (Ornstein-Uhlenbeck)."""

    name: str
    mean: float
    spread: float  # a standard deviation
    time_constant: float


@kernel
def move_valves(positions: Array, commands: Array, valves: Array, flows: Array) -> None:
    """`flows` are deviations from the half-open flow, in % of travel at the half-open gain."""
    for run in range(len(positions)):
        for i in range(len(valves)):
            curvature, stiction, slip = valves[i]
            command = clamp(commands[run, i], CLOSED, OPEN)
            if abs(command - positions[run, i]) > stiction:
                positions[run, i] = clamp(
                    positions[run, i], command - stiction + slip, command + stiction - slip
                )
            travel = positions[run, i] - NOMINAL
            flows[run, i] = expm1(curvature * travel) / curvature if curvature else travel


@kernel
def drift(values: Array, signals: Array, streams: Array) -> None:
    """Advance first-order autoregressions. A row of `signals` is a mean, a standard deviation and a pole."""
    for run in range(len(values)):
        for i in range(len(signals)):
            mean, spread, pole = signals[i]
            innovation = spread * sqrt(1 - pole * pole) * draw_normal(streams, run)
            values[run, i] = mean + pole * (values[run, i] - mean) + innovation


@kernel
def move_setpoints(setpoints: Array, schedules: Array, streams: Array) -> None:
    """A row of `schedules` is a range, and the chance of a step to anywhere in it."""
    for run in range(len(setpoints)):
        for i in range(len(schedules)):
            low, high, chance = schedules[i]
            if draw(streams, run) < chance:
                setpoints[run, i] = low + (high - low) * draw(streams, run)


@kernel
def read_sensors(readings: Array, outputs: Array, noise: Array, setpoints: Array, rewards: Array) -> None:
    """The first sensors are those of the loops, in the order of their setpoints."""
    for run in range(len(readings)):
        for i in range(readings.shape[1]):
            readings[run, i] = outputs[run, i] + noise[run, i]
        rewards[run] = 0.0
        for i in range(setpoints.shape[1]):
            rewards[run] -= abs(readings[run, i] - setpoints[run, i])
