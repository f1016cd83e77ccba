"""A study's report.html, from its folder alone. Reading takes no lock and changes no result."""

from __future__ import annotations

import json
import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from raycal.errors import InputError
from raycal.files import write_text
from raycal.models.model import Model
from raycal.study.conclusion import conclude
from raycal.study.file import read_study_file, to_yaml
from raycal.study.folder import FORMAT, JOURNAL, read_json, read_manifest
from raycal.study.journal import Journal
from raycal.study.manifest import course_from_data
from raycal.study.setup import Setup
from raycal.study.stages import ONLINE_STAGES, Reader, follow

PAGE = "report.html"
SURVEY = Path("models", "survey.json")
PRIVATE = ("address", "checkpoints")  # may hold a password, and a report gets passed around


def write_report(folder: Path) -> dict[str, Any]:
    """Draw the page, and return the result that it shows."""
    from raycal.report.study import study_page

    result = result_so_far(folder)
    surveyed = read_json(folder / SURVEY) if (folder / SURVEY).exists() else None
    settings = None
    if (folder / "study.yaml").exists():
        given = read_study_file(folder / "study.yaml")
        settings = to_yaml({name: value for name, value in given.items() if name not in PRIVATE})
    page = study_page(folder.resolve().name, result, surveyed, settings)
    try:
        write_text(folder / PAGE, page)
    except OSError as error:
        raise InputError(f"Cannot write {folder / PAGE}: {error.strerror}.") from None
    return result


def result_so_far(folder: Path) -> dict[str, Any]:
    """The content of result.json if it is of all the journal's runs, and otherwise what they show so far."""
    manifest, runs = read_manifest(folder), Journal(folder / JOURNAL).runs
    if manifest.get("concluded") == len(runs) and (folder / "result.json").exists():
        return read_json(folder / "result.json")
    no_pick: dict[str, Any] = {"best_params": None, "ending": "unfinished", "candidates": []}
    if "course" not in manifest:  # the models are not fitted yet
        return no_pick
    course = course_from_data(manifest["course"])
    findings = follow(course, Reader(runs))
    outcome = findings.outcome
    if outcome.best is None:
        failed = [
            {"params": each.params, "runs": each.runs, "diverged": each.diverged}
            for each in outcome.candidates
        ]
        return manifest["about"] | no_pick | {"ending": outcome.ending, "candidates": failed}
    if findings.missing - set(ONLINE_STAGES):  # the search has ended, and a schedule's replay has not
        findings.outcome = replace(outcome, ending="unfinished")
    return conclude(manifest["about"], course, findings)


def keep_survey(setup: Setup, models: Sequence[Model], out: Path) -> None:
    later = setup.online.log if isinstance(setup.online, Model) else None
    with _dispensable(out / SURVEY, "The report will lack its figures of the log and the models"):
        from raycal.study.survey import survey  # slow to import, and a redraw does without it

        data = survey(setup.log, later, models, setup.scoring, setup.study.seed)
        write_text(out / SURVEY, json.dumps({"format": FORMAT} | data, allow_nan=False))


def keep_report(out: Path) -> None:
    again = shlex.join(["raycal", "report", str(out)])
    with _dispensable(out / PAGE, f"{PAGE} could not be drawn (to try again: {again})"):
        write_report(out)


@contextmanager
def _dispensable(path: Path, consequence: str) -> Iterator[None]:
    """A file whose failure must not cost a study its results, nor leave an earlier one to pass for it."""
    try:
        path.unlink(missing_ok=True)
        yield
    except Exception as error:
        logging.getLogger("raycal").warning("%s: %s: %s", consequence, type(error).__name__, error)
