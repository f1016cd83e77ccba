"""What a study's folder shows now, also while it runs. Reading takes no lock and changes no result."""

from dataclasses import replace
from pathlib import Path

from raycal.records import About, NoPick, StudyResult
from raycal.report.writing import SURVEY, write_report
from raycal.study.stages import ONLINE_STAGES, Design, JournalReader, run_stages
from raycal.study.storage.folder import JOURNAL, MANIFEST, read_json, read_manifest, read_result
from raycal.study.storage.journal import Journal
from raycal.study.storage.study_file import read_study_file, to_yaml
from raycal.study.verdict.conclusion import conclude

PRIVATE = ("address", "checkpoints")  # may hold a password, and a report gets passed around


def result_so_far(folder: Path) -> StudyResult | NoPick:
    """The content of result.json if it is of all the journal's runs, and otherwise what they show so far."""
    manifest, runs = read_manifest(folder), Journal(folder / JOURNAL).runs
    if manifest.get("concluded") == len(runs) and (folder / "result.json").exists():
        return read_result(folder)
    if "course" not in manifest:  # the models are not fitted yet
        return NoPick(None, "unfinished", [])
    about = About.from_data(manifest["about"], folder / MANIFEST)
    design = Design.from_data(manifest["course"])
    stages = run_stages(design, JournalReader(runs))
    if stages.outcome.best is None:
        return NoPick(about, stages.outcome.ending, stages.outcome.candidates)
    if stages.missing - set(ONLINE_STAGES):  # the search has ended, and a schedule's replay has not
        stages.outcome = replace(stages.outcome, ending="unfinished")
    return conclude(about, design, stages)


def redraw_report(folder: Path) -> StudyResult | NoPick:
    """Hand the folder's contents to the report, and return the result that it shows."""
    result, settings = result_so_far(folder), None
    if (folder / "study.yaml").exists():
        given = read_study_file(folder / "study.yaml")
        settings = to_yaml({name: value for name, value in given.items() if name not in PRIVATE})
    write_report(folder, result, read_json(folder / SURVEY) if (folder / SURVEY).exists() else None, settings)
    return result
