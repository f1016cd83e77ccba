"""Stepping a model with memory: along logged rows, and on from there for a batch of runs."""

from typing import NamedTuple, Self

import numpy as np

from raycal.batch import Step
from raycal.kernels import BoundKernel, kernel, read_only
from raycal.models.dynamics import Dynamics
from raycal.models.memory.equations import NOISE, STATE, Equation, X, advance, start
from raycal.models.memory.outcomes import outcome_predictor
from raycal.models.memory.signals import Signals
from raycal.models.memory.valve import BAND, flow, move
from raycal.models.model import Model
from raycal.streams import Streams, draw

NOISE_RUN = 50  # the mean number of successive residuals that a run takes, which keeps the noise's colour
WARMUP = 100  # logged steps, beyond the lags, that settle the hidden states and a sticking valve at a start
VALVE_STARTS = np.array([0, -1, 1, -2, 2, -3, 3]) / 3


class Fitted(NamedTuple):
    """Every copy's `Equation` and valves, with only the taps that some filter uses."""

    taps: np.ndarray  # int64 [taps, 2]: a lag and a signal
    coefficients: np.ndarray
    filters: np.ndarray  # [copies, taps, outputs + units]
    biases: np.ndarray
    units: np.ndarray
    valves: np.ndarray  # [copies, action signals, a valve's numbers]
    limits: np.ndarray  # [outputs, 2], scaled
    idle: np.ndarray  # as in `Signals`

    @classmethod
    def of(
        cls, equations: list[Equation], valves: list[np.ndarray], limits: np.ndarray, idle: np.ndarray
    ) -> Self:
        def stacked(arrays: tuple[np.ndarray, ...]) -> np.ndarray:
            shape = np.max([array.shape for array in arrays], axis=0)
            return np.stack([np.pad(array, [(0, more) for more in shape - array.shape]) for array in arrays])

        coefficients, filters, biases, units = map(stacked, zip(*equations, strict=True))
        taps = np.argwhere(filters.any((0, 3)))
        filters = filters[:, taps[:, 0], taps[:, 1]]
        return cls(
            *map(read_only, (taps, coefficients, filters, biases, units, np.stack(valves), limits, idle))
        )

    @property
    def lags(self) -> int:
        return int(self.taps[:, 0].max(initial=0)) + 1


class Noise(NamedTuple):
    residuals: np.ndarray  # float32 [rows, outputs]: each copy's own in turn, in the log's order
    starts: np.ndarray  # int64 [copies + 1]: where those begin


class Memory(NamedTuple):
    """What each run remembers."""

    copies: np.ndarray
    past: np.ndarray  # [runs, lags, signals]: a ring
    steps: np.ndarray  # int64 [runs]: since its start, which also places the ring's newest row
    states: np.ndarray  # [runs, outputs, STATE]
    positions: (
        np.ndarray
    )  # [runs, action signals]: of the valves; before a start, their offsets from the command
    noise_rows: np.ndarray  # int64 [runs]: the residual to take next

    @classmethod
    def empty(cls, fitted: Fitted, copies: np.ndarray, signals: int) -> Self:
        runs, outputs = len(copies), len(fitted.limits)
        shapes = (runs, fitted.lags, signals), (runs, outputs, STATE), (runs, len(fitted.idle))
        past, states, positions = map(np.zeros, shapes)
        return cls(copies, past, np.zeros(runs, np.int64), states, positions, np.full(runs, -1))


class MemoryDynamics(Dynamics):
    buffers: Step

    def __init__(self, model: Model, signals: Signals, copies: np.ndarray) -> None:
        log = model.log
        self._model, self._signals, self._fitted = model, signals, model.stored("equations", Fitted)
        self.buffers = Step.empty(len(copies), len(log.columns))
        self._memory = Memory.empty(self._fitted, copies, len(signals.scaling.centre))
        self._follow = BoundKernel(follow, self._fitted, self._memory)
        self._levels = signals.levels.astype(np.float32)
        scaling = np.stack([signals.scaling.centre, signals.scaling.radius])
        layout = tuple(map(read_only, (signals.columns, scaling, signals.switches)))
        noise = model.stored("noise", Noise)
        self._step = BoundKernel(_step, self._fitted, noise, layout, self._memory, self.buffers)
        self._outcomes = outcome_predictor(model, copies, self.buffers)
        self._unseen = None
        if (
            log.discrete
            and not (counts := np.bincount(np.asarray(log.actions), minlength=len(self._levels))).all()
        ):
            self._unseen = counts == 0

    def reset(self, runs: np.ndarray, transitions: np.ndarray) -> None:
        log, blocks = self._model.log, self._model.blocks
        for run, transition in zip(runs.tolist(), transitions.tolist(), strict=True):
            age = log.rows[transition] - log.bounds[log.episode[transition]]
            past = np.arange(transition - min(age, self._fitted.lags + WARMUP), transition + 1)
            held = blocks[past] == self._memory.copies[run]
            if held.any() and not held[-1]:  # the copy's own rows begin after its held-out block
                past = past[np.flatnonzero(held)[-1] + 1 :]
            self._remember(run, self._signals.logged(past)[:-2])

    def start_after(self, states: np.ndarray, actions: np.ndarray) -> None:
        for run in range(len(self._memory.copies)):
            self._remember(run, self._signals.of(states, actions)[:-1])

    def _remember(self, run: int, earlier: np.ndarray) -> None:
        """A valve that sticks may begin anywhere within its band, and gets the place that fits best."""
        memory, earlier, first = self._memory, np.ascontiguousarray(earlier), np.arange(len(earlier)) == 0
        bands, outputs = self._fitted.valves[memory.copies[run], :, BAND], len(self._fitted.limits)

        def error(offsets: np.ndarray) -> float:
            memory.steps[run], memory.noise_rows[run], memory.positions[run] = 0, -1, offsets
            predicted = self._follow(run, earlier, first)
            return float(np.square(predicted[:-1] - earlier[1:, :outputs]).sum())

        offsets = np.zeros(len(bands))
        for one in np.diag(bands)[bands > 0]:
            offsets = min((offsets + share * one for share in VALVE_STARTS), key=error)
        error(offsets)

    def predict(self, states: np.ndarray, actions: np.ndarray, random: Streams) -> Step:
        amounts = actions if actions.ndim == 2 else self._levels[actions]
        self._step(states, amounts, random.state, self.noisy)
        if self._unseen is not None:
            self.buffers.outside[self._unseen[actions]] = True
        if self._outcomes:
            self._outcomes(states, amounts, random.state)
        return self.buffers


