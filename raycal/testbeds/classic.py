"""Gymnasium's classic control problems, and the variants of Coblin (5.1.1) and Jeeva (3.1)."""

from dataclasses import replace
from math import cos, inf, pi, sin

from numpy import ndarray as Array

from raycal.kernels import kernel
from raycal.testbeds.compiled import EnvDynamics, add_noise, clamp, observe_all

UNIT = (-1.0, 1.0)
MAX_POLE_ANGLE = 12 * pi / 180


@kernel
def _wrap_angle(angle: float) -> float:
    return (angle + pi) % (2 * pi) - pi


@kernel
def _acrobot_accelerations(a: float, b: float, da: float, db: float, torque: float) -> tuple[float, float]:
    """Solves the equations of motion of two unit links with unit mass and inertia."""
    inertia, coupling, outer = 3.5 + cos(b), 1.25 + 0.5 * cos(b), 1.25
    outer_gravity = 4.9 * sin(a + b)
    shoulder = sin(b) * db * (0.5 * db + da) - 14.7 * sin(a) - outer_gravity
    elbow = torque - 0.5 * sin(b) * da * da - outer_gravity
    determinant = inertia * outer - coupling * coupling
    first, second = outer * shoulder - coupling * elbow, inertia * elbow - coupling * shoulder
    return first / determinant, second / determinant


@kernel
def _acrobot(
    hidden: Array, controls: Array, noise: Array, streams: Array, rewards: Array, at_goal: Array
) -> None:
    for run in range(len(hidden)):
        a, b, da, db = hidden[run]
        va = vb = aa = ab = 0.0
        for lead, weight in ((0.0, 1 / 6), (0.1, 1 / 3), (0.1, 1 / 3), (0.2, 1 / 6)):  # Runge-Kutta, 0.2 s
            at_a, at_b, va, vb = a + lead * va, b + lead * vb, da + lead * aa, db + lead * ab
            aa, ab = _acrobot_accelerations(at_a, at_b, va, vb, controls[run, 0])
            for i, rate in enumerate((va, vb, aa, ab)):
                hidden[run, i] += 0.2 * weight * rate
        a, b, da, db = hidden[run]
        hidden[run] = _wrap_angle(a), _wrap_angle(b), clamp(da, -4 * pi, 4 * pi), clamp(db, -9 * pi, 9 * pi)
        at_goal[run] = -cos(a) - cos(a + b) > 1.0
        rewards[run] = 0.0 if at_goal[run] else -1.0


@kernel
def _fixed_horizon_acrobot(
    hidden: Array, controls: Array, noise: Array, streams: Array, rewards: Array, terminated: Array
) -> None:
    _acrobot(hidden, controls, noise, streams, rewards, terminated)
    terminated[:] = False


@kernel
def _observe_acrobot(hidden: Array, observations: Array) -> None:
    for run in range(len(hidden)):
        a, b, da, db = hidden[run]
        observations[run] = cos(a), sin(a), cos(b), sin(b), da, db


@kernel
def _cartpole(
    hidden: Array, controls: Array, noise: Array, streams: Array, rewards: Array, terminated: Array
) -> None:
    for run in range(len(hidden)):
        x, speed, angle, spin = hidden[run]
        force = (controls[run, 0] + 0.05 * spin * spin * sin(angle)) / 1.1
        alpha = (9.8 * sin(angle) - cos(angle) * force) / (2 / 3 - 0.05 * cos(angle) ** 2 / 1.1)
        accel = force - 0.05 * alpha * cos(angle) / 1.1
        hidden[run] = x + 0.02 * speed, speed + 0.02 * accel, angle + 0.02 * spin, spin + 0.02 * alpha
        add_noise(hidden, noise, streams, run)
        terminated[run] = abs(hidden[run, 0]) > 2.4 or abs(hidden[run, 2]) > MAX_POLE_ANGLE
        rewards[run] = 1.0


@kernel
def _move_car(hidden: Array, force: float, goal: float, noise: Array, streams: Array, run: int) -> bool:
    """Move the run's car, and say whether it has reached the goal."""
    hidden[run, 1] = clamp(hidden[run, 1] + force - 0.0025 * cos(3 * hidden[run, 0]), -0.07, 0.07)
    hidden[run, 0] += hidden[run, 1]
    add_noise(hidden, noise, streams, run)
    x = clamp(hidden[run, 0], -1.2, 0.6)
    hidden[run] = x, clamp(hidden[run, 1], 0.0 if x == -1.2 else -0.07, 0.07)
    return x >= goal and hidden[run, 1] >= 0


