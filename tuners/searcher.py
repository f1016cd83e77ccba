"""The Ray Tune Searcher: each job of an agenda becomes one trial."""

from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from tuners.agenda import Agenda
from tuners.jobs import Job, Objective, Run
from tuners.plan import Execution
from tuners.session import Session
from tuners.worker import Worker, lost_worker


class SearchTrial(Worker):
    def step(self) -> dict[str, Any]:
        job = self.config["job"]
        return {"done": True, **self.attempt(job, lambda objective: objective(job))}


class ReconcilingSearcher(Searcher):
    """Hands out the agenda's jobs, and gives a job again if its worker dies."""

    def __init__(self, agenda: Agenda, session: Session) -> None:
        super().__init__()
        self.agenda, self.session = agenda, session
        self.running: dict[str, Job] = {}
        self.again: deque[Job] = deque()
        self.deaths: Counter[str] = Counter()

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        if len(self.running) >= self.session.limit:
            return None
        job = self.again.popleft() if self.again else self.agenda.next_job()
        if job is None and len(self.running) < self.session.workers:
            job = self.agenda.work_ahead()
        if job is None:
            return None
        self.running[trial_id] = job
        return {"job": job, "label": str(job)}

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        job = self.running.pop(trial_id)
        if result is not None and not error:
            self.session.accept(result, self._record)
            return
        self.deaths[repr(job)] += 1
        self.again.append(job)
        if self.deaths[repr(job)] > self.session.execution.retries:
            self.session.failure = lost_worker(job, self.deaths[repr(job)])

    def _record(self, runs: list[Run]) -> None:
        self.agenda.record(runs)
        self.session.execution.report(self.agenda.progress())

    def save(self, checkpoint_path: str) -> None:
        """Nothing to save: the journal's runs rebuild the agenda."""


class _InOrder(FIFOScheduler):
    """Gives a free actor to the oldest trial that has none.

    Tune's default also gives it to a trial whose own is starting, and ends that one: with short trials, a
    second worker would never get going.
    """

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.waiting: list[Trial] = []

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self.session.adopt(tune_controller, trial)
        self.waiting.append(trial)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        self.waiting = [t for t in self.waiting if t.status == Trial.PENDING and not self.session.has_room(t)]
        return next(iter(self.waiting), None)


def work_through(
    objective: Objective, agenda: Agenda, execution: Execution, late: Callable[[], bool]
) -> None:
    """Run the agenda to its end, or until it is `late` and there is a result."""
    session = Session(execution, lambda: agenda.finished or (late() and agenda.has_result))
    searcher = ReconcilingSearcher(agenda, session)
    session.run(SearchTrial, objective, search_alg=searcher, scheduler=_InOrder(session), num_samples=-1)
