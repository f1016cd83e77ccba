"""Each run's replay buffer, laid out so that a sample is a network's input as it stands."""

import numpy as np

from raycal.agents.network import Mirror
from raycal.kernels import kernel
from raycal.logs.scaling import CLIP, Scaling
from raycal.streams import Streams, draw


class Replay:
    """A row is: 1, state, action, 1, next state, room for the next action, reward, and 0 if it terminated."""

    def __init__(
        self, runs: int, scaling: Scaling, action_width: int, capacity: int, batch_size: int, device: str
    ) -> None:
        self._scaling, self._capacity = scaling, capacity
        columns = len(scaling.centre)
        half = 1 + columns + action_width
        self.rows = np.zeros((runs, 0, 2 * half + 2), np.float32)
        self.added = 0
        self._sample = Mirror((runs, batch_size, 2 * half + 2), device)
        sample = self._sample.tensor
        self.state_actions, self.next_state_actions = sample[..., :half], sample[..., half : 2 * half]
        self.states, self.actions = self.state_actions.split([1 + columns, action_width], 2)
        self.next_states, self.next_actions = self.next_state_actions.split([1 + columns, action_width], 2)
        self.rewards, self.goes_on = sample[..., -2:-1], sample[..., -1:]

    def __len__(self) -> int:
        return min(self.added, self._capacity)

    def add(self, *transitions: np.ndarray) -> None:
        """One for each run: states, actions [runs, action width], rewards, next states, terminated."""
        slot = self.added % self._capacity
        if slot == self.rows.shape[1]:  # grown as needed, since most runs are far shorter than the capacity
            grown = np.empty((len(self.rows), min(self._capacity, 4 * slot + 1024), self.rows.shape[2]), "f4")
            grown[:, :slot] = self.rows
            self.rows = grown
        _encode(self.rows[:, slot], self._scaling.centre, self._scaling.radius, *transitions)
        self.added += 1

    def fill(self, *transitions: np.ndarray) -> None:
        """Replaces a single run's contents."""
        self.added = len(transitions[0])
        self.rows = np.empty((1, self.added, self.rows.shape[2]), np.float32)
        _encode(self.rows[0], self._scaling.centre, self._scaling.radius, *transitions)

    def sample(self, streams: Streams) -> None:
        """Draws with replacement into the tensors `states`, `actions` and so on."""
        _gather(self.rows, len(self), streams.state, self._sample.array)
        self._sample.push()


@kernel
def scale_inputs(inputs: np.ndarray, states: np.ndarray, centre: np.ndarray, radius: np.ndarray) -> None:
    """Writes a 1 and then the scaled state at the start of each row of `inputs`."""
    for row in range(len(states)):
        inputs[row, 0] = 1
        for column in range(len(centre)):
            scaled = (states[row, column] - centre[column]) / radius[column]
            inputs[row, 1 + column] = min(max(scaled, -CLIP), CLIP)


@kernel
def _encode(
    rows: np.ndarray,
    centre: np.ndarray,
    radius: np.ndarray,
    states: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    next_states: np.ndarray,
    terminated: np.ndarray,
) -> None:
    first_action = 1 + len(centre)
    half = first_action + actions.shape[1]
    scale_inputs(rows, states, centre, radius)
    scale_inputs(rows[:, half:], next_states, centre, radius)
    for row in range(len(rows)):
        for column in range(actions.shape[1]):
            rows[row, first_action + column] = actions[row, column]
            rows[row, half + first_action + column] = 0
        rows[row, -2], rows[row, -1] = rewards[row], not terminated[row]


@kernel
def _gather(rows: np.ndarray, size: int, streams: np.ndarray, sample: np.ndarray) -> None:
    picks = np.empty(sample.shape[1], np.uint64)
    for run in range(len(rows)):
        for i in range(len(picks)):  # drawn first, so that the cache misses below overlap
            picks[i] = int(draw(streams, run) * size)
        for i, pick in enumerate(picks):
            for column in range(rows.shape[2]):
                sample[run, i, column] = rows[run, pick, column]
