"""Tile-coded Expected Sarsa(lambda) with replacing traces, the agent of Wang et al. 2022."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from gymnasium import spaces

from raycal.agents.learner import Arrays, Learner, Params
from raycal.agents.tiles import activate, tile_coding
from raycal.batch import Step
from raycal.kernels import kernel
from raycal.logs.log import Log
from raycal.streams import draw
from raycal.task import Task

RATES = ("lr", "epsilon", "temperature", "lambda", "gamma")
FADED = 1e-3  # a trace below this is dropped


class Sarsa(Learner):
    def __init__(self, task: Task, params: Params, seeds: Sequence[int], device: str) -> None:
        super().__init__(task, params, seeds, device)
        space, self._grid = task.action_space, None
        if isinstance(space, spaces.Box):
            self._levels = np.linspace(space.low, space.high, params["action_levels"], dtype=np.float32).T
            self._grid = np.array(list(product(*self._levels)))
        choices = int(space.n) if self._grid is None else len(self._grid)  # type: ignore[union-attr]
        self._coding, size = tile_coding(task.scaling, params["tilings"], params["tiles"], choices)
        self._initial_value = float(params["initial_value"])
        self._weights = np.zeros((self.runs, size), np.float32)  # on top of the initial value
        self._traces = np.zeros((self.runs, size), np.float32)
        self._traced = np.zeros(
            (self.runs, 1 + size), np.int32
        )  # a count, then the weights that have a trace
        self._expected = np.zeros((self.runs, params["tilings"]), np.int64)  # the last next state's tiles
        self.values = np.zeros((self.runs, choices))
        self._read = 0

    def retune(self, params: Sequence[Params]) -> None:
        self.rates = np.array([[run[name] for name in RATES] for run in params], float)

    def act(self, states: np.ndarray) -> np.ndarray:
        self._choices = _act(
            states,
            self._coding,
            self._weights,
            self._initial_value,
            self.rates,
            self.streams.state,
            self.values,
        )
        return self._choices if self._grid is None else self._grid.take(self._choices, 0)

    def learn(self, states: np.ndarray, actions: np.ndarray, step: Step) -> None:
        _learn(
            states, self._choices, step.rewards, step.next_states, step.terminated, step.truncated,
            self._coding, self._weights, self._initial_value, self.rates,
            self._traces, self._traced, self._expected, self.values,
        )  # fmt: skip

    def study(self, log: Log, updates: int) -> None:
        """Goes through the log in order, and round again, since the traces need consecutive steps."""
        assert log.actions is not None and log.rewards is not None
        chosen = (self._read + np.arange(updates)) % log.transitions
        self._read += updates
        choices = log.actions[chosen]
        if self._grid is not None:
            nearest = np.abs(choices[:, :, None] - self._levels).argmin(2)
            choices = np.ravel_multi_index(tuple(nearest.T), (self._levels.shape[1],) * len(self._levels))
        no = np.zeros(1, bool)
        for i, (t, row) in enumerate(zip(chosen, log.rows[chosen], strict=True)):
            self._choices = choices[i : i + 1]
            step = Step(
                log.states[row + 1 : row + 2], log.rewards[t : t + 1], log.terminal[t : t + 1], no, no
            )
            self.learn(log.states[row : row + 1], self._choices, step)

    def weights(self) -> Arrays:
        return {"tiles": self._weights.copy()}

    def set_weights(self, weights: Arrays) -> None:
        self._weights[:] = weights["tiles"]

    def state(self) -> Arrays:
        return {
            "tiles": self._weights,
            "traces": self._traces,
            "traced": self._traced,
            "expected": self._expected,
        }

    def restore(self, state: Arrays) -> None:
        for name, array in self.state().items():
            array[:] = state[name]


@kernel(inline="always")
def _evaluate(weights: np.ndarray, tiles: np.ndarray, initial_value: float, values: np.ndarray) -> None:
    for choice in range(len(values)):
        total = initial_value
        for tile in tiles:
            total += weights[tile + choice]
        values[choice] = total


@kernel(error_model="numpy")
def _policy(values: np.ndarray, epsilon: float, temperature: float, chances: np.ndarray) -> None:
    """A softmax, or equal chances for the best at temperature 0, mixed with epsilon of a uniform choice."""
    best, total = values.max(), 0.0
    for choice, value in enumerate(values):
        chances[choice] = np.exp((value - best) / temperature) if temperature > 0 else value == best
        total += chances[choice]
    for choice in range(len(values)):
        chances[choice] = (1 - epsilon) * chances[choice] / total + epsilon / len(values)


@kernel
def _act(
    states: np.ndarray,
    coding: np.ndarray,
    weights: np.ndarray,
    initial_value: float,
    rates: np.ndarray,
    streams: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    choices = np.empty(len(states), np.int64)
    tiles, chances = np.empty(len(coding), np.int64), np.empty(values.shape[1])
    for run in range(len(states)):
        activate(states[run], coding, weights.shape[1], len(chances), tiles)
        _evaluate(weights[run], tiles, initial_value, values[run])
        _policy(values[run], rates[run, 1], rates[run, 2], chances)
        choice, luck = 0, draw(streams, run)
        while choice < len(chances) - 1 and luck >= chances[choice]:
            luck -= chances[choice]
            choice += 1
        choices[run] = choice
    return choices


@kernel
def _learn(
    states: np.ndarray,
    choices: np.ndarray,
    rewards: np.ndarray,
    next_states: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    coding: np.ndarray,
    all_weights: np.ndarray,
    initial_value: float,
    rates: np.ndarray,
    all_traces: np.ndarray,
    all_traced: np.ndarray,
    expected: np.ndarray,
    all_values: np.ndarray,
) -> None:
    tiles, chances = np.empty(len(coding), np.int64), np.empty(all_values.shape[1])
    for run in range(len(states)):
        lr, epsilon, temperature, trace_decay, gamma = rates[run]
        weights, traces, traced, values = all_weights[run], all_traces[run], all_traced[run], all_values[run]
        activate(states[run], coding, len(weights), len(values), tiles)
        count = traced[0]
        if not np.array_equal(tiles, expected[run]):  # a new episode, or a new batch
            traces[traced[1 : 1 + count]] = 0
            count = 0

        _evaluate(weights, tiles, initial_value, values)
        error = rewards[run] - values[choices[run]]
        if not terminated[run]:
            activate(next_states[run], coding, len(weights), len(values), expected[run])
            _evaluate(weights, expected[run], initial_value, values)
            _policy(values, epsilon, temperature, chances)
            for choice in range(len(values)):
                error += gamma * chances[choice] * values[choice]
        if terminated[run] or truncated[run]:
            expected[run] = -1

        for tile in tiles:
            if traces[tile + choices[run]] == 0:
                count += 1
                traced[count] = tile + choices[run]
            traces[tile + choices[run]] = 1
        change, decay, kept = np.float32(lr / len(tiles) * error), np.float32(gamma * trace_decay), 0
        for i in range(1, 1 + count):
            index = np.uint32(traced[i])
            weights[index] += change * traces[index]
            traces[index] *= decay
            if traces[index] < FADED:
                traces[index] = 0
            else:
                kept += 1
                traced[kept] = index
        traced[0] = kept
