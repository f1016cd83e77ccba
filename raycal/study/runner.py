"""Making a study's missing runs on Ray, with their progress shown and each trial journalled."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from raycal.report.terminal import Terminal
from raycal.report.words import duration
from raycal.study.journal import Journal
from raycal.study.stages import ONLINE_STAGES, Course, Reader
from raycal.study.trial import Trial
from tuners.jobs import Job, Ledger, Run
from tuners.outcome import Outcome
from tuners.pbt import train_population
from tuners.plan import Execution, Progress
from tuners.resources import count_workers
from tuners.search import evaluate, search


class Runner(Reader):
    def __init__(
        self,
        trial: Trial,
        journal: Journal,
        execution: Execution,
        terminal: Terminal,
        deadline: float | None,
        checkpoints: str | Path,
        shared_checkpoints: bool,
    ) -> None:
        """`deadline` is the end of the time budget on the monotonic clock."""
        super().__init__(journal.runs)
        self.trial, self.journal, self.terminal = trial, journal, terminal
        self.execution, self.deadline = execution, deadline
        self.storage, self.shared = checkpoints, shared_checkpoints
        self._has_pick = False

    def search(self, course: Course, title: str) -> Outcome:
        if self._out_of_time():
            return super().search(course, title)
        with self._stage(title) as execution:
            return search(self.trial, course.space, course.plan, execution, list(self.finished))

    def evolve(self, course: Course, intervals: int) -> Outcome:
        with self._stage("Training the population") as execution:
            return train_population(
                self.trial.member,
                course.space,
                course.plan,
                execution,
                list(self.finished),
                intervals=intervals,
                storage=self.storage,
                shared=self.shared,
                frozen=course.frozen,
            )

    def evaluate(self, jobs: list[Job], title: str) -> list[Run]:
        ledger = Ledger(self.finished)
        missing = sum(len(ledger.missing(job).cells) for job in jobs)
        if not missing or self._out_of_time():
            return super().evaluate(jobs, title)
        if jobs[0].stage in ONLINE_STAGES:
            steps = self.trial.steps_of(jobs[0])
            self.terminal.say(
                f"Online validation takes {missing * steps:,} real steps: {missing} runs of {steps:,}."
            )
        with self._stage(title) as execution:
            return evaluate(self.trial, jobs, execution, list(self.finished))

    def _out_of_time(self) -> bool:
        """The first stage runs however late it is, since a study needs a pick."""
        return self._has_pick and self.deadline is not None and time.monotonic() >= self.deadline

    @contextmanager
    def _stage(self, title: str) -> Iterator[Execution]:
        began, known, workers = time.monotonic(), len(self.finished), count_workers(self.execution)
        budget = None if self.deadline is None else max(0.0, self.deadline - began)
        trials, warm, warmed = 0, began, known

        def on_finish(runs: list[Run]) -> None:
            nonlocal trials, warm, warmed
            self.journal.record(runs)
            trials += 1
            if trials == workers:  # each worker's first trial also pays for its start
                warm, warmed = time.monotonic(), len(self.finished)

        with self.terminal.bar(title) as update:

            def on_progress(progress: Progress) -> None:
                remark = ""
                if trials:
                    elapsed = time.monotonic() - began
                    # The first trials are timed from the start, beside others that have not ended yet.
                    left = progress.left * elapsed / (len(self.finished) - known) * min(trials / workers, 1)
                    if steady := trials >= 2 * workers:
                        left = progress.left * (time.monotonic() - warm) / (len(self.finished) - warmed)
                    left = left if budget is None else min(left, max(0, budget - elapsed))
                    remark = (
                        f"{progress.done:,} runs done, {'about' if steady else 'up to'} {duration(left)} left"
                    )
                update(progress.done / max(1, progress.done + progress.left), remark)

            yield replace(self.execution, time_budget=budget, on_finish=on_finish, on_progress=on_progress)
        self._has_pick = True
