"""`raycal collect`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from raycal.cli.flags import flags
from raycal.collect_options import CollectOptions
from raycal.errors import InputError


@click.command("collect", short_help="Make a log from a Gymnasium environment.")
@click.argument("env")
@click.option("--out", type=Path, required=True, metavar="FILE", help="The log to write: .csv or .parquet.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@flags(CollectOptions)
def command(env: str, out: Path, force: bool, **given: Any) -> None:
    """Log a policy in ENV: a Gymnasium id, like Acrobot-v1 or raycal/PuddleWorld-v0, or file.py:make_env."""
    CollectOptions(**given)

    from raycal.logs.write import WRITERS, write_log
    from raycal.testbeds.collect import collect

    if out.suffix.lower() not in WRITERS:
        raise InputError(f"Cannot write a log to {out}. End its name in {' or '.join(WRITERS)}.")
    if out.is_file() and out.stat().st_size and not force:
        raise InputError(f"{out} exists. Give another --out, or --force to replace it.")
    log = collect(env, **given)
    # A loop's log is written as its historian would export it, and its reward follows from the setpoints.
    write_log(replace(log, rewards=None) if log.reward_expression else log, out)
    episodes = f" in {log.episodes:,} episodes ({log.terminated.sum():,} terminated)"
    made = f"{log.transitions:,} transitions of {env}{'' if log.continuing else episodes}"
    click.echo(f"Wrote {made} to {out}.")
    if log.reward_expression:
        click.echo(f"Read it with {_as_flags(log.preparation['options'])}")


def _as_flags(options: dict[str, Any]) -> str:
    words = []
    for name, values in options.items():
        if isinstance(values, dict):
            values = [f"{k}={v if isinstance(v, str) else '{:g}:{:g}'.format(*v)}" for k, v in values.items()]
        words += [f"--{name} {shlex.quote(value)}" for value in values]
    return " ".join(words)
