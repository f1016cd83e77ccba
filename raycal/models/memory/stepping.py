"""One step of a model with memory, for a batch of runs."""

from typing import NamedTuple, Self

import numpy as np

from raycal.batch import Step
from raycal.kernels import BoundKernel, kernel, read_only
from raycal.models.dynamics import Dynamics
from raycal.models.memory.equations import Equation
from raycal.models.memory.outcomes import outcome_predictor
from raycal.models.memory.signals import Signals
from raycal.models.memory.valve import flow, flows, move, positions
from raycal.models.model import Model
from raycal.streams import Streams, draw

NOISE_RUN = 50  # the mean number of successive residuals that a run takes, which keeps the noise's colour
VALVE_STEPS = 50  # of logged commands that settle where a sticking valve stands at a start


class Fitted(NamedTuple):
    """Every copy's `Equation`, with only the taps that some filter uses."""

    taps: np.ndarray  # int64 [taps, 2]: a lag and a signal
    filters: np.ndarray  # [copies, taps, outputs + units]
    biases: np.ndarray  # [copies, outputs + units]
    readout: np.ndarray  # [copies, units, outputs]
    valves: np.ndarray  # [copies, action signals, a valve's numbers]
    residuals: np.ndarray  # float32 [rows, outputs]: each copy's own in turn, in the log's order
    noise_rows: np.ndarray  # int64 [copies + 1]: where those begin

    @classmethod
    def of(cls, equations: list[Equation], valves: list[np.ndarray], residuals: list[np.ndarray]) -> Self:
        def stacked(arrays: tuple[np.ndarray, ...]) -> np.ndarray:
            shape = np.max([array.shape for array in arrays], axis=0)
            return np.stack([np.pad(array, [(0, more) for more in shape - array.shape]) for array in arrays])

        filters, biases, readout = map(stacked, zip(*equations, strict=True))
        taps = np.argwhere(filters.any((0, 3)))
        noise = np.concatenate(residuals, dtype=np.float32), np.cumsum([0, *map(len, residuals)])
        return cls(taps, filters[:, taps[:, 0], taps[:, 1]], biases, readout, np.stack(valves), *noise)

    @property
    def lags(self) -> int:
        return int(self.taps[:, 0].max(initial=0)) + 1


class _Runs(NamedTuple):
    copies: np.ndarray
    past: np.ndarray  # [runs, lags, signals]: a ring, whose newest row is `now`
    now: np.ndarray  # int64 [1]
    positions: np.ndarray  # [runs, action signals]: of the valves
    noise_rows: np.ndarray  # int64 [runs]: the residual to take next, or -1


