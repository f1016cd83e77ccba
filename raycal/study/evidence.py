"""Fitting and choosing a study's models, and measuring what its verdict needs of them and of the log."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from raycal.models.model import Model
from raycal.quality.actions import action_coverage, action_freedom
from raycal.quality.holdout import held_out_error, usual_exit
from raycal.quality.outcomes import count_outcomes
from raycal.report.terminal import Terminal
from raycal.report.words import listed
from raycal.study.auto import AUTO, choose
from raycal.study.fitting import fit_model
from raycal.study.folder import read_manifest
from raycal.study.setup import Setup


def chosen_models(
    setup: Setup, out: Path, terminal: Terminal, resuming: bool
) -> tuple[list[Model], dict[str, Any]]:
    """The models to run in, and the evidence on them. A resumed study keeps the choice that its runs had."""
    study, auto = setup.study, setup.study.model == [AUTO]
    evidence = read_manifest(out).get("about", {}).get("evidence") if resuming else None
    wanted = [model for model in setup.models if evidence is None or model.kind in _used(evidence)]
    models = [fit_model(model, study, out, terminal, resuming) for model in wanted]
    evidence = evidence or gather(models, auto, study.seed)
    if auto:
        terminal.say(f"Model: auto chose {listed(_used(evidence))}")
        for kind in evidence["kinds"]:
            terminal.say(f"  - {kind['kind']} {kind['why']}")
    return [model for model in models if model.kind in _used(evidence)], evidence


def gather(models: list[Model], auto: bool, seed: int) -> dict[str, Any]:
    """Plain JSON data."""
    log, task = models[0].log, models[0].task
    errors = [None if m.copies == 1 or m.kind == "replay" else held_out_error(m, seed) for m in models]
    evidence = {
        "auto": auto,
        "kinds": choose(models, errors, auto),
        "transitions": log.transitions,
        **dict.fromkeys(["episode_length", "forfeit", "actions", "outcomes", "exit"]),
    }
    if task.form == "prediction":
        return evidence | {"rows": models[0].fewest_playable}
    exits = (usual_exit(model, seed) for model in models if model.kind in _used(evidence))
    return evidence | {
        "episode_length": None if log.continuing else log.transitions / log.episodes,
        "forfeit": task.lowest_reward if log.continuing else task.forfeit_reward,
        "actions": {
            "discrete": log.discrete,
            "coverage": action_coverage(log),
            "freedom": action_freedom(log, task.scaling),
        },
        "outcomes": count_outcomes(log),
        "exit": next(filter(None, exits), None),
    }


def _used(evidence: dict[str, Any]) -> list[str]:
    return [kind["kind"] for kind in evidence["kinds"] if kind["used"]]
