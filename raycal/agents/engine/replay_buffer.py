"""Each run's experience replay, laid out so that a sample is a network's input as it stands."""

import numpy as np

from raycal.agents.engine.mlp import DeviceBuffer, scale_inputs
from raycal.kernels import kernel
from raycal.logs.scaling import Scaling
from raycal.streams import Streams, draw


class ReplayBuffer:
    """A row: 1, state, action, 1, next state, room for a next action, reward, not terminated, truncated."""

    def __init__(
        self, runs: int, scaling: Scaling, action_width: int, capacity: int, batch_size: int, device: str
    ) -> None:
        self._scaling, self.capacity = scaling, capacity
        columns = len(scaling.centre)
        half = 1 + columns + action_width
        self.rows = np.zeros((runs, 0, 2 * half + 3), np.float32)
        self.added = 0
        self._sample = DeviceBuffer((runs, batch_size, 2 * half + 3), device)
        sample = self._sample.tensor
        self.state_actions, self.next_state_actions = sample[..., :half], sample[..., half : 2 * half]
        self.states, self.actions = self.state_actions.split([1 + columns, action_width], 2)
        self.next_states, self.next_actions = self.next_state_actions.split([1 + columns, action_width], 2)
        self.rewards, self.not_terminated, self.truncated = sample[..., -3:].split(1, 2)

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, *transitions: np.ndarray) -> None:
        """One for each run: states, encoded actions, rewards, next states, terminated, truncated."""
        slot = self.added % self.capacity
        if slot == self.rows.shape[1]:  # grown as needed, since most runs are far shorter than the capacity
            grown = np.empty((len(self.rows), min(self.capacity, 4 * slot + 1024), self.rows.shape[2]), "f4")
            grown[:, :slot] = self.rows
            self.rows = grown
        _encode(self.rows[:, slot], self._scaling.centre, self._scaling.radius, transitions)
        self.added += 1

    def fill(self, *transitions: np.ndarray) -> None:
        """Replaces a single run's contents."""
        self.added = len(transitions[0])
        self.rows = np.empty((1, self.added, self.rows.shape[2]), np.float32)
        _encode(self.rows[0], self._scaling.centre, self._scaling.radius, transitions)

    def sample(self, streams: Streams) -> None:
        """Draws with replacement into the tensors `states`, `actions` and so on."""
        _gather(self.rows, len(self), streams.state, self._sample.array)
        self._sample.push()


@kernel
def _encode(rows: np.ndarray, centre: np.ndarray, radius: np.ndarray, transitions: tuple) -> None:
    states, actions, rewards, next_states, terminated, truncated = transitions
    first_action = 1 + len(centre)
    half = first_action + actions.shape[1]
    scale_inputs(rows, states, centre, radius)
    scale_inputs(rows[:, half:], next_states, centre, radius)
    for row in range(len(rows)):
        for column in range(actions.shape[1]):
            rows[row, first_action + column] = actions[row, column]
            rows[row, half + first_action + column] = 0
        rows[row, -3], rows[row, -2], rows[row, -1] = rewards[row], not terminated[row], truncated[row]


@kernel
def _gather(rows: np.ndarray, size: int, streams: np.ndarray, sample: np.ndarray) -> None:
    picks = np.empty(sample.shape[1], np.uint64)
    for run in range(len(rows)):
        for i in range(len(picks)):  # drawn first, so that the cache misses below overlap
            picks[i] = int(draw(streams, run) * size)
        for i, pick in enumerate(picks):
            for column in range(rows.shape[2]):
                sample[run, i, column] = rows[run, pick, column]
