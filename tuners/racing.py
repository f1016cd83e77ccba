"""The course of a search, without Ray: which runs come next, and what they add up to.

Every decision waits for a fixed set of runs and reads no others. So the result depends neither on the number
of workers nor on the order in which they finish, and replaying a journal resumes the search.
"""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from tuners.jobs import CONFIRM, SEARCH, Cell, Job, JobQueue, Progress, Run, make_cells
from tuners.outcome import Ending, Outcome
from tuners.plan import Plan, Rule
from tuners.ranking import order, rank, score_tables
from tuners.rules import mean_score
from tuners.sources import make_source
from tuners.space import Space
from tuners.uncertainty import CONFIDENCE, paired_upper_bound

# For the estimate of the runs left: the share of candidates that survive the first round, and each later one.
_FIRST_SURVIVAL, _SURVIVAL = 0.3, 0.65
# A gain below this share of the gap between the best and the median candidate is not worth more runs.
_NEGLIGIBLE = 0.02
# A few runs can all miss a candidate's good side, so stopping it that early takes more evidence.
_FEW_RUNS, _EARLY_CONFIDENCE = 10, 0.975


def survivors(runs: Sequence[Run], rule: str | Rule) -> list[int]:
    """The leader, and then the candidates that may still beat it by a margin that matters.

    Nothing is remembered between rounds, so a stopped candidate returns if the one that beat it falls.
    """
    table, _ = score_tables(runs)
    if not len(table.stable):
        return []
    leader, *others = order(table, rule)[: len(table.stable)]
    means = np.sort(mean_score(table.seed_adjusted()))
    # The better of two middle candidates: the worse may have blown up without quite diverging.
    margin = _NEGLIGIBLE * (means[(len(means) - 1) // 2] - means[0])
    confidence = np.where(table.counts < _FEW_RUNS, _EARLY_CONFIDENCE, CONFIDENCE)
    gains = table.scores - table.scores[leader]
    rivals = [row for row in others if paired_upper_bound(gains[row], confidence[row]) > margin]
    return [table.candidates[row] for row in [leader, *rivals]]


class Race(JobQueue):
    """A first round for every candidate, more for those in contention, and fresh seeds for the finalists."""

    def __init__(self, space: Space, plan: Plan, finished: Sequence[Run] = ()) -> None:
        super().__init__([], finished)
        self.plan = plan
        known = {run.candidate: run.params for run in finished if run.stage == SEARCH}
        self._source = make_source(space, plan, known)
        self._rounds = [make_cells(plan.seed, SEARCH, plan.copies, runs) for runs in plan.rounds]
        self._fresh = make_cells(plan.seed, CONFIRM, plan.copies, range(plan.confirm_runs))
        self._first: list[Job] = []  # each candidate's first round
        self._depth: list[int] = []  # how many rounds each has been given
        self._step: list[Job] = []  # what the next decision waits for
        self._decided: list[Run] = []  # the runs of the steps before it
        self._ending: Ending | None = None
        self._course = self._run_course()
        next(self._course, None)

    @property
    def finished(self) -> bool:
        return self._ending is not None

    @property
    def has_result(self) -> bool:
        return self.outcome().best is not None

    def speculative_job(self) -> Job | None:
        """The job that the next decision is likeliest to want.

        Its runs wait in the cache, and count only if a decision asks for them.
        """
        if self.finished or self._step[0].stage == CONFIRM:
            return None
        means = {job.candidate: self._mean(job) for job in self._step}
        hopeful = sorted((-mean, candidate) for candidate, mean in means.items() if mean is not None)
        for _, candidate in hopeful:
            job = self._next_job_of(candidate)
            for part in job.split() if self.plan.single_runs else [job]:
                if claimed := self._claim(part):
                    return claimed
        return None

    def record(self, runs: Sequence[Run]) -> None:
        super().record(runs)
        next(self._course, None)

    def outcome(self, cut_short: Ending = "unfinished") -> Outcome:
        runs = self._decided or self._first_round_so_far()
        return Outcome(rank(runs, self.plan), list(runs), self._ending or cut_short, self._source.count)

    def progress(self) -> Progress:
        step = super().progress()
        if self.finished or self._step[0].stage == CONFIRM:
            return step
        left = float(step.left + (self._source.count - len(self._first)) * len(self._rounds[0]))
        racers = float(len(self._step) if self._decided else self._source.count)
        depth = max(self._depth[job.candidate] for job in self._step)
        for later, cells in enumerate(self._rounds[depth:], start=depth):
            if self.plan.racing:
                racers = max(racers * (_FIRST_SURVIVAL if later == 1 else _SURVIVAL), min(racers, 2))
            left += racers * len(cells)
        return Progress(step.done, round(left + min(self.plan.finalists, racers) * len(self._fresh)))

    def _run_course(self) -> Iterator[None]:
        """Pauses wherever runs are awaited."""
        yield from self._meet_candidates()
        confirmed: set[int] = set()
        while True:
            racers = list(range(len(self._first)))
            if self.plan.racing:
                racers = survivors(self._decided, self.plan.rule)
            self._step = []
            if len(racers) > 1 or not self.plan.racing:
                for candidate in racers:
                    if self._depth[candidate] < len(self._rounds):
                        self._step.append(self._next_job_of(candidate))
                        self._depth[candidate] += 1
            if not self._step and self._fresh:
                # Not the end yet: if a finalist diverges now, the race opens again.
                shortlist = [s.candidate for s in self.outcome().shortlist[: self.plan.finalists]]
                self._step = [self._job(c, CONFIRM, self._fresh) for c in shortlist if c not in confirmed]
                confirmed.update(shortlist)
            if not self._step:
                break
            self._want(self._step)
            yield from self._finish_step()
        settled = self.plan.racing and len(racers) == 1
        self._ending = "diverged" if not self.has_result else "settled" if settled else "complete"

    def _meet_candidates(self) -> Iterator[None]:
        self._step = self._first
        told = asked = 0
        for candidate in range(self._source.count):
            while told < self._source.waits_for(candidate):
                self._want(self._first[asked:])
                asked = candidate
                while self.cache.missing(self._first[told]).cells:
                    yield
                # The first round's cells are the same for all, so this stays comparable and never changes.
                self._source.tell(self._mean(self._first[told]))
                told += 1
            self._first.append(Job(candidate, self._source.ask(candidate), SEARCH, self._rounds[0]))
            self._depth.append(1)
        self._want(self._first[asked:])
        yield from self._finish_step()

    def _finish_step(self) -> Iterator[None]:
        while not super().finished:
            yield
        self._decided += self.runs(self._step)

    def _want(self, jobs: Sequence[Job]) -> None:
        self.wanted += jobs
        self._awaited += jobs
        if self.plan.single_runs:
            # Cell by cell, so that a time budget finds many candidates begun and not a few finished.
            turns = [(turn, single) for job in jobs for turn, single in enumerate(job.split())]
            jobs = [single for _, single in sorted(turns, key=lambda pair: pair[0])]
        self._queue += jobs

    def _next_job_of(self, candidate: int) -> Job:
        if self._depth[candidate] < len(self._rounds):
            return self._job(candidate, SEARCH, self._rounds[self._depth[candidate]])
        return self._job(candidate, CONFIRM, self._fresh)

    def _job(self, candidate: int, stage: str, cells: tuple[Cell, ...]) -> Job:
        return Job(candidate, self._first[candidate].params, stage, cells)

    def _mean(self, job: Job) -> float | None:
        """Of the job's finished runs; None if there are none, or one diverged."""
        runs = self.cache.found(job)
        scores = [run.score for run in runs if run.score is not None]
        return fmean(scores) if runs and len(scores) == len(runs) else None

    def _first_round_so_far(self) -> list[Run]:
        """The largest block of candidates and cells in which every run has finished, or else divergences."""
        found = [self.cache.found(job) for job in self._first]
        stable = [runs for runs in found if all(run.score is not None for run in runs)]
        blocks = []
        for width in range(1, len(self._rounds[0]) + 1):
            cells = self._rounds[0][:width]
            whole = [runs[:width] for runs in stable if tuple(run.cell for run in runs[:width]) == cells]
            blocks.append([run for runs in whole for run in runs])
        block = max(blocks, key=len)
        copies = {run.copy for run in block} or range(self.plan.copies)
        return block + [run for runs in found for run in runs if run.score is None and run.copy in copies]
