"""The actor in which trials run."""

import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

import ray
from ray import tune

from tuners.errors import TrialError
from tuners.jobs import Job


class Worker(tune.Trainable):
    """An actor that is reused for many trials. Subclasses say what a step does with the shared `payload`."""

    study: str
    payload: list[Any]  # a reference to the caller's function, which a worker loads on first use

    def __repr__(self) -> str:
        return self.study

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def attempt(self, job: Job, work: Callable[[Any], Any]) -> dict[str, Any]:
        """A Tune result that holds the job's runs, or the traceback of what went wrong."""
        label = f"{self.study}: {job}, {job.stage}"
        started = time.monotonic()
        # The dashboard opens an actor's stderr first.
        print(f"{label}: {len(job.cells)} runs started", file=sys.stderr, flush=True)
        try:
            if not hasattr(self, "function"):
                self.function = ray.get(self.payload[0])
            runs = list(work(self.function))
            expected = [(job.candidate, job.stage, cell) for cell in job.cells]
            if [(run.candidate, run.stage, run.cell) for run in runs] != expected:
                raise ValueError("The objective must return a run for each cell, as job.runs(scores) does.")
        except (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError):
            raise  # the cluster's fault, so it costs a retry
        except (Exception, SystemExit):
            return {"failure": f"The trial of {job} failed.\n\n{traceback.format_exc()}"}
        scores = " ".join("diverged" if run.score is None else f"{run.score:.4g}" for run in runs)
        print(f"{label}: {scores} in {time.monotonic() - started:.1f} s", file=sys.stderr, flush=True)
        return {"runs": runs}


def worker_died_error(what: object, times: int) -> TrialError:
    return TrialError(
        f"The worker of {what} died {times} times. It may be crashing or running out of memory: "
        "its log in the Ray dashboard has its last words."
    )
