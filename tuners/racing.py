"""Racing: candidates run in rounds, and a paired test stops those that fall behind. It needs no Ray.

Every decision waits for a fixed set of runs and reads no others. So the result depends neither on the number
of workers nor on the order in which they finish, and replaying a journal resumes the search.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tuners.jobs import CONFIRM, SEARCH, Job, JobQueue, Progress, Run, make_cells, mean_of_runs
from tuners.outcome import Ending, Outcome
from tuners.plan import Plan, Rule
from tuners.ranking import order, rank, score_tables
from tuners.rules import mean_score
from tuners.sources import CandidateSource, list_candidates
from tuners.space import Space
from tuners.uncertainty import CONFIDENCE, paired_upper_bound

# For the estimate of the runs left: the share of candidates that survive the first round, and each later one.
_FIRST_SURVIVAL, _SURVIVAL = 0.3, 0.65
# A gain below this share of the gap between the best and the median candidate is not worth more runs.
_NEGLIGIBLE = 0.02
# A few runs can all be unusually bad, so stopping a candidate that early takes more evidence.
_FEW_RUNS, _EARLY_CONFIDENCE = 10, 0.975


def survivors(runs: Sequence[Run], rule: str | Rule) -> list[int]:
    """The leader, and then the candidates that may still beat it by a margin that matters.

    Nothing is remembered between rounds, so a stopped candidate can return when the leader changes.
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


def _make_source(space: Space, plan: Plan, finished: Sequence[Run]) -> CandidateSource:
    if plan.search != "optuna":
        return CandidateSource(list_candidates(space, plan))
    from tuners.optuna_source import OptunaSource  # Optuna is slow to import

    return OptunaSource(space, plan, {run.candidate: run.params for run in finished if run.stage == SEARCH})


