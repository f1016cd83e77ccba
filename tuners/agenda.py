"""The jobs that are still to be done."""

from collections import deque
from collections.abc import Iterable, Sequence

from tuners.jobs import Cell, Job, Ledger, Run
from tuners.plan import Progress


class Agenda:
    """Jobs to be done, handed out once each, less the runs that are already finished."""

    def __init__(self, jobs: Iterable[Job], finished: Iterable[Run]) -> None:
        self.ledger = Ledger(finished)
        self.wanted = list(jobs)
        self._queue = deque(self.wanted)
        self._awaited = deque(self.wanted)
        self._handed_out: set[tuple[int, str, Cell]] = set()

    @property
    def finished(self) -> bool:
        while self._awaited and not self.ledger.missing(self._awaited[0]).cells:
            self._awaited.popleft()
        return not self._awaited

    @property
    def has_result(self) -> bool:
        """Whether a time budget may end the work now."""
        return True

    def next_job(self) -> Job | None:
        """None while all that is left is running."""
        while self._queue:
            if job := self._claim(self._queue.popleft()):
                return job
        return None

    def work_ahead(self) -> Job | None:
        """A job that may be wanted later, for a worker that would otherwise idle."""
        return None

    def record(self, runs: Sequence[Run]) -> None:
        self.ledger.add(runs)

    def progress(self) -> Progress:
        left = sum(len(self.ledger.missing(job).cells) for job in self._awaited)
        return Progress(sum(len(job.cells) for job in self.wanted) - left, left)

    def runs(self, jobs: Iterable[Job]) -> list[Run]:
        return [run for job in jobs for run in self.ledger.found(job)]

    def _claim(self, job: Job) -> Job | None:
        job = self.ledger.missing(job)
        keys = {(job.candidate, job.stage, cell) for cell in job.cells}
        if keys <= self._handed_out:
            return None
        self._handed_out |= keys
        return job
