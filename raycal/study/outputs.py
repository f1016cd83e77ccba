"""The files that a user takes from a study's folder."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from raycal.agents.scaled import save_scaling
from raycal.files import write_text
from raycal.study.conclusion import run_rows
from raycal.study.file import to_yaml
from raycal.study.folder import write_json
from raycal.study.manifest import resolved_settings
from raycal.study.result import Result, to_csv
from raycal.study.setup import Setup
from raycal.study.stages import Course, Findings


def keep_inputs(setup: Setup, out: Path) -> None:
    """Write the resolved study file and the scaling."""
    write_text(out / "study.yaml", to_yaml(resolved_settings(setup)))
    save_scaling(setup.task, out / "scaling.json", setup.log)


def write_results(
    out: Path, result: dict[str, Any], course: Course, findings: Findings, best: dict[str, Any]
) -> None:
    from tuners.optuna_source import save_study

    write_text(out / "runs.csv", to_csv(run_rows(result, course, findings)))
    write_text(
        out / "best.yaml", _conditions(result["conditions"]) + _caveat(out, result, best) + to_yaml(best)
    )
    negate = not result["metric"]["higher_is_better"]
    save_study(
        findings.outcome.candidates, course.space, out / "optuna.db", out.resolve().name, negate=negate
    )
    write_json(out / "result.json", result)


def _caveat(out: Path, result: dict[str, Any], best: dict[str, Any]) -> str:
    if Result(out, result).best_arguments == best:
        return ""
    return "# YAML holds no classes or tuples: pass raycal.Result.load(folder).best_arguments to the agent.\n"


def _conditions(conditions: dict[str, Any]) -> str:
    """A learning rate holds only for what it was tuned with, so best.yaml says what that was."""
    lines = [f"Tuned for runs of {conditions['steps']:,} steps"]
    if conditions["period_s"]:
        lines[0] += f" of {conditions['period_s']:g} s"
    lines.append(
        "on observations scaled by scaling.json" if conditions["scaling"] else "in the log's own units"
    )
    if conditions["weights"]:
        lines.append(f"starting from {conditions['weights']}")
    return f"# {', '.join(lines)}.\n"
