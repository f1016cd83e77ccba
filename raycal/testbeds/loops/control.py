"""PI control, and its textbook tuning. Times are in samples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raycal.testbeds.loops.parts import CLOSED, NOMINAL, OPEN


class Tuning(NamedTuple):
    gain: float  # % of the valve for each unit of error
    integral_time: float


def simc(gain: float, lag: float, dead_time: float, response_time: float | None = None) -> Tuning:
    """Skogestad's SIMC rule, for a process reduced to one lag and dead time by his half rule.

    The closed loop's `response_time` is by default the dead time, as he recommends for tight control.
    """
    horizon = dead_time + (response_time or dead_time)
    return Tuning(lag / (gain * horizon), min(lag, 4 * horizon))


def simc_integrator(slope: float, dead_time: float) -> Tuning:
    """The same rule for a process that ramps by `slope` in each sample."""
    return Tuning(1 / (2 * slope * dead_time), 8 * dead_time)


class PiController:
    """A PI controller for each loop and run. The integral stops while it would wind up a saturated valve."""

    def __init__(self, tunings: Sequence[Tuning], runs: int) -> None:
        self._gain, self._integral_time = np.array(tunings).T
        self._integral = np.full((runs, len(tunings)), NOMINAL)

    def __call__(self, readings: np.ndarray, setpoints: np.ndarray) -> np.ndarray:
        """The valves' commands. Each array is [runs, loops]."""
        proportional = self._gain * (setpoints - readings)
        wanted = self._integral + proportional
        commands = wanted.clip(CLOSED, OPEN)
        self._integral += np.where(
            (wanted - commands) * proportional > 0, 0, proportional / self._integral_time
        )
        return commands
