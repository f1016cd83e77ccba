"""One call of `tune.run` that prints nothing, reuses its actors, can stop at once, and leaves no files."""

import logging
import os
import shutil
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.experiment import Trial

from tuners.errors import TrialError
from tuners.jobs import Run
from tuners.plan import Execution
from tuners.resources import count_workers, trial_resources, workers_now
from tuners.worker import Worker

_RECOUNT_SECONDS = 2
_MAX_TASK_NAMES = 1000  # Ray keeps about 40 kB of metrics for each
_KEPT_TRIALS = 100
_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a table even at verbosity 0
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # the caller's journal does this job
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}


class _StopTune(Exception):
    """Ends Tune's loop without its wait for running trials, and without a snapshot of every trial."""


class TuneSession(tune.Callback):
    """Runs Tune until `should_end`, a failure or Ctrl-C."""

    def __init__(self, execution: Execution, should_end: Callable[[], bool]) -> None:
        self.execution = execution
        self.should_end = should_end
        self.workers = count_workers(execution)
        self.failure: BaseException | None = None
        self._controller: Any = None
        self._cached_actors = 0  # how many Tune may keep while they are idle
        self._counted_at = time.monotonic()
        self._running: dict[Trial, tuple[float, str]] = {}
        self._names: set[str] = set()

    def run(self, worker: type[Worker], payload: Any, storage: str | None = None, **options: Any) -> None:
        """`storage` is for Tune's checkpoints, and `options` go to Tune."""
        name = self.execution.name
        trainable = type(worker.__name__, (worker,), {"study": name, "payload": [ray.put(payload)]})
        context = ray.get_runtime_context()
        ray_folder = Path(context.get_temp_dir(), context.get_session_name())  # goes with Ray after a kill -9
        with _quiet(), self._deferred_interrupt(), TemporaryDirectory(dir=ray_folder) as scratch:
            try:
                # Tuner.fit would pickle the searcher, and with it the caller's journal and progress bar.
                tune.run(
                    trainable,
                    name=f"tune-{uuid.uuid4().hex[:8]}",
                    storage_path=storage or scratch,
                    resources_per_trial=tune.PlacementGroupFactory([trial_resources(self.execution)]),
                    trial_dirname_creator=lambda trial: trial.trial_id,
                    callbacks=[self],
                    reuse_actors=True,
                    raise_on_failed_trial=False,
                    verbose=0,
                    **options,
                )
            except _StopTune:
                pass
            finally:
                self._remove_files()
        if self.failure:
            raise self.failure

    @property
    def max_trials(self) -> int:
        """How many trials Tune may hold. Those without a worker are the demand that an autoscaler sees."""
        return (self.execution.workers or 2 * self.workers) if self.execution.elastic else self.workers

    def attach(self, controller: Any, trial: Trial) -> None:
        """Call this from a scheduler's `on_trial_add`: only schedulers are given Tune's controller."""
        self._controller = controller._tune_controller
        # Tune ends all idle actors but one, and a new one takes seconds to import the objective.
        self._controller._actor_cache.increase_max(
            trial.placement_group_factory, by=self.workers - self._cached_actors
        )
        self._cached_actors = self.workers

    def has_actor(self, trial: Trial) -> bool:
        """Whether the trial has an actor, even one that is still starting."""
        actor = self._controller._trial_to_actor.get(trial)
        return actor is not None and self._controller._actor_manager.is_actor_started(actor)

    def accept(self, result: dict[str, Any], record: Callable[[list[Run]], None]) -> None:
        """Journal a trial's runs, and only then count them."""
        with self.defer_errors():
            if "failure" in result:
                raise TrialError(result["failure"])
            if self.execution.on_finish:
                self.execution.on_finish(result["runs"])
            record(result["runs"])

    @contextmanager
    def defer_errors(self) -> Iterator[None]:
        """Keep an exception for `run` to raise as it is. Tune would wrap it, or take it for the trial's."""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            self.failure = self.failure or error

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Any, **info: Any) -> None:
        label = trial.config["label"]
        self._running[trial] = time.monotonic(), label
        # An actor keeps its first name, so the dashboard finds a candidate by the name of this empty task.
        name = f"{self.execution.name}: {label}"
        if name in self._names or len(self._names) < _MAX_TASK_NAMES:
            self._names.add(name)
            trial.temporary_state.ray_actor.__ray_ready__.options(name=name).remote()

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict, **_: Any
    ) -> None:
        self._running.pop(trial, None)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._running.pop(trial, None)

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Any, **info: Any) -> None:
        for folder in (trial.storage.trial_driver_staging_path, trial.storage.trial_working_directory):
            shutil.rmtree(folder, ignore_errors=True)

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        limit = self.execution.trial_timeout
        with self.defer_errors():
            self._forget_old_trials(trials)
            if time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
                self.workers, self._counted_at = workers_now(self.execution), time.monotonic()
            for started, label in self._running.values():
                if limit is not None and time.monotonic() - started > limit:
                    raise TrialError(
                        f"The trial of {label} was stopped at its time limit of {limit:g} s. "
                        "Look for a hang, or raise the limit."
                    )
            if not self.failure and not self.should_end():
                return
        if self._controller:
            for actor, _ in self._controller._actor_manager._live_actors_to_ray_actors_resources.values():
                ray.kill(actor)
        raise _StopTune

    def _forget_old_trials(self, trials: list[Trial]) -> None:
        """Tune would keep every trial in memory to the end. `trials` is its own list."""
        if len(trials) > 2 * _KEPT_TRIALS:
            old = self._controller._stopped_trials.intersection(trials[:-_KEPT_TRIALS])
            trials[:] = [trial for trial in trials if trial not in old]
            self._controller._stopped_trials -= old
            self._controller._trials_to_cache -= old

    def _remove_files(self) -> None:
        if self._controller:
            storage = self._controller._storage
            storage.syncer.wait()
            storage.storage_filesystem.delete_dir(storage.experiment_fs_path)
            staging = Path(storage.experiment_driver_staging_path).parent
            shutil.rmtree(staging, ignore_errors=True)
            with suppress(OSError):  # another search that began in the same second may still use it
                staging.parent.rmdir()

    @contextmanager
    def _deferred_interrupt(self) -> Iterator[None]:
        """Ctrl-C waits for the end of Tune's step, a tenth of a second, so that its actors are released."""

        def interrupt(*_: Any) -> None:
            if isinstance(self.failure, KeyboardInterrupt):
                raise KeyboardInterrupt
            self.failure = KeyboardInterrupt()

        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                    stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, interrupt))
                if hasattr(signal, "SIGUSR1"):  # Tune takes this one, and never gives it back
                    stack.callback(signal.signal, signal.SIGUSR1, signal.getsignal(signal.SIGUSR1) or 0)
            yield


@contextmanager
def _quiet() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, _ENVIRONMENT))
        for logger in map(logging.getLogger, ("ray.tune", "ray.train", "ray.air")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield
