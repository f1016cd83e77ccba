"""The files that a user takes from a study's folder."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from raycal.files import csv_text, write_text
from raycal.records import Conditions, Params, StudyResult
from raycal.study.stages import ONLINE_STAGES, SCHEDULE_STAGES, StageResults
from raycal.study.storage.folder import write_json
from raycal.study.storage.study_file import to_yaml
from tuners.space import Space

NOT_PLAIN = (
    "# YAML holds no classes or tuples: pass raycal.Result.load(folder).best_arguments to the agent.\n"
)


def write_results(out: Path, result: StudyResult, space: Space, stages: StageResults) -> None:
    from tuners.optuna_source import save_study

    write_text(out / "runs.csv", _to_csv(_run_rows(result, stages)))
    negate = not result.metric.higher_is_better
    save_study(stages.outcome.candidates, space, out / "optuna.db", out.resolve().name, negate=negate)
    write_json(out / "result.json", result.to_data())


def best_yaml(conditions: Conditions, best: Params, arguments: Params) -> str:
    """A learning rate holds only for what it was tuned with, so the file says what that was.

    `best` is the pick in plain values, and `arguments` is the same as the agent takes it.
    """
    tuned = f"# Tuned for runs of {conditions.steps:,} steps"
    tuned += f" of {conditions.period_s:g} s" if conditions.period_s else ""
    tuned += ", on observations scaled by scaling.json" if conditions.scaling else ", in the log's own units"
    tuned += ", with its features of the past" if conditions.past else ""
    tuned += f", starting from {conditions.weights}" if conditions.weights else ""
    return f"{tuned}.\n{'' if arguments == best else NOT_PLAIN}{to_yaml(best)}"


def _run_rows(result: StudyResult, stages: StageResults) -> list[dict[str, Any]]:
    rows = []
    for run in [*stages.outcome.runs, *(stages.fixed.runs if stages.fixed else []), *stages.runs]:
        online, (model, copy) = run.stage in ONLINE_STAGES, divmod(run.copy, result.models[0].copies)
        measured = {
            "stage": run.stage,
            "model": None if online else result.models[model].kind,
            "copy": None if online else copy,
            "seed": run.seed,
            "score": None if run.score is None else result.metric.sign * run.score,
            "diverged": run.score is None,
            "outside": run.details.get("outside"),
        }
        params = run.params["schedule"][0] if run.stage in SCHEDULE_STAGES else run.params
        rows.append(flat_row({"candidate": run.candidate}, params, measured))
    return rows


def flat_row(before: dict[str, Any], params: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """A table's row with a column per hyperparameter; one whose name is taken becomes `params.NAME`."""
    named = {f"params.{name}" if name in before | after else name: value for name, value in params.items()}
    return before | named | after


def _to_csv(rows: list[dict[str, Any]]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, list | dict):
            return json.dumps(value, ensure_ascii=False)
        return csv_text(value) if isinstance(value, str) else value

    cells = [{cell(name): cell(value) for name, value in row.items()} for row in rows]
    return pd.DataFrame(cells, dtype=object).to_csv(index=False, lineterminator="\n")
