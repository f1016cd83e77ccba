"""`raycal tune`."""

from typing import Any

import click

from raycal.cli.demo import demo_study
from raycal.cli.flags import flags
from raycal.study.settings import StudySettings
from raycal.study.study import Study


@click.command("tune", short_help="Find the hyperparameters to deploy.")
@click.argument("study_file", required=False)
@flags(StudySettings)
def command(study_file: str | None, **given: Any) -> None:
    """Tune an agent in models of a log, and say which hyperparameters to deploy.

    Flags override STUDY_FILE. With neither a file nor --log, the built-in example runs.
    """
    if study_file:
        study = Study.from_file(study_file, **given)
    elif "log" in given or "collect" in given:
        study = Study(**given)
    else:
        study = demo_study(**given)
    study.run()
