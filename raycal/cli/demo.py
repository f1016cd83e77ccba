"""The study that `raycal tune` runs when it is given no log."""

from typing import Any

import click

from raycal.errors import InputError
from raycal.logs.options import LogOptions
from raycal.study.study import Study

ENVIRONMENT = "CartPole-v1"
LOG_STEPS = 5000
SETTINGS: dict[str, Any] = {"steps": 4000, "runs": 4, "online": ENVIRONMENT}
SETTINGS["collect"] = {"env": ENVIRONMENT, "steps": LOG_STEPS}
PARAMS = {"lr": [1e-5, 1e-4, 1e-3, 1e-2, 1e-1]}


def demo_study(**overrides: Any) -> Study:
    """DQN's learning rate, tuned on a small simulated log and validated in the environment that made it."""
    if of_a_log := [name for name in overrides if name in LogOptions.model_fields]:
        raise InputError(f"--{of_a_log[0].replace('_', '-')} describes a log. Name the log with --log.")
    if not overrides.get("quiet"):
        click.echo(
            f"No log was given, so this is the example: {LOG_STEPS:,} simulated steps of {ENVIRONMENT}."
        )
    params = PARAMS if overrides.get("agent", "dqn") == "dqn" else {}
    return Study(**{**SETTINGS, "params": params, **overrides})
