"""Making a study's missing runs on Ray, with their progress shown and each trial journalled."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from raycal.report.formatting import duration
from raycal.report.terminal import Terminal
from raycal.study.stages import ONLINE_STAGES, Design, JournalReader
from raycal.study.storage.journal import Journal
from raycal.study.trials.trial import Trial
from tuners import pbt
from tuners.jobs import Job, Progress, Run, RunCache
from tuners.outcome import Outcome
from tuners.plan import Execution
from tuners.resources import count_workers
from tuners.search import evaluate, search


class Placement(NamedTuple):
    address: str | None  # of the cluster to join
    deadline: float | None  # the end of the time budget, on the monotonic clock
    memory: int  # bytes that a trial needs
    checkpoints: str | Path  # where PBT keeps them
    shared: bool  # whether every node can reach that place


class RayExecutor(JournalReader):
    def __init__(
        self, trial: Trial, journal: Journal, execution: Execution, terminal: Terminal, placement: Placement
    ) -> None:
        super().__init__(journal.runs)
        self.trial, self.journal, self.terminal = trial, journal, terminal
        self.execution, self.placement, self.deadline = execution, placement, placement.deadline
        self._has_pick = False

    def search(self, design: Design, title: str) -> Outcome:
        if self._out_of_time():
            return super().search(design, title)
        with self._stage(title) as execution:
            return search(self.trial, design.space, design.plan, execution, list(self.finished))

    def train_population(self, design: Design, intervals: int) -> Outcome:
        with self._stage("Training the population") as execution:
            return pbt.train_population(
                self.trial.member,
                design.space,
                design.plan,
                execution,
                list(self.finished),
                intervals=intervals,
                storage=self.placement.checkpoints,
                shared=self.placement.shared,
                frozen=design.frozen,
            )

    def evaluate(self, jobs: list[Job], title: str) -> list[Run]:
        cache = RunCache(self.finished)
        missing = sum(len(cache.missing(job).cells) for job in jobs)
        if not missing or self._out_of_time():
            return super().evaluate(jobs, title)
        if jobs[0].stage in ONLINE_STAGES:
            steps = self.trial.steps_of(jobs[0])
            cost = f"{missing * steps:,} real steps: {missing} runs of {steps:,}"
            self.terminal.say(f"Online validation takes {cost}.")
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
                    bound = "about" if steady else "up to"
                    remark = f"{progress.done:,} runs done, {bound} {duration(left)} left"
                update(progress.done / max(1, progress.done + progress.left), remark)

            yield replace(self.execution, time_budget=budget, on_finish=on_finish, on_progress=on_progress)
        self._has_pick = True
