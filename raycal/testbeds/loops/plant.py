"""A plant: a process with its instruments and loops, assembled into an `EnvDynamics`."""

from dataclasses import dataclass
from functools import cached_property
from math import exp, inf
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from raycal.testbeds import FIXED_SETPOINT
from raycal.testbeds.compiled import EnvDynamics
from raycal.testbeds.loops import parts
from raycal.testbeds.loops.control import Tuning
from raycal.testbeds.loops.parts import CLOSED, NOMINAL, OPEN, Disturbance, Sensor, Valve
from raycal.testbeds.loops.processes import Process

Range = tuple[float, float]


class Loop(NamedTuple):
    sensor: Sensor
    valve: Valve
    setpoints: Range  # where the setpoint moves; a fixed one is the sensor's nominal reading
    tuning: Tuning

    @property
    def setpoint_name(self) -> str:
        return self.sensor.name.replace(" [", "SP [")


@dataclass(frozen=True, eq=False)
class Plant:
    """Its observations are the sensors, the setpoints, and the measured disturbances, in that order."""

    name: str
    period: float  # seconds per sample; all other times are in samples
    loops: tuple[Loop, ...]
    process: Process
    measured: tuple[Disturbance, ...] = ()
    unmeasured: tuple[Disturbance, ...] = ()
    indicators: tuple[Sensor, ...] = ()  # sensors that belong to no loop
    nonlinear: bool = False  # within the range of its setpoints
    setpoint_hold: float = 150.0  # the mean time between a setpoint's changes

    @property
    def sensors(self) -> list[Sensor]:
        return [*(loop.sensor for loop in self.loops), *self.indicators]

    @property
    def columns(self) -> list[str]:
        setpoints = [loop.setpoint_name for loop in self.loops]
        return [*(s.name for s in self.sensors), *setpoints, *(d.name for d in self.measured)]

    @property
    def action_columns(self) -> list[str]:
        return [loop.valve.name for loop in self.loops]

    @property
    def log_options(self) -> dict[str, Any]:
        """How `read_log` reads this plant's historian table."""
        return {
            "action": self.action_columns,
            "setpoint": {loop.sensor.name: loop.setpoint_name for loop in self.loops},
            "range": {name: [CLOSED, OPEN] for name in self.action_columns},
            "disturbance": [disturbance.name for disturbance in self.measured],
        }

    def env_id(self, fixed_setpoint: bool = False) -> str:
        return f"raycal/{self.name}{FIXED_SETPOINT if fixed_setpoint else ''}-v0"

    @cached_property
    def servo(self) -> EnvDynamics:
        """The environment whose setpoints move at random."""
        return _Simulation(self, [loop.setpoints for loop in self.loops]).dynamics

    @cached_property
    def regulator(self) -> EnvDynamics:
        """The environment whose setpoints are fixed."""
        return _Simulation(self, [(loop.sensor.nominal,) * 2 for loop in self.loops]).dynamics


class _Simulation:
    """Steps a plant's parts in turn. Each has a slice of the hidden state; the observations come first."""

    def __init__(self, plant: Plant, setpoints: list[Range]) -> None:
        disturbances, sensors = plant.measured + plant.unmeasured, plant.sensors
        starts = [
            [(s.nominal - s.noise, s.nominal + s.noise) for s in sensors],
            setpoints,
            [(d.mean - d.spread, d.mean + d.spread) for d in disturbances],
            [(NOMINAL, NOMINAL) for _ in plant.loops],
            [(state, state) for state in plant.process.start],
            [(s.nominal, s.nominal) for s in sensors],
            [(0.0, 0.0) for _ in sensors],
        ]
        ends = np.cumsum([len(part) for part in starts]).tolist()
        self._slices = [slice(first, end) for first, end in zip([0, *ends], ends, strict=False)]
        self._process = plant.process
        self._valves = np.array([loop.valve[1:] for loop in plant.loops], float)
        self._schedules = np.array([(*span, 1 / plant.setpoint_hold) for span in setpoints], float)
        self._drifts = np.array([(d.mean, d.spread, exp(-1 / d.time_constant)) for d in disturbances])
        self._noises = np.array([(0.0, s.noise, s.colour) for s in sensors])
        self.dynamics = EnvDynamics(
            self._advance,
            self._observe,
            start=[span for part in starts for span in part],
            columns=dict.fromkeys(plant.columns, (-inf, inf)),
            controls=[(CLOSED, OPEN)] * len(plant.loops),
        )

    def _advance(
        self, hidden: Array, controls: Array, _: Array, streams: Array, rewards: Array, terminated: Array
    ) -> None:
        readings, setpoints, disturbances, positions, states, outputs, noise = (
            hidden[:, part] for part in self._slices
        )
        valves = len(self._valves)
        inputs = np.empty((len(hidden), valves + len(self._drifts)))
        np.subtract(disturbances, self._drifts[:, 0], out=inputs[:, valves:])
        parts.move_valves(positions, controls, self._valves, inputs)
        self._process.advance(states, inputs, outputs)
        parts.drift(disturbances, self._drifts, streams)
        parts.drift(noise, self._noises, streams)
        parts.move_setpoints(setpoints, self._schedules, streams)
        parts.read_sensors(readings, outputs, noise, setpoints, rewards)

    @staticmethod
    def _observe(hidden: Array, observations: Array) -> None:
        observations[:] = hidden[:, : observations.shape[1]]
