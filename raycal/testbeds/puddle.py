"""Puddle World (Sutton 1996): reach the far corner of the unit square and avoid the puddles."""

from math import hypot

from numpy import ndarray as Array

from raycal.kernels import kernel
from raycal.testbeds.compiled import EnvDynamics, add_noise, clamp, observe_all

PUDDLES = ((0.10, 0.45, 0.75, 0.75), (0.45, 0.45, 0.40, 0.80))  # centre lines: left, right, bottom, top
RADIUS = 0.1


@kernel
def _puddle_world(
    hidden: Array, controls: Array, noise: Array, streams: Array, rewards: Array, terminated: Array
) -> None:
    for run in range(len(hidden)):
        add_noise(hidden, noise, streams, run)
        x, y = clamp(hidden[run, 0] + controls[run, 0], 0, 1), clamp(hidden[run, 1] + controls[run, 1], 0, 1)
        hidden[run] = x, y
        depth = 0.0
        for left, right, bottom, top in PUDDLES:
            depth += max(0.0, RADIUS - hypot(x - clamp(x, left, right), y - clamp(y, bottom, top)))
        rewards[run] = -1.0 - 400.0 * depth
        terminated[run] = x + y >= 1.9


PUDDLE_WORLD = EnvDynamics(
    _puddle_world,
    observe_all,
    start=[(0, 0.95)] * 2,
    columns={"x": (0, 1), "y": (0, 1)},
    choices=[[-0.05, 0], [0.05, 0], [0, -0.05], [0, 0.05]],
    noise=(0.01, 0.01),
)