@kernel(fastmath={"reassoc", "contract"})
def _predict(fitted: Fitted, memory: Memory, run: int, signals: np.ndarray, sums: np.ndarray) -> None:
    """Take in one row of signals, and leave the outputs' next readings at the start of `sums`."""
    copy, past, states = memory.copies[run], memory.past[run], memory.states[run]
    outputs, read = len(states), len(signals) - len(fitted.idle)
    if memory.steps[run] == 0:  # as if at rest
        for i in range(len(signals)):
            past[:, i] = signals[i]
        for i, idle in enumerate(fitted.idle):
            memory.positions[run, i] += signals[read + i] if np.isnan(idle) else idle
            past[:, read + i] = flow(fitted.valves[copy, i], memory.positions[run, i])
        for j in range(outputs):
            start(states[j], signals[j])
    now = memory.steps[run] % len(past)
    memory.steps[run] += 1
    for i in range(read):
        past[now, i] = signals[i]
    for i in range(len(fitted.idle)):
        memory.positions[run, i] = move(fitted.valves[copy, i], memory.positions[run, i], signals[read + i])
        past[now, read + i] = flow(fitted.valves[copy, i], memory.positions[run, i])

    for j in range(len(sums)):
        sums[j] = fitted.biases[copy, j]
    for tap in range(len(fitted.taps)):
        value = past[now - fitted.taps[tap, 0], fitted.taps[tap, 1]]  # a negative row wraps round the ring
        for j in range(len(sums)):
            sums[j] += value * fitted.filters[copy, tap, j]
    for i in range(fitted.units.shape[1]):
        output, on_level, on_change = fitted.units[copy, i]
        level, before = states[int(output), X], states[int(output), X + 1]
        sums[outputs + i] += on_level * level + on_change * (level - before)
        if i % 2:
            sums[int(output)] += np.tanh(sums[outputs + i - 1]) * sums[outputs + i]
    for j in range(outputs):
        state = states[j]
        advance(
            fitted.coefficients[copy, j],
            state,
            signals[j] - state[X] - state[NOISE],
            sums[j],
            fitted.limits[j],
        )
        sums[j] = state[X] + state[NOISE]


@kernel
def follow(fitted: Fitted, memory: Memory, run: int, rows: np.ndarray, first: np.ndarray) -> np.ndarray:
    """[rows, outputs]: what a run predicts after each of these rows. It starts anew where `first` is true."""
    sums, predicted = np.empty(fitted.biases.shape[1]), np.empty((len(rows), len(fitted.limits)))
    for i in range(len(rows)):
        if first[i] and i:
            memory.steps[run], memory.positions[run] = 0, 0
        _predict(fitted, memory, run, rows[i], sums)
        for j in range(predicted.shape[1]):
            predicted[i, j] = sums[j]
    return predicted


@kernel
def _step(
    fitted: Fitted,
    noise: Noise,
    layout: tuple,
    memory: Memory,
    step: Step,
    states: np.ndarray,
    actions: np.ndarray,
    random: np.ndarray,
    noisy: bool,
) -> None:
    columns, (centre, radius), switches = layout
    signals, sums = np.empty(len(centre)), np.empty(fitted.biases.shape[1])
    for run, copy in enumerate(memory.copies):
        step.rewards[run], step.terminated[run], step.truncated[run], step.outside[run] = (
            0,
            False,
            False,
            False,
        )
        for i in range(states.shape[1]):
            step.next_states[run, i] = states[run, i]
        for i in range(len(signals)):
            value = states[run, columns[i]] if i < len(columns) else actions[run, i - len(columns)]
            signals[i] = (value - centre[i]) / radius[i]
        _predict(fitted, memory, run, signals, sums)

        row, first, last = memory.noise_rows[run], noise.starts[copy], noise.starts[copy + 1]
        if not first <= row < last or draw(random, run) * NOISE_RUN < 1:
            row = first + int(draw(random, run) * (last - first))
        memory.noise_rows[run] = row + 1
        for j in range(len(fitted.limits)):
            value, (low, high) = sums[j] + noisy * noise.residuals[row, j], fitted.limits[j]
            value = (high if 2 * value > low + high else low) if switches[j] else value
            step.next_states[run, columns[j]] = centre[j] + radius[j] * value
