"""Putting a study on Ray: the cluster, the shared models, and each trial's resources."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from raycal.errors import InputError
from raycal.report.terminal import Terminal
from raycal.study import manifest
from raycal.study.cluster import connect
from raycal.study.code import own_projects
from raycal.study.folder import fingerprint
from raycal.study.halves import TrialWithHalves, errors_by_half
from raycal.study.join import has_autoscaler, require_a_node, several_nodes
from raycal.study.journal import Journal
from raycal.study.memory import require_room_in_store, reserved_bytes
from raycal.study.runner import Runner
from raycal.study.setup import Setup
from raycal.study.stages import Course, Findings, tune, validate
from raycal.study.store import share
from raycal.study.watch import PATIENCE
from tuners.plan import Execution


def run_on_ray(
    setup: Setup,
    address: str | None,
    course: Course,
    shared: dict[str, Any],
    journal: Journal,
    terminal: Terminal,
    deadline: float | None,
) -> tuple[Findings, list[dict[str, Any]] | None]:
    """The findings and, for prediction, the leaders' errors on each half of the log."""
    study, out = setup.study, journal.path.parent
    name = out.resolve().name
    with connect(address, study.cpus, study.dashboard) as cluster, ExitStack() as stack:
        require_room_in_store(shared)
        store = stack.enter_context(share(name, shared, [] if cluster.private else own_projects()))
        if cluster.dashboard:
            token = f" (its token is in {cluster.token_file})" if cluster.token_file else ""
            terminal.say(f"Ray dashboard: {cluster.dashboard}{token}")
        work = setup.agent, setup.task, setup.scoring, setup.steps, study.intervals, study.device
        patience = None if study.trial_timeout else PATIENCE
        trial = TrialWithHalves(store, *work, name, patience, online_steps=setup.online_steps)
        execution = Execution(
            name,
            gpus=1 if study.device == "cuda" else 0,
            memory=reserved_bytes(setup),
            workers=study.cpus,
            elastic=bool(address) or has_autoscaler(),
            trial_timeout=study.trial_timeout,
        )
        if study.search == "pbt" and not study.checkpoints and several_nodes():
            raise InputError(
                "PBT on several nodes needs a place that all of them share. Give a path or bucket with "
                "--checkpoints, or use --search optuna, which needs none."
            )
        require_a_node(execution, terminal.say)
        storage = (
            f"{study.checkpoints}/{name}-{fingerprint([str(out.resolve()), manifest.identity(setup)])}"
            if study.checkpoints
            else out / "checkpoints"
        )
        runner = Runner(trial, journal, execution, terminal, deadline, storage, bool(study.checkpoints))
        findings, halves = tune(course, runner), None
        if setup.task.form == "prediction":
            halves = errors_by_half(setup.models[0], course.plan, findings.fixed or findings.outcome, runner)
        return validate(course, runner, findings), halves
