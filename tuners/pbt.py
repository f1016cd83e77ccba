"""Population-based training (PBT) on Ray Tune's scheduler. `tuners.population` makes its decisions."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import pyarrow.fs
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import PopulationBasedTraining
from ray.tune.search import BasicVariantGenerator

from tuners.errors import SetupError, SharedStorageError
from tuners.jobs import Job, Run
from tuners.outcome import Outcome
from tuners.plan import Execution, Plan
from tuners.population import Population, stage
from tuners.resources import live_nodes
from tuners.session import TuneSession
from tuners.space import Params, parse_space
from tuners.worker import Worker, worker_died_error


class PopulationMember(Protocol):
    """What PBT trains: a learner with a run in each cell of the job that it was built from."""

    def advance(self) -> Iterable[float | None]:
        """Learn for one interval, and give each cell's score in it."""

    def save(self, folder: Path) -> None: ...

    def load(self, folder: Path) -> None: ...

    def retune(self, params: Params) -> None:
        """Take these hyperparameters. Called after every `load`, which may bring back the donor's."""


def train_population(
    build: Callable[[Job], PopulationMember],
    space: Mapping[str, Any],
    plan: Plan,
    execution: Execution | None = None,
    finished: Sequence[Run] = (),
    *,
    intervals: int,
    storage: str | Path,
    shared: bool = False,
    frozen: Collection[str] = (),
) -> Outcome:
    """Train `plan.trials` members, and return the winner's schedule.

    `storage` is a folder or bucket for this training's checkpoints alone, and `shared` says that every node
    can reach it. A clone inherits the `frozen` hyperparameters, such as a network's shape, unchanged.
    """
    execution = execution or Execution()
    out_of_time = execution.start_clock()
    population = Population(parse_space(space), plan, intervals, frozen, finished)
    execution.report(population.progress())
    deaths, done = 0, -1

    def should_end() -> bool:
        return population.finished or (out_of_time() and population.interval > 0)

    while not should_end():
        session = TuneSession(execution, should_end)
        require_shared_storage(storage, shared=shared, elastic=execution.elastic)
        checkpoints = Checkpoints(storage)
        checkpoints.require_latest(population)
        try:
            session.run(
                MemberTrial,
                (build, checkpoints),
                checkpoints.uri,
                scheduler=PbtScheduler(population, session, checkpoints),
                search_alg=_EndlessGenerator(),
                config={"member": tune.grid_search(list(range(population.size)))},
            )
        except _WorkerDied:
            # Tune's own retry loses track of the intervals. Starting again from the journal cannot.
            deaths = deaths + 1 if population.progress().done == done else 1
            done = population.progress().done
            if deaths > execution.retries:
                raise worker_died_error("a member", deaths) from None
    return population.outcome("time-budget")


def require_shared_storage(storage: str | Path, *, shared: bool, elastic: bool) -> None:
    """Refuse a local folder on a cluster that has several nodes, or is `elastic` and may get them."""
    if not (shared or "://" in str(storage)) and (elastic or len(live_nodes()) > 1):
        raise SharedStorageError("PBT on several nodes needs a folder or bucket that all of them can reach.")


class Checkpoints:
    """A folder per interval and member. Each is complete before its runs reach the journal."""

    def __init__(self, storage: str | Path) -> None:
        if "://" in str(storage):
            self.uri = str(storage)
            self.files, self.root = pyarrow.fs.FileSystem.from_uri(self.uri)
        else:
            self.uri = self.root = str(Path(storage).resolve())
            self.files = pyarrow.fs.LocalFileSystem()

    def save(self, learner: PopulationMember, interval: int, member: int) -> None:
        path = self._path(interval, member)
        with TemporaryDirectory() as folder:
            learner.save(Path(folder))
            self.files.create_dir(path)
            pyarrow.fs.copy_files(folder, path, destination_filesystem=self.files, use_threads=False)

    def load(self, learner: PopulationMember, interval: int, member: int) -> None:
        with tune.Checkpoint(self._path(interval, member), self.files).as_directory() as folder:
            learner.load(Path(folder))

    def require_latest(self, population: Population) -> None:
        needed = self._path(population.interval - 1, 0)
        if population.interval and self.files.get_file_info(needed).type == pyarrow.fs.FileType.NotFound:
            raise SetupError(
                f"PBT cannot resume without its checkpoint {needed}. Restore it, or start afresh."
            )

    def delete_before(self, interval: int) -> None:
        stale = {stage(earlier) for earlier in range(interval)}
        for folder in self.files.get_file_info(pyarrow.fs.FileSelector(self.root)):
            if folder.base_name in stale:
                self.files.delete_dir(folder.path)

    def _path(self, interval: int, member: int) -> str:
        return f"{self.root}/{stage(interval)}/member-{member}"


