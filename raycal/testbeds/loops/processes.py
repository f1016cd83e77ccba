"""What lies between the valves and the sensors. Times are in samples, and inputs hold for a sample."""

from collections.abc import Sequence
from math import exp, sqrt
from typing import NamedTuple, Protocol

import numpy as np
from numpy import ndarray as Array
from scipy.linalg import block_diag, expm

from raycal.kernels import kernel
from raycal.testbeds.compiled import clamp
from raycal.testbeds.loops.parts import NOMINAL

FULL = 100.0  # a vessel overflows at this level
SUBSTEPS = 10  # of Euler's method, in a sample


class Process(Protocol):
    start: Sequence[float]  # the hidden states at the nominal steady state

    def advance(self, states: Array, inputs: Array, outputs: Array) -> None:
        """One sample, in place. `inputs` deviate from nominal: the valves' flows, then the disturbances."""


class Path(NamedTuple):
    """The transfer function gain (lead s + 1) exp(-dead_time s) / prod(lag s + 1), with a lag or more.

    A lead needs two lags, and a negative one gives an inverse response.
    """

    gain: float
    lags: tuple[float, ...]
    dead_time: int = 0
    lead: float = 0.0

    def state_space(self) -> tuple[Array, Array, Array]:
        """The exact sampled form (A, B, C). The states are the lags, and then the delay line."""
        order, rates = len(self.lags), 1 / np.array(self.lags)
        chain = np.diag(rates, -1) - np.diag(np.append(0, rates))  # its first state is the held input
        sampled = expm(chain)[1:]
        size = order + self.dead_time
        step = np.eye(size, size + 1, 1)  # the last column is the input, which enters the delay line
        step[:order, : order + 1] = np.roll(sampled, -1, axis=1)
        output = np.zeros(size)
        output[:order] = self.gain * (np.eye(order)[-1] + self.lead * chain[-1, 1:])
        return step[:, :-1], step[:, -1], output


class Linear:
    """A matrix of transfer functions, as a row of paths for each sensor, with None where there is none.

    If it is `integrating`, the paths give the change per sample of a level in %.
    """

    def __init__(self, *rows: Sequence[Path | None], integrating: bool = False) -> None:
        paths = [
            (i, j, *path.state_space()) for i, row in enumerate(rows) for j, path in enumerate(row) if path
        ]
        self._a = block_diag(*(a for _, _, a, _, _ in paths))
        self._b = np.vstack([np.outer(b, np.eye(len(rows[0]))[j]) for _, j, _, b, _ in paths])
        self._c = np.hstack([np.outer(np.eye(len(rows))[i], c) for i, _, _, _, c in paths])
        self._integrating = integrating
        self.start: Sequence[float] = [0.0] * len(self._a)

    def advance(self, states: Array, inputs: Array, outputs: Array) -> None:
        _linear(states, inputs, outputs, self._a, self._b, self._c, self._integrating)


@kernel
def _linear(
    states: Array, inputs: Array, outputs: Array, a: Array, b: Array, c: Array, integrating: bool
) -> None:
    after = np.empty(len(a))
    for run in range(len(states)):
        for i in range(len(a)):
            total = 0.0
            for j in range(len(a)):
                total += a[i, j] * states[run, j]
            for j in range(b.shape[1]):
                total += b[i, j] * inputs[run, j]
            after[i] = total
        for i in range(len(c)):
            for j in range(len(a)):
                outputs[run, i] += c[i, j] * (after[j] if integrating else after[j] - states[run, j])
            if integrating:
                outputs[run, i] = clamp(outputs[run, i], 0.0, FULL)
        for i in range(len(a)):
            states[run, i] = after[i]


class GravityTanks:
    """A pump fills a hidden tank, which drains into the measured one. Outflows follow Torricelli's law.

    The disturbance is a side stream into the lower tank, in % of the pump's range.
    """

    start: Sequence[float] = (40.0,)

    def advance(self, states: Array, inputs: Array, outputs: Array) -> None:
        _gravity_tanks(states, inputs, outputs)


@kernel
def _gravity_tanks(states: Array, inputs: Array, outputs: Array) -> None:
    for run in range(len(states)):
        upper, lower = states[run, 0], outputs[run, 0]
        pumped, side = 1 + inputs[run, 0] / NOMINAL, inputs[run, 1] / NOMINAL
        for _ in range(SUBSTEPS):
            # Flows are shares of the nominal one. At 40 cm, the time constants are 8 and 16 samples.
            between, out = sqrt(upper / 40), sqrt(lower / 40)
            upper = clamp(upper + 10 * (pumped - between) / SUBSTEPS, 0.0, FULL)
            lower = clamp(lower + 5 * (between + side - out) / SUBSTEPS, 0.0, FULL)
        states[run, 0], outputs[run, 0] = upper, lower


class StirredReactor:
    """An exothermic first-order reaction with Arrhenius' law, in a vessel with a cooling jacket.

    The outputs are the vessel's and the jacket's temperature, and the hidden state is the unconverted share
    of the feed. The disturbances are the feed's temperature, and its relative concentration.
    """

    start: Sequence[float] = (0.5,)

    def advance(self, states: Array, inputs: Array, outputs: Array) -> None:
        _stirred_reactor(states, inputs, outputs)


@kernel
def _stirred_reactor(states: Array, inputs: Array, outputs: Array) -> None:
    residence, adiabatic_rise, coolant = 20.0, 60.0, 20.0
    for run in range(len(states)):
        reactant, vessel, jacket = states[run, 0], outputs[run, 0], outputs[run, 1]
        cooling, feed, strength = 1 + inputs[run, 0] / NOMINAL, 70 + inputs[run, 1], 1 + inputs[run, 2]
        for _ in range(SUBSTEPS):
            reacted = reactant / residence * exp(6000 * (1 / 353.15 - 1 / (273.15 + vessel)))
            exchanged = 0.1 * (vessel - jacket)
            reactant += ((strength - reactant) / residence - reacted) / SUBSTEPS
            vessel += ((feed - vessel) / residence + adiabatic_rise * reacted - exchanged) / SUBSTEPS
            jacket += (1.5 * exchanged + 0.03 * cooling * (coolant - jacket)) / SUBSTEPS
        states[run, 0], outputs[run, 0], outputs[run, 1] = reactant, vessel, jacket
