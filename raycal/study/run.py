"""One study from its settings to its result."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from raycal.errors import InputError, StudyError
from raycal.report.terminal import Terminal
from raycal.study import manifest
from raycal.study.conclusion import conclude
from raycal.study.evidence import chosen_models
from raycal.study.fitting import pretrained_weights
from raycal.study.folder import claim, fingerprint, update_manifest
from raycal.study.join import find_cluster, has_autoscaler, lasting, require_a_node, several_nodes
from raycal.study.journal import Journal
from raycal.study.memory import require_room_here, require_room_in_store, reserved_bytes
from raycal.study.outputs import keep_inputs, write_results
from raycal.study.pool import Pool
from raycal.study.redraw import keep_report, keep_survey
from raycal.study.result import Result
from raycal.study.setup import Setup, plan_for, set_up
from raycal.study.stages import Course, Findings, follow
from raycal.study.study import Study
from tuners.errors import SetupError, TrialError
from tuners.plan import Execution
from tuners.sources import count_candidates


def run_study(study: Study) -> Result:
    deadline = None if study.time_budget is None else time.monotonic() + study.time_budget
    terminal = Terminal(study.quiet)
    with _plain_errors():
        address = find_cluster(study.address)
        setup = set_up(study)
        if not address:
            require_room_here(setup)
        identity = manifest.identity(setup)
        out = lasting((study.out or Path("runs", f"study-{fingerprint(identity)[:8]}")).expanduser())
        with claim(out, identity) as journal:
            for partial in (*out.glob(".*.[0-9]*.partial"), *out.glob("models/.*.partial")):
                partial.unlink()  # left by a kill in mid-write
            _announce(setup, journal, terminal)
            keep_inputs(setup, out)
            resuming = bool(journal.runs)
            models, evidence = chosen_models(setup, out, terminal, resuming)
            course = manifest.course_of(setup, plan_for(setup.plan, models))
            about = manifest.describe(setup, out) | {
                "models": [{"kind": m.kind, "copies": m.copies} for m in models],
                "evidence": evidence,
            }
            update_manifest(out, about=about, course=manifest.course_to_data(course))
            keep_survey(setup, models, out)
            weights = pretrained_weights(setup, out, terminal, resuming)
            shared = {"models": Pool(models), "online": setup.online, "weights": weights}
            findings, about["halves"] = _run_on_ray(
                setup, address, course, shared, journal, terminal, deadline
            )
            if findings.outcome.best is None:
                keep_report(out)
                raise StudyError(
                    f"Every one of the {len(findings.outcome.candidates)} candidates diverged, so there is "
                    "no pick. Search lower step sizes."
                )
            result = conclude(about, course, findings)
            write_results(out, result, course, findings, setup.agent.deployable(result["best_params"]))
            update_manifest(out, about=about, concluded=len(journal.runs))
            keep_report(out)
    terminal.summary(result)
    terminal.say(f"Results are in {out}")
    return Result(out, result)


def _announce(setup: Setup, journal: Journal, terminal: Terminal) -> None:
    log, plan, study = setup.log, setup.plan, setup.study
    terminal.say(
        f"Log: {log.transitions:,} transitions in {log.episodes:,} episodes, {len(log.columns)} observations"
    )
    terminal.say(
        f"Study: {setup.agent.name}, {study.search or plan.search} search over "
        f"{count_candidates(setup.space, plan)} candidates, up to {plan.runs * plan.copies} runs of {setup.steps:,} steps each"
    )
    if journal.runs:
        terminal.say(f"Resuming: {len(journal.runs):,} runs are done already")


def _run_on_ray(
    setup: Setup,
    address: str | None,
    course: Course,
    shared: dict[str, Any],
    journal: Journal,
    terminal: Terminal,
    deadline: float | None,
) -> tuple[Findings, list[dict[str, Any]] | None]:
    from raycal.study.cluster import connect
    from raycal.study.code import own_projects
    from raycal.study.halves import TrialWithHalves, errors_by_half
    from raycal.study.runner import Runner
    from raycal.study.store import share
    from raycal.study.watch import PATIENCE

    study, out = setup.study, journal.path.parent
    name = out.resolve().name
    with connect(address, study.cpus, study.dashboard) as cluster, ExitStack() as stack:
        require_room_in_store(shared)
        store = stack.enter_context(share(name, shared, [] if cluster.private else own_projects()))
        if cluster.dashboard:
            token = f" (its token is in {cluster.token_file})" if cluster.token_file else ""
            terminal.say(f"Ray dashboard: {cluster.dashboard}{token}")
        work = setup.agent, setup.task, setup.scoring, setup.steps, study.intervals, study.device
        trial = TrialWithHalves(store, *work, study=name, patience=None if study.trial_timeout else PATIENCE)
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
            f"{study.checkpoints}/{name}-{fingerprint(manifest.identity(setup))}"
            if study.checkpoints
            else out / "checkpoints"
        )
        runner = Runner(trial, journal, execution, terminal, deadline, storage, bool(study.checkpoints))
        findings = follow(course, runner)
        if setup.task.form != "prediction":
            return findings, None
        return findings, errors_by_half(
            setup.models[0], course.plan, findings.fixed or findings.outcome, runner
        )


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise InputError(str(error)) from None
    except TrialError as error:
        raise StudyError(str(error)) from None
    except OSError as error:
        raise StudyError(
            f"{error}. Finished trials are kept: fix this, and run the same command again."
        ) from error
