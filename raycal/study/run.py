"""One study from its settings to its result."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from raycal.agents.scaled import save_scaling
from raycal.errors import InputError, StudyError
from raycal.files import write_text
from raycal.models.model import Arrays, Model
from raycal.quality.agent_past import past_features
from raycal.records import About, HalfErrors
from raycal.report.formatting import counted
from raycal.report.terminal import Terminal
from raycal.report.writing import try_report, try_survey
from raycal.study.cluster.remote import find_cluster, persistent_path
from raycal.study.prepare import identity
from raycal.study.prepare.fitting import Fitter, local_device
from raycal.study.prepare.memory import require_local_memory, trial_bytes
from raycal.study.prepare.run_config import RunConfig
from raycal.study.prepare.setup import design_for, set_up
from raycal.study.result import Result
from raycal.study.settings import StudySettings
from raycal.study.snapshot import redraw_report
from raycal.study.stages import Design, StageResults, tune, validate
from raycal.study.storage.folder import fingerprint, is_scored_differently, lock_folder, update_manifest
from raycal.study.storage.journal import Journal
from raycal.study.storage.outputs import best_yaml, write_results
from raycal.study.storage.study_file import to_yaml
from raycal.study.trials.drift import errors_by_half
from raycal.study.trials.pool import Pool
from raycal.study.verdict.conclusion import conclude
from tuners.errors import SetupError, SharedStorageError, TrialError
from tuners.sources import count_candidates


def run_study(study: StudySettings) -> Result:
    with _plain_errors():
        attempt = StudyRun(study)
        with lock_folder(attempt.out, attempt.identity, attempt.budget) as journal:
            earlier = is_scored_differently(attempt.out, attempt.identity)  # and finished, or it was refused
            result = Result.load(attempt.out) if earlier else attempt.run(journal)
    attempt.terminal.summary(result.record)
    attempt.terminal.say(f"Results are in {result.out}")
    return result


class StudyRun:
    """One attempt at a study. Making it refuses all bad input, and writes nothing."""

    def __init__(self, study: StudySettings) -> None:
        self.study, self.terminal = study, Terminal(study.quiet)
        self.deadline = None if study.time_budget is None else time.monotonic() + study.time_budget
        self.address = find_cluster(study.address)
        self.setup = setup = set_up(study)
        self.memory = trial_bytes(setup.config, setup.space, setup.plan)
        if not self.address:
            require_local_memory(setup.log, self.memory)
            if local_device(study.device) != study.device:
                raise InputError("--device cuda needs a GPU, and torch finds none here. Use --device cpu.")
        self.resolved = identity.resolved_settings(study, setup.config, setup.log, setup.space, setup.plan)
        self.identity = identity.of_settings(study, self.resolved, setup.config.agent, setup.log, setup.plan)
        self.identity |= identity.of_worlds(setup.models[0], setup.later, study.online)
        self.budget = identity.budget(study, setup.space, setup.plan)
        out = study.out or Path("runs", f"study-{fingerprint(self.identity)[:8]}")
        self.out = persistent_path(out.expanduser())

    def run(self, journal: Journal) -> Result:
        """Fit, tune and conclude, in a folder that is this study's."""
        study, setup, config, out = self.study, self.setup, self.setup.config, self.out
        self.terminal.log(setup.log)
        write_text(out / "study.yaml", to_yaml(self.resolved))

        fitter = Fitter(study, out, self.terminal, resuming=bool(journal.runs))
        models, evidence = fitter.fit_and_choose(setup.models)
        if config.agent.scaled and (
            past := past_features(models)
        ):  # a user's own agent gets the log's columns
            config = replace(config, task=replace(config.task, past=past))
            self.terminal.say(f"The agent also sees: {', '.join(past.names)}")
        save_scaling(config.task, out / "scaling.json", setup.log)
        design = design_for(study, config.agent, setup.space, setup.plan, models)
        about = identity.describe(study, config, setup.log, design, evidence, out)
        self._announce(about, design, len(journal.runs))
        update_manifest(out, about=about.to_data(), course=design.to_data(about.reconcile))
        try_survey(out, setup.log, setup.later, models, config.scoring, study.seed)

        weights = setup.pretraining and fitter.pretrained_weights(config, *setup.pretraining)
        stages, halves = self._run_trials(config, models, weights, design, journal)
        if stages.outcome.best is None:
            try_report(out, redraw_report)
            raise StudyError(
                f"Every one of the {len(stages.outcome.candidates)} candidates diverged, so there is no "
                "pick. Search lower step sizes."
            )
        about = about.model_copy(update={"halves": halves})
        result = Result(out, conclude(about, design, stages))
        best = config.agent.deployable(result.best_params)
        write_text(out / "best.yaml", best_yaml(about.conditions, best, result.best_arguments))
        write_results(out, result.record, design.space, stages)
        update_manifest(out, about=about.to_data(), concluded=len(journal.runs), budget=self.budget)
        try_report(out, redraw_report)
        return result

    def _run_trials(
        self, config: RunConfig, models: list[Model], weights: Arrays | None, design: Design, journal: Journal
    ) -> tuple[StageResults, list[HalfErrors] | None]:
        from raycal.study.trials.executor import Placement  # Ray takes a while to import
        from raycal.study.trials.launch import launch

        study, setup, out, halves = self.study, self.setup, self.out, None
        shared = {"models": Pool(models), "online": setup.online, "weights": weights}
        name = f"{out.resolve().name}-{fingerprint([str(out.resolve()), self.identity])}"
        checkpoints = f"{study.checkpoints}/{name}" if study.checkpoints else out / "checkpoints"
        placement = Placement(self.address, self.deadline, self.memory, checkpoints, bool(study.checkpoints))
        with launch(study, config, shared, journal, self.terminal, placement) as executor:
            stages = tune(design, executor)
            if config.task.follows_log:
                halves = errors_by_half(models[0], design.plan, stages.fixed or stages.outcome, executor)
            return validate(design, executor, stages), halves

    def _announce(self, about: About, design: Design, finished: int) -> None:
        plan, conditions = design.plan, about.conditions
        self.terminal.say(
            f"Study: {conditions.agent}, {about.search} search over {count_candidates(design.space, plan)} "
            f"candidates, each with up to {counted(plan.runs, 'run')} of {conditions.steps:,} steps in "
            f"each of {plan.copies} copies"
        )
        if finished:
            self.terminal.say(f"Resuming: {finished:,} runs are done already")


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except SharedStorageError:
        raise InputError(
            "PBT on several nodes needs a place that all of them share. Give a path or bucket with "
            "--checkpoints, or use --search optuna, which needs none."
        ) from None
    except SetupError as error:
        raise InputError(str(error)) from None
    except TrialError as error:
        raise StudyError(str(error)) from None
    except OSError as error:
        raise StudyError(
            f"{error}. Finished trials are kept: fix this, and run the same command again."
        ) from error
