"""Dispatching a `JobQueue` to Ray Tune, through a Searcher that makes one trial of each job."""

from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from tuners.jobs import Job, JobQueue, Objective, Run
from tuners.plan import Execution
from tuners.session import TuneSession
from tuners.worker import Worker, worker_died_error


class SearchTrial(Worker):
    def step(self) -> dict[str, Any]:
        job = self.config["job"]
        return {"done": True, **self.attempt(job, lambda objective: objective(job))}


class JobSearcher(Searcher):
    """Hands out the queue's jobs, and retries a job if its worker dies."""

    def __init__(self, queue: JobQueue, session: TuneSession) -> None:
        super().__init__()
        self.queue, self.session = queue, session
        self.running: dict[str, Job] = {}
        self.to_retry: deque[Job] = deque()
        self.deaths: Counter[str] = Counter()

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        if len(self.running) >= self.session.max_trials:
            return None
        job = self.to_retry.popleft() if self.to_retry else self.queue.next_job()
        if job is None and len(self.running) < self.session.workers:
            job = self.queue.speculative_job()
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
        self.to_retry.append(job)
        if self.deaths[repr(job)] > self.session.execution.retries:
            self.session.failure = worker_died_error(job, self.deaths[repr(job)])

    def _record(self, runs: list[Run]) -> None:
        self.queue.record(runs)
        self.session.execution.report(self.queue.progress())

    def save(self, checkpoint_path: str) -> None:
        """Nothing to save: the journal's runs rebuild the queue."""


class _OldestFirstScheduler(FIFOScheduler):
    """Gives a free actor to the oldest trial that has none.

    Tune's default also gives it to a trial whose own is starting, and ends that one: with short trials, a
    second worker would never get going.
    """

    def __init__(self, session: TuneSession) -> None:
        super().__init__()
        self.session = session
        self.trials: list[Trial] = []  # those that wait for an actor, oldest first

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self.session.attach(tune_controller, trial)
        self.trials.append(trial)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        self.trials = [t for t in self.trials if t.status == Trial.PENDING and not self.session.has_actor(t)]
        return next(iter(self.trials), None)


def run_queue(
    objective: Objective, queue: JobQueue, execution: Execution, out_of_time: Callable[[], bool]
) -> None:
    """Run the queue to its end, or until the time budget is spent and there is a result."""
    session = TuneSession(execution, lambda: queue.finished or (out_of_time() and queue.has_result))
    searcher, scheduler = JobSearcher(queue, session), _OldestFirstScheduler(session)
    session.run(SearchTrial, objective, search_alg=searcher, scheduler=scheduler, num_samples=-1)
