"""`raycal tune`."""

from typing import Any

import click

from raycal.cli.flags import flags
from raycal.study.example import example
from raycal.study.study import Study


@click.command("tune", short_help="Find the hyperparameters to deploy.")
@click.argument("study_file", required=False)
@flags(Study)
def command(study_file: str | None, **given: Any) -> None:
    """Tune an agent in models of a log, and say which hyperparameters to deploy.

    Flags override STUDY_FILE. With neither a file nor --log, the built-in example runs.
    """
    if study_file:
        study = Study.from_file(study_file, **given)
    elif "log" in given or "collect" in given:
        study = Study(**given)
    else:
        study = example(**given)
    study.run()