class MemoryDynamics(Dynamics):
    buffers: Step

    def __init__(self, model: Model, signals: Signals, copies: np.ndarray) -> None:
        log, runs = model.log, len(copies)
        self._model, self._signals, self._fitted = model, signals, model.stored("memory", Fitted)
        self.buffers = Step.empty(runs, len(log.columns))
        past = np.zeros((runs, self._fitted.lags, len(signals.scaling.centre)))
        valves = np.zeros((runs, self._fitted.valves.shape[1]))
        self._runs = _Runs(copies, past, np.zeros(1, np.int64), valves, np.full(runs, -1))
        self._levels = signals.levels.astype(np.float32)
        self._unseen = np.bincount(log.actions, minlength=len(self._levels)) == 0 if log.discrete else None  # type: ignore[arg-type]
        scaling = np.stack([signals.scaling.centre, signals.scaling.radius])
        layout = tuple(
            map(read_only, (signals.columns, scaling, np.stack([model.task.low, model.task.high])))
        )
        self._step = BoundKernel(_step, self._fitted, layout, self._runs, self.buffers)
        self._outcomes = outcome_predictor(model, copies, self.buffers)

    def reset(self, runs: np.ndarray, transitions: np.ndarray) -> None:
        log, blocks = self._model.log, self._model.blocks
        for run, transition in zip(runs.tolist(), transitions.tolist(), strict=True):
            age = log.rows[transition] - log.bounds[log.episode[transition]]
            past = np.arange(transition - min(age, self._fitted.lags + VALVE_STEPS), transition + 1)
            held = blocks[past] == self._runs.copies[run]
            if held.any() and not held[-1]:  # the copy's own rows begin after its held-out block
                past = past[np.flatnonzero(held)[-1] + 1 :]
            self._remember(run, self._signals.logged(past)[:-1])

    def start_after(self, states: np.ndarray, actions: np.ndarray) -> None:
        for run in range(len(self._runs.copies)):
            self._remember(run, self._signals.of(states, actions))

    def _remember(self, run: int, values: np.ndarray) -> None:
        """Fill a run's memory from the signals up to the row at which it stands."""
        runs, lags, read = self._runs, self._fitted.lags, len(self._signals.columns)
        values = self._signals.with_past(values, lags)[:-1]
        for i, valve in enumerate(self._fitted.valves[runs.copies[run]]):
            opened = positions(valve.copy(), values[:, read + i].copy(), np.arange(len(values)) == 0)
            runs.positions[run, i], values[:, read + i] = opened[-1], flows(valve.copy(), opened)
        runs.past[run, (runs.now[0] - np.arange(lags)) % lags] = values[: -lags - 1 : -1]
        runs.noise_rows[run] = -1

    def predict(self, states: np.ndarray, actions: np.ndarray, random: Streams) -> Step:
        amounts = actions if actions.ndim == 2 else self._levels[actions]
        self._step(states, amounts, random.state, self.noisy)
        if self._unseen is not None:
            self.buffers.outside[self._unseen[actions]] = True
        if self._outcomes:
            self._outcomes(states, amounts, random.state)
        return self.buffers


@kernel(fastmath={"reassoc", "contract"})
def _step(
    fitted: Fitted,
    layout: tuple,
    runs: _Runs,
    step: Step,
    states: np.ndarray,
    actions: np.ndarray,
    random: np.ndarray,
    noisy: bool,
) -> None:
    columns, (centre, radius), logged_range = layout
    lags, outputs, read = runs.past.shape[1], fitted.readout.shape[2], len(columns)
    runs.now[0] = now = (runs.now[0] + 1) % lags
    sums = np.empty(fitted.biases.shape[1])
    for run, copy in enumerate(runs.copies):
        past, outside = runs.past[run], False
        for i, column in enumerate(columns):
            past[now, i] = (states[run, column] - centre[i]) / radius[i]
            outside |= not logged_range[0, column] <= states[run, column] <= logged_range[1, column]
        for i in range(actions.shape[1]):
            valve, command = fitted.valves[copy, i], (actions[run, i] - centre[read + i]) / radius[read + i]
            runs.positions[run, i] = move(valve, runs.positions[run, i], command)
            past[now, read + i] = flow(valve, runs.positions[run, i])

        sums[:] = fitted.biases[copy]
        for tap in range(len(fitted.taps)):
            value = past[now - fitted.taps[tap, 0], fitted.taps[tap, 1]]  # a negative index wraps round
            for j in range(len(sums)):
                sums[j] += value * fitted.filters[copy, tap, j]
        for unit in range(fitted.readout.shape[1]):
            activity = np.tanh(sums[outputs + unit])
            for j in range(outputs):
                sums[j] += activity * fitted.readout[copy, unit, j]

        row, first, last = runs.noise_rows[run], fitted.noise_rows[copy], fitted.noise_rows[copy + 1]
        if not first <= row < last or draw(random, run) * NOISE_RUN < 1:
            row = first + int(draw(random, run) * (last - first))
        runs.noise_rows[run] = row + 1
        step.next_states[run] = states[run]
        for j in range(outputs):
            step.next_states[run, columns[j]] += radius[j] * (sums[j] + noisy * fitted.residuals[row, j])
        step.rewards[run], step.outside[run] = 0, outside
        step.terminated[run] = step.truncated[run] = False