class Race(JobQueue):
    """The jobs of a search: a round for every candidate, more for survivors, and fresh seeds for finalists.

    With `plan.racing` off, every candidate gets every round.
    """

    def __init__(self, space: Space, plan: Plan, finished: Sequence[Run] = ()) -> None:
        super().__init__([], finished)
        self.plan = plan
        self._source = _make_source(space, plan, finished)
        self._rounds = [make_cells(plan.seed, SEARCH, plan.copies, runs) for runs in plan.rounds]
        self._confirm_cells = make_cells(plan.seed, CONFIRM, plan.copies, range(plan.confirm_runs))
        self._first_jobs: list[Job] = []  # each candidate's first round
        self._rounds_given = [1] * self._source.count  # by candidate
        self._pending: list[Job] = []  # the jobs that the next decision waits for
        self._decided: list[Run] = []  # the runs that earlier decisions waited for
        self._ending: Ending | None = None
        self._coroutine = self._run()
        next(self._coroutine, None)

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
        if self.finished or self._pending[0].stage == CONFIRM:
            return None
        means = {job.candidate: mean_of_runs(self.cache.found(job)) for job in self._pending}
        for _, candidate in sorted((-mean, c) for c, mean in means.items() if mean is not None):
            job = self._next_job_of(candidate)
            for part in job.split() if self.plan.single_runs else [job]:
                if claimed := self._claim(part):
                    return claimed
        return None

    def record(self, runs: Sequence[Run]) -> None:
        super().record(runs)
        next(self._coroutine, None)

    def outcome(self, cut_short: Ending = "unfinished") -> Outcome:
        runs = self._decided or self._first_round_so_far()
        return Outcome(rank(runs, self.plan), list(runs), self._ending or cut_short, self._source.count)

    def progress(self) -> Progress:
        so_far = super().progress()
        if self.finished or self._pending[0].stage == CONFIRM:
            return so_far
        left = float(so_far.left + (self._source.count - len(self._first_jobs)) * len(self._rounds[0]))
        alive = float(len(self._pending) if self._decided else self._source.count)
        given = max(self._rounds_given[job.candidate] for job in self._pending)
        for later, cells in enumerate(self._rounds[given:], start=given):
            if self.plan.racing:
                alive = max(alive * (_FIRST_SURVIVAL if later == 1 else _SURVIVAL), min(alive, 2))
            left += alive * len(cells)
        return Progress(so_far.done, round(left + min(self.plan.finalists, alive) * len(self._confirm_cells)))

    def _run(self) -> Iterator[None]:
        """The whole search as a coroutine: it yields wherever it must wait for runs."""
        yield from self._run_first_round()
        racing = self.plan.racing
        confirmed: set[int] = set()
        while True:
            alive = survivors(self._decided, self.plan.rule) if racing else range(self._source.count)
            self._pending = []
            if len(alive) > 1 or not racing:
                for candidate in alive:
                    if self._rounds_given[candidate] < len(self._rounds):
                        self._pending.append(self._next_job_of(candidate))
                        self._rounds_given[candidate] += 1
            if not self._pending and self._confirm_cells:
                # Not the end yet: if a finalist diverges now, the race opens again.
                shortlist = [s.candidate for s in self.outcome().shortlist[: self.plan.finalists]]
                self._pending = [self._confirmation_of(c) for c in shortlist if c not in confirmed]
                confirmed.update(shortlist)
            if not self._pending:
                break
            self._request(self._pending)
            yield from self._await_pending()
        settled = racing and len(alive) == 1
        self._ending = "diverged" if not self.has_result else "settled" if settled else "complete"

    def _run_first_round(self) -> Iterator[None]:
        self._pending = self._first_jobs
        told = asked = 0
        for candidate in range(self._source.count):
            while told < self._source.scores_needed(candidate):
                self._request(self._first_jobs[asked:])
                asked = candidate
                while self.cache.missing(self._first_jobs[told]).cells:
                    yield
                # The first round's cells are the same for all, so this stays comparable and never changes.
                self._source.tell(mean_of_runs(self.cache.found(self._first_jobs[told])))
                told += 1
            self._first_jobs.append(Job(candidate, self._source.ask(candidate), SEARCH, self._rounds[0]))
        self._request(self._first_jobs[asked:])
        yield from self._await_pending()

    def _await_pending(self) -> Iterator[None]:
        while not super().finished:
            yield
        self._decided += self.runs(self._pending)

    def _request(self, jobs: Sequence[Job]) -> None:
        self._requested_runs += sum(len(job.cells) for job in jobs)
        self._unfinished += jobs
        if self.plan.single_runs:
            # Cell by cell, so that a time budget finds many candidates begun and not a few finished.
            turns = [(turn, single) for job in jobs for turn, single in enumerate(job.split())]
            jobs = [single for _, single in sorted(turns, key=lambda pair: pair[0])]
        self._unassigned += jobs

    def _next_job_of(self, candidate: int) -> Job:
        if self._rounds_given[candidate] < len(self._rounds):
            return replace(self._first_jobs[candidate], cells=self._rounds[self._rounds_given[candidate]])
        return self._confirmation_of(candidate)

    def _confirmation_of(self, candidate: int) -> Job:
        return replace(self._first_jobs[candidate], stage=CONFIRM, cells=self._confirm_cells)

    def _first_round_so_far(self) -> list[Run]:
        """The largest complete table of candidates by cells, so that it ranks fairly, and diverged runs."""
        found = [self.cache.found(job) for job in self._first_jobs]
        stable = [runs for runs in found if all(run.score is not None for run in runs)]
        block: list[Run] = []
        for width in range(1, len(self._rounds[0]) + 1):
            cells = self._rounds[0][:width]
            whole = [runs[:width] for runs in stable if tuple(run.cell for run in runs[:width]) == cells]
            block = max(block, [run for runs in whole for run in runs], key=len)
        copies = {run.copy for run in block} or range(self.plan.copies)
        return block + [run for runs in found for run in runs if run.score is None and run.copy in copies]