@kernel
def _car(
    hidden: Array, controls: Array, noise: Array, streams: Array, rewards: Array, terminated: Array
) -> None:
    for run in range(len(hidden)):
        terminated[run] = _move_car(hidden, 0.001 * controls[run, 0], 0.5, noise, streams, run)
        rewards[run] = -1.0


@kernel
def _continuous_car(
    hidden: Array, controls: Array, noise: Array, streams: Array, rewards: Array, terminated: Array
) -> None:
    for run in range(len(hidden)):
        force = 0.0015 * clamp(controls[run, 0], -1.0, 1.0)
        terminated[run] = _move_car(hidden, force, 0.45, noise, streams, run)
        rewards[run] = 100.0 * terminated[run] - 0.1 * controls[run, 0] ** 2


@kernel
def _pendulum(
    hidden: Array, controls: Array, noise: Array, streams: Array, rewards: Array, terminated: Array
) -> None:
    for run in range(len(hidden)):
        (angle, spin), torque = hidden[run], clamp(controls[run, 0], -2.0, 2.0)
        rewards[run] = -(_wrap_angle(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2)
        spin = clamp(spin + 0.05 * (15 * sin(angle) + 3 * torque), -8.0, 8.0)
        hidden[run] = angle + 0.05 * spin, spin
        add_noise(hidden, noise, streams, run)
        hidden[run, 1] = clamp(hidden[run, 1], -8.0, 8.0)


@kernel
def _observe_pendulum(hidden: Array, observations: Array) -> None:
    for run in range(len(hidden)):
        observations[run] = cos(hidden[run, 0]), sin(hidden[run, 0]), hidden[run, 1]


ACROBOT = EnvDynamics(
    _acrobot,
    _observe_acrobot,
    start=[(-0.1, 0.1)] * 4,
    columns=dict.fromkeys(["cos_1", "sin_1", "cos_2", "sin_2"], UNIT)
    | {"spin_1": (-4 * pi, 4 * pi), "spin_2": (-9 * pi, 9 * pi)},
    choices=[[-1], [0], [1]],
)
CARTPOLE = EnvDynamics(
    _cartpole,
    observe_all,
    start=[(-0.05, 0.05)] * 4,
    columns={
        "position": (-4.8, 4.8),
        "speed": (-inf, inf),
        "angle": (-2 * MAX_POLE_ANGLE, 2 * MAX_POLE_ANGLE),
        "spin": (-inf, inf),
    },
    choices=[[-10], [10]],
)
MOUNTAIN_CAR = EnvDynamics(
    _car,
    observe_all,
    start=[(-0.6, -0.4), (0, 0)],
    columns={"position": (-1.2, 0.6), "speed": (-0.07, 0.07)},
    choices=[[-1], [0], [1]],
)
CONTINUOUS_CAR = replace(MOUNTAIN_CAR, advance=_continuous_car, choices=None, controls=[UNIT])
PENDULUM = EnvDynamics(
    _pendulum,
    _observe_pendulum,
    start=[(-pi, pi), UNIT],
    columns={"cos": UNIT, "sin": UNIT, "spin": (-8, 8)},
    controls=[(-2, 2)],
)

FIXED_HORIZON_ACROBOT = replace(ACROBOT, advance=_fixed_horizon_acrobot)

# Jeeva bounds the noise by a tenth of each variable; these stay below a tenth of its spread under random
# actions. A binned action is the middle of its bin.
NOISY_CARTPOLE = replace(CARTPOLE, noise=(0.005, 0.02, 0.005, 0.03))
NOISY_MOUNTAIN_CAR = replace(MOUNTAIN_CAR, noise=(0.005, 0.0005))
NOISY_CONTINUOUS_CAR = replace(
    NOISY_MOUNTAIN_CAR, advance=_continuous_car, choices=[[-0.75], [-0.25], [0.25], [0.75]]
)
NOISY_PENDULUM = replace(PENDULUM, noise=(0.02, 0.1), controls=None, choices=[[-1.5], [-0.5], [0.5], [1.5]])

# Compiled equivalents of Gymnasium's own environments, by their entry points.
COMPILED_ENVS = {
    "gymnasium.envs.classic_control.acrobot:AcrobotEnv": ACROBOT,
    "gymnasium.envs.classic_control.cartpole:CartPoleEnv": CARTPOLE,
    "gymnasium.envs.classic_control.mountain_car:MountainCarEnv": MOUNTAIN_CAR,
    "gymnasium.envs.classic_control.continuous_mountain_car:Continuous_MountainCarEnv": CONTINUOUS_CAR,
    "gymnasium.envs.classic_control.pendulum:PendulumEnv": PENDULUM,
}
