"""Running the studies. Whatever is in the folder already is not run again."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path

import click

import raycal
from benchmarks.regret.suite import METHODS, Case
from benchmarks.regret.truth import measure_truth
from raycal.files import write_text
from raycal.study.cluster.local import connect


def study_folder(out: Path, case: Case, method: str) -> Path:
    """A log's studies lie side by side, so that they share their fitted models."""
    return out / case.name / method


def truth_file(out: Path, case: Case) -> Path:
    return out / "truth" / f"{case.name}.json"


def measure(cases: Sequence[Case], methods: Sequence[str], out: Path, cpus: int) -> None:
    (out / "truth").mkdir(parents=True, exist_ok=True)
    with connect(None, cpus, dashboard=False):
        for case in cases:
            log, source = case.load()
            measure_truth(case, log, source, truth_file(out, case))
            for method in methods:
                folder, began = study_folder(out, case, method), time.monotonic()
                if (folder / "result.json").exists():
                    continue
                try:
                    result = raycal.Study(
                        log=log, **case.settings, **METHODS[method], out=folder, quiet=True
                    ).run()
                    found = result.verdict.level
                except (raycal.InputError, raycal.StudyError) as error:
                    found = f"failed: {error}"
                    write_text(folder.with_suffix(".failed"), str(error))
                click.echo(f"{case.name}, {method}: {found}, {time.monotonic() - began:.0f} s")
