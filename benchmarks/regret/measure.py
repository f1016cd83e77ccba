"""Running the studies. Whatever is in the folder already is not run again."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import click
import yaml

import raycal
from benchmarks.regret.suite import CLASSIC, DEFAULT, METHODS, RELEASE, TRUE_RUNS, Case
from benchmarks.regret.truth import random_score
from raycal.files import write_text
from raycal.study.cluster.local import connect


def study_folder(out: Path, case: Case, method: str) -> Path:
    """A log's studies lie side by side, so that they share their fitted models."""
    return out / case.name / method


def failure_file(out: Path, case: Case, method: str) -> Path:
    return out / case.name / f"{method}.failed"


def random_score_file(out: Path, case: Case) -> Path:
    return out / case.name / "random-score.txt"


def measure(cases: Sequence[Case], method: str, out: Path, cpus: int, checkout: Path | None) -> None:
    """The default's study also runs every candidate online, which is the truth for all methods."""
    left = [case for case in cases if not (study_folder(out, case, method) / "result.json").exists()]
    # Another release starts a Ray of its own.
    with connect(None, cpus, dashboard=False) if left and method != RELEASE else nullcontext():
        for case in left:
            began, folder = time.monotonic(), study_folder(out, case, method)
            file = case.source.file(out / "logs" / f"{case.name}.parquet")
            folder.parent.mkdir(parents=True, exist_ok=True)
            try:
                if method == RELEASE:
                    assert checkout is not None
                    _run_release(case, file, folder, cpus, checkout)
                else:
                    _run(case, file, method, out)
                found = raycal.Result.load(folder).verdict.level
            except (raycal.InputError, raycal.StudyError) as error:
                found = f"failed: {error}"
                write_text(failure_file(out, case, method), str(error))
            click.echo(f"{case.name}, {method}: {found}, {time.monotonic() - began:.0f} s", err=True)


def _run(case: Case, file: Path, method: str, out: Path) -> None:
    log, settings = raycal.read_log(file, **case.source.options()), case.settings | METHODS[method]
    if method == DEFAULT:
        settings |= case.source.truth() | {"online_runs": sum(TRUE_RUNS[case.agent])}
        if case.group != CLASSIC:
            write_text(random_score_file(out, case), repr(random_score(log, settings["online"], case.steps)))
    raycal.Study(log=log, **settings, out=study_folder(out, case, method), quiet=True).run()


def _run_release(case: Case, file: Path, folder: Path, cpus: int, checkout: Path) -> None:
    study = folder.with_name(f"{folder.name}.yaml")
    settings = case.settings | case.source.release_options() | {"log": str(file), "out": str(folder)}
    write_text(
        study, yaml.safe_dump(settings | {"cpus": cpus, "dashboard": False, "quiet": True}, sort_keys=False)
    )
    command = [sys.executable, "-m", "raycal.tune", str(study)]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    ended = subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True)
    if ended.returncode:
        raise raycal.StudyError(ended.stderr.strip()[-1000:])
