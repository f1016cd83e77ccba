"""Writing a study's report, and the data of its figures, into the study's folder."""

import json
import logging
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from raycal.agents.scoring import Scoring
from raycal.errors import InputError
from raycal.files import write_text
from raycal.logs.log import Log
from raycal.models.model import Model
from raycal.records import FORMAT, NoPick, StudyResult

PAGE = "report.html"
SURVEY = Path("models", "survey.json")


def write_report(folder: Path, result: StudyResult | NoPick, survey: Any, settings: str | None) -> None:
    from raycal.report.study_page import study_page  # Matplotlib is slow to import

    page = study_page(folder.resolve().name, result, survey, settings)
    try:
        write_text(folder / PAGE, page)
    except OSError as error:
        raise InputError(f"Cannot write {folder / PAGE}: {error.strerror}.") from None


def try_survey(
    out: Path, log: Log, later: Log | None, models: Sequence[Model], scoring: Scoring, seed: int
) -> None:
    with _optional_file(out / SURVEY, "The report will lack its figures of the log and the models"):
        from raycal.report.survey import survey  # slow to import, and a redraw does without it

        data = survey(log, later, models, scoring, seed)
        write_text(out / SURVEY, json.dumps({"format": FORMAT} | data, allow_nan=False))


def try_report(out: Path, draw: Callable[[Path], object]) -> None:
    again = shlex.join(["raycal", "report", str(out)])
    with _optional_file(out / PAGE, f"{PAGE} could not be drawn (to try again: {again})"):
        draw(out)


@contextmanager
def _optional_file(path: Path, consequence: str) -> Iterator[None]:
    """A file whose failure must not cost a study its results, nor leave an earlier one to pass for it."""
    try:
        path.unlink(missing_ok=True)
        yield
    except Exception as error:
        logging.getLogger("raycal").warning("%s: %s: %s", consequence, type(error).__name__, error)
