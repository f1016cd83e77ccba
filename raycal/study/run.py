"""One study from its settings to its result."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from raycal.errors import InputError, StudyError
from raycal.report.terminal import Terminal
from raycal.report.words import counted
from raycal.study import manifest
from raycal.study.conclusion import conclude
from raycal.study.evidence import chosen_models
from raycal.study.fitting import local_device, pretrained_weights
from raycal.study.folder import claim, fingerprint, update_manifest
from raycal.study.join import find_cluster, lasting
from raycal.study.journal import Journal
from raycal.study.memory import require_room_here
from raycal.study.outputs import keep_inputs, write_results
from raycal.study.pool import Pool
from raycal.study.redraw import keep_report, keep_survey
from raycal.study.result import Result
from raycal.study.setup import Setup, plan_for, set_up
from raycal.study.study import Study
from tuners.errors import SetupError, TrialError
from tuners.plan import Plan
from tuners.sources import count_candidates


def run_study(study: Study) -> Result:
    deadline = None if study.time_budget is None else time.monotonic() + study.time_budget
    terminal = Terminal(study.quiet)
    with _plain_errors():
        address = find_cluster(study.address)
        setup = set_up(study)
        if not address:
            require_room_here(setup)
            if local_device(study) != study.device:
                raise InputError("--device cuda needs a GPU, and torch finds none here. Use --device cpu.")
        identity = manifest.identity(setup)
        out = lasting((study.out or Path("runs", f"study-{fingerprint(identity)[:8]}")).expanduser())
        with claim(out, identity, manifest.budget(setup)) as journal:
            terminal.log(setup.log)
            result = _conduct(setup, address, journal, terminal, deadline)
    terminal.summary(result)
    terminal.say(f"Results are in {out}")
    return Result(out, result)


def _conduct(
    setup: Setup, address: str | None, journal: Journal, terminal: Terminal, deadline: float | None
) -> dict[str, Any]:
    """Fit, tune and conclude, in a folder that is this study's."""
    from raycal.study.execution import run_on_ray  # Ray takes a while to import

    out, resuming = journal.path.parent, bool(journal.runs)
    keep_inputs(setup, out)
    models, evidence = chosen_models(setup, out, terminal, resuming)
    course = manifest.course_of(setup, plan_for(setup.plan, models))
    _announce(setup, course.plan, journal, terminal)
    kinds = [{"kind": model.kind, "copies": model.copies} for model in models]
    about = manifest.describe(setup, out) | {"models": kinds, "evidence": evidence}
    update_manifest(out, about=about, course=manifest.course_to_data(course))
    keep_survey(setup, models, out)
    weights = pretrained_weights(setup, out, terminal, resuming)
    shared = {"models": Pool(models), "online": setup.online, "weights": weights}
    findings, about["halves"] = run_on_ray(setup, address, course, shared, journal, terminal, deadline)
    if findings.outcome.best is None:
        keep_report(out)
        raise StudyError(
            f"Every one of the {len(findings.outcome.candidates)} candidates diverged, so there is no pick. "
            "Search lower step sizes."
        )
    result = conclude(about, course, findings)
    write_results(out, result, course, findings, setup.agent.deployable(result["best_params"]))
    update_manifest(out, about=about, concluded=len(journal.runs), budget=manifest.budget(setup))
    keep_report(out)
    return result


def _announce(setup: Setup, plan: Plan, journal: Journal, terminal: Terminal) -> None:
    search = setup.study.search or plan.search
    terminal.say(
        f"Study: {setup.agent.name}, {search} search over {count_candidates(setup.space, plan)} candidates, "
        f"each with up to {counted(plan.runs, 'run')} of {setup.steps:,} steps in each of "
        f"{plan.copies} copies"
    )
    if journal.runs:
        terminal.say(f"Resuming: {len(journal.runs):,} runs are done already")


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
