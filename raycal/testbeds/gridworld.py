"""The continuous four-room gridworld (Coblin 5.2.1), and the transitions that cannot happen in it."""

import numpy as np
from numpy import ndarray as Array

from raycal.kernels import kernel
from raycal.testbeds.compiled import EnvDynamics, clamp, observe_all

SIZE = 11.0
# left, right, bottom, top. The walls overlap each other and the border, so that no seam is open.
WALLS = (
    (5.0, 6.0, 9.0, 12.0),
    (5.0, 6.0, 2.0, 8.0),
    (5.0, 6.0, -1.0, 1.0),
    (-1.0, 1.0, 5.0, 6.0),
    (2.0, 6.0, 5.0, 6.0),
    (5.0, 8.0, 4.0, 5.0),
    (9.0, 12.0, 4.0, 5.0),
)
CLEARANCE = 1e-4  # the agent stops this far from a wall, so that float32 rounding never puts it inside


@kernel
def _crossing(start: float, move: float, low: float, high: float) -> tuple[float, float]:
    """The fractions of a move at which it enters and leaves the interval (low, high)."""
    if move == 0:
        return (-np.inf, np.inf) if low < start < high else (np.inf, -np.inf)
    first, second = (low - start) / move, (high - start) / move
    return min(first, second), max(first, second)


@kernel
def _free_fraction(x: float, y: float, dx: float, dy: float, margin: float) -> float:
    """How much of a move, from 0 to 1, is made before it enters a wall grown by `margin`."""
    fraction = 1.0
    for left, right, bottom, top in WALLS:
        x_in, x_out = _crossing(x, dx, left - margin, right + margin)
        y_in, y_out = _crossing(y, dy, bottom - margin, top + margin)
        enters, leaves = max(x_in, y_in), min(x_out, y_out)
        if enters < leaves and leaves > 1e-9:
            fraction = min(fraction, max(enters, 0.0))
    return fraction


@kernel
def _four_rooms(
    hidden: Array, controls: Array, noise: Array, streams: Array, rewards: Array, terminated: Array
) -> None:
    for run in range(len(hidden)):
        x, y = hidden[run]
        dx = clamp(clamp(controls[run, 0], -1, 1), -x, SIZE - x)
        dy = clamp(clamp(controls[run, 1], -1, 1), -y, SIZE - y)
        fraction = max(0.0, _free_fraction(x, y, dx, dy, CLEARANCE) - 1e-9)
        hidden[run] = x + fraction * dx, y + fraction * dy
        terminated[run] = min(hidden[run, 0], hidden[run, 1]) >= SIZE - 1
        rewards[run] = 0.0 if terminated[run] else -1.0


@kernel
def _blocked(states: Array, moves: Array) -> Array:
    blocked = np.empty(len(states), np.bool_)
    for i in range(len(states)):
        blocked[i] = _free_fraction(states[i, 0], states[i, 1], moves[i, 0], moves[i, 1], 0.0) < 1
    return blocked


def _in_obstacle(states: Array) -> Array:
    """bool [n]: whether each of `states` [n, 2] lies in a wall or off the map."""
    points = np.array(states, float)
    return _blocked(points, np.zeros_like(points)) | ((points < 0) | (points > SIZE)).any(1)


def invalid_transitions(states: Array, actions: Array | None, next_states: Array) -> dict[str, Array]:
    """Coblin's three kinds (5.2.5), as bool [n] each. A long jump over a wall is of two kinds."""
    moves = np.array(next_states, float) - states
    into = _in_obstacle(next_states)
    return {
        "into obstacle": into,
        "through obstacle": _blocked(np.array(states, float), moves) & ~into & ~_in_obstacle(states),
        "invalid magnitude": (np.abs(moves) > 1 + CLEARANCE).any(1),
    }


FOUR_ROOMS = EnvDynamics(
    _four_rooms,
    observe_all,
    start=[(0, 1)] * 2,
    columns={"x": (0, SIZE), "y": (0, SIZE)},
    controls=[(-1, 1)] * 2,
    invalid_rule=invalid_transitions,
)