class MemberTrial(Worker):
    """One interval of one member. All that it needs is in its config, and nothing in Tune's checkpoint."""

    def step(self) -> dict[str, Any]:
        interval, parent = self.config["position"]  # the interval, and whose checkpoint it starts from
        member = self.config["member"]
        job = Job(member, self.config["params"], stage(interval), self.config["cells"])

        def advance(payload: tuple[Callable[[Job], PopulationMember], Checkpoints]) -> list[Run]:
            build, checkpoints = payload
            learner = build(job)
            if interval:
                checkpoints.load(learner, interval - 1, parent)
                learner.retune(job.params)
            runs = job.runs(learner.advance())
            checkpoints.save(learner, interval, member)
            return runs

        return {"journalled": True} if self.config["journalled"] else self.attempt(job, advance)

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Tune asks for one whenever it pauses a trial."""

    def load_checkpoint(self, checkpoint: Any) -> None: ...


class _WorkerDied(Exception):
    """Ends a Tune run, so that training starts again from the finished runs."""


class _EndlessGenerator(BasicVariantGenerator):
    """Tune ends the actors of paused trials once its search is over, which for PBT is from the start."""

    def is_finished(self) -> bool:
        return False


class PbtScheduler(PopulationBasedTraining):
    """Ray's synchronous PBT, which pauses and resumes the members. The population decides who clones whom.

    Ray's own choices use the global random state, let mutations leave their bounds, and keep NaN members.
    Its cloning needs Tune's checkpoints, and one that is lost would leave a member out of step for good.
    """

    def __init__(self, population: Population, session: TuneSession, checkpoints: Checkpoints) -> None:
        super().__init__(
            time_attr="training_iteration",
            metric="training_iteration",  # required, but unused: members are ranked across the copies
            mode="max",
            perturbation_interval=1,
            custom_explore_fn=lambda config: config,
            log_config=False,
            synch=True,
        )
        self.population, self.session, self.checkpoints = population, session, checkpoints
        self.intervals: Counter[Trial] = Counter()  # that each trial has ended in this run of Tune

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self.session.attach(tune_controller, trial)
        self._start_interval(trial)
        super().on_trial_add(tune_controller, trial)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict) -> str:
        if "journalled" not in result:
            self.session.accept(result, self._record)
        if self.session.failure or self.population.finished:
            return self.NOOP
        self.intervals[trial] += 1
        return super().on_trial_result(tune_controller, trial, {"training_iteration": self.intervals[trial]})

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        self.session.failure = self.session.failure or _WorkerDied()

    def _record(self, runs: list[Run]) -> None:
        self.population.record(runs)
        self.checkpoints.delete_before(self.population.interval - 1)
        self.session.execution.report(self.population.progress())

    def _checkpoint_or_exploit(self, trial: Trial, *arguments: Any, **keywords: Any) -> None:
        """Ray calls this for every trial, once all of them have ended an interval."""
        self._start_interval(trial)

    def _start_interval(self, trial: Trial) -> None:
        population, member = self.population, trial.config["member"]
        job, position = population.job(member), (population.interval, population.starts[-1][member].parent)
        config = {"member": member, "params": job.params, "cells": job.cells, "label": str(job)}
        trial.set_config(config | {"position": position, "journalled": bool(population.done(member))})
