"""Tile-coded Expected Sarsa(lambda) with replacing traces, the agent of Wang et al. 2022.

TD error = r + gamma * sum over a' of pi(a' | s') * Q(s', a') - Q(s, a)
weights += lr / tilings * TD error * traces
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
from gymnasium import spaces

from raycal.agents.engine.tiles import activate, tile_coding
from raycal.agents.learner import Arrays, Learner, Params
from raycal.batch import Step
from raycal.kernels import kernel
from raycal.logs.log import Log
from raycal.streams import draw
from raycal.tasks.task import Task

HYPERPARAMETERS = ("lr", "epsilon", "temperature", "lambda", "gamma")
MIN_TRACE = 1e-3  # a trace below this is dropped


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
        # The traces; a count, then the weights that have one; and the tiles of the last next state.
        traces, active = np.zeros_like(self._weights), np.zeros((self.runs, 1 + size), np.int32)
        self._eligibility = traces, active, np.zeros((self.runs, params["tilings"]), np.int64)
        self.values = np.zeros((self.runs, choices))
        self._offline_steps = 0

    def retune(self, params: Sequence[Params]) -> None:
        self.hyperparameters = np.array([[run[name] for name in HYPERPARAMETERS] for run in params], float)
        self._q = self._coding, self._weights, self._initial_value, self.hyperparameters, self.values

    def act(self, states: np.ndarray) -> np.ndarray:
        self._choices = _act(self._q, states, self.streams.state)
        return self._choices if self._grid is None else self._grid.take(self._choices, 0)

    def learn(self, states: np.ndarray, actions: np.ndarray, step: Step) -> None:
        _learn(self._q, self._eligibility, states, self._choices, step[:4])

    def learn_offline(self, log: Log, updates: int) -> None:
        """Goes through the log in order, and round again, since the traces need consecutive steps."""
        assert log.actions is not None and log.rewards is not None
        chosen = (self._offline_steps + np.arange(updates)) % log.transitions
        self._offline_steps += updates
        choices = log.actions[chosen]
        if self._grid is not None:
            nearest = np.abs(choices[:, :, None] - self._levels).argmin(2)
            choices = np.ravel_multi_index(tuple(nearest.T), (self._levels.shape[1],) * len(self._levels))
        no = np.zeros(1, bool)
        for i, (t, row) in enumerate(zip(chosen, log.rows[chosen], strict=True)):
            self._choices = choices[i : i + 1]
            step = Step(log.states[None, row + 1], log.rewards[None, t], log.terminal[None, t], no, no)
            self.learn(log.states[None, row], self._choices, step)

    def weights(self) -> Arrays:
        return {"tiles": self._weights.copy()}

    def set_weights(self, weights: Arrays) -> None:
        self._weights[:] = weights["tiles"]

    def state_dict(self) -> Arrays:
        names = "tiles", "traces", "traced", "expected"
        return dict(zip(names, (self._weights, *self._eligibility), strict=True))

    def load_state_dict(self, state: Arrays) -> None:
        for name, array in self.state_dict().items():
            array[:] = state[name]


@kernel(inline="always")
def _action_values(weights: np.ndarray, tiles: np.ndarray, initial_value: float, values: np.ndarray) -> None:
    for choice in range(len(values)):
        total = initial_value
        for tile in tiles:
            total += weights[tile + choice]
        values[choice] = total


@kernel(error_model="numpy")
def _policy(values: np.ndarray, epsilon: float, temperature: float, probabilities: np.ndarray) -> None:
    """A softmax, which at temperature 0 is greedy, mixed with epsilon of a uniform choice."""
    best, total = values.max(), 0.0
    for choice, value in enumerate(values):
        probabilities[choice] = np.exp((value - best) / temperature) if temperature > 0 else value == best
        total += probabilities[choice]
    for choice in range(len(values)):
        probabilities[choice] = (1 - epsilon) * probabilities[choice] / total + epsilon / len(values)


@kernel
def _act(q: tuple, states: np.ndarray, streams: np.ndarray) -> np.ndarray:
    coding, weights, initial_value, hyperparameters, values = q
    choices = np.empty(len(states), np.int64)
    tiles, probabilities = np.empty(len(coding), np.int64), np.empty(values.shape[1])
    for run in range(len(states)):
        activate(states[run], coding, weights.shape[1], len(probabilities), tiles)
        _action_values(weights[run], tiles, initial_value, values[run])
        _policy(values[run], hyperparameters[run, 1], hyperparameters[run, 2], probabilities)
        choice, uniform = 0, draw(streams, run)
        while choice < len(probabilities) - 1 and uniform >= probabilities[choice]:
            uniform -= probabilities[choice]
            choice += 1
        choices[run] = choice
    return choices


@kernel
def _learn(q: tuple, eligibility: tuple, states: np.ndarray, choices: np.ndarray, step: tuple) -> None:
    """One update of every run. Only the weights that have a trace are touched."""
    coding, all_weights, initial_value, hyperparameters, all_values = q
    (all_traces, all_active, next_tiles), (next_states, rewards, terminated, truncated) = eligibility, step
    tiles, probabilities = np.empty(len(coding), np.int64), np.empty(all_values.shape[1])
    for run in range(len(states)):
        lr, epsilon, temperature, trace_decay, gamma = hyperparameters[run]
        weights, traces, active, values = all_weights[run], all_traces[run], all_active[run], all_values[run]
        activate(states[run], coding, len(weights), len(values), tiles)
        count = active[0]
        if not np.array_equal(tiles, next_tiles[run]):  # a new episode, or a new batch
            traces[active[1 : 1 + count]] = 0
            count = 0

        _action_values(weights, tiles, initial_value, values)
        td_error = rewards[run] - values[choices[run]]
        if not terminated[run]:
            activate(next_states[run], coding, len(weights), len(values), next_tiles[run])
            _action_values(weights, next_tiles[run], initial_value, values)
            _policy(values, epsilon, temperature, probabilities)
            for choice in range(len(values)):
                td_error += gamma * probabilities[choice] * values[choice]
        if terminated[run] or truncated[run]:
            next_tiles[run] = -1

        for tile in tiles:
            if traces[tile + choices[run]] == 0:
                count += 1
                active[count] = tile + choices[run]
            traces[tile + choices[run]] = 1
        change, decay, kept = np.float32(lr / len(tiles) * td_error), np.float32(gamma * trace_decay), 0
        for i in range(1, 1 + count):
            index = np.uint32(active[i])
            weights[index] += change * traces[index]
            traces[index] *= decay
            if traces[index] < MIN_TRACE:
                traces[index] = 0
            else:
                kept += 1
                active[kept] = index
        active[0] = kept
