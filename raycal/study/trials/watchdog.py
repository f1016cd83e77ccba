"""Watching a trial from inside its worker: its progress for the dashboard, and an agent that hangs."""

import faulthandler
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import gymnasium
import numpy as np
from ray._raylet import setproctitle  # type: ignore[attr-defined]

from raycal.batch import Batch, Step, World
from raycal.study.trials.trial import Trial
from tuners.jobs import Job, Run

HANG_SECONDS = 300  # seconds that an agent may go without a step
SECONDS_BETWEEN_LINES = 60


class _Hung(BaseException):
    """Not an Exception, so that an agent's own `except Exception` lets it through."""


@dataclass(frozen=True)
class WatchedTrial(Trial):
    """With no `patience`, an agent may take any time over a step."""

    study: str
    patience: int | None = HANG_SECONDS

    def __call__(self, job: Job) -> list[Run]:
        total = self.steps_of(job) * (1 if self.config.agent.batched else len(job.cells))
        try:
            with _watching(f"{self.study}: {job}, {job.stage}", total, self.patience):
                return super().__call__(job)
        except _Hung as error:
            raise TimeoutError(
                f"{self.config.agent.name} took no step for {self.patience} s, and was stopped at the line "
                "above. If it is only slow, give --trial-timeout, which replaces this limit."
            ).with_traceback(error.__traceback__) from None

    def world(self, job: Job) -> World:
        return _CountedWorld(super().world(job))


@contextmanager
def _watching(label: str, total: int, patience: int | None) -> Iterator[None]:
    ended, main = threading.Event(), threading.get_ident()

    def interrupt(*_: Any) -> None:
        if not ended.is_set():
            raise _Hung

    def watch() -> None:
        seen, still = -1, 0
        for second in count(1):
            steps = _StepCounter.steps
            seen, still = steps, still + 1 if steps == seen else 0
            progress = f"{label}: step {steps:,} of {total:,}"
            setproctitle(f"ray::{progress}")
            if second % SECONDS_BETWEEN_LINES == 0:
                print(progress, file=sys.stderr, flush=True)  # the log that the dashboard opens first
            if patience and not still:
                # A hang that no signal reaches ends the worker, and leaves its place in the log.
                faulthandler.dump_traceback_later(patience + 30, exit=True, file=sys.__stderr__ or 2)
            elif patience and still >= patience and sys.platform != "win32":
                signal.pthread_kill(main, signal.SIGUSR2)
            if ended.wait(1):
                return

    _StepCounter.steps = 0
    watcher = threading.Thread(target=watch, daemon=True)
    with ExitStack() as stack:
        if sys.platform != "win32":
            stack.callback(signal.signal, signal.SIGUSR2, signal.signal(signal.SIGUSR2, interrupt))
        stack.callback(faulthandler.cancel_dump_traceback_later)
        watcher.start()
        stack.callback(watcher.join)
        stack.callback(ended.set)
        yield


class _StepCounter:
    steps = 0  # of the one trial that this process is running


@dataclass(frozen=True)
class _CountedWorld:
    world: World

    def batch(self, copies: Sequence[int], seeds: Sequence[int]) -> Batch:
        return _CountedBatch(self.world.batch(copies, seeds))

    def env(self, copy: int = 0) -> gymnasium.Env:
        return _CountedEnv(self.world.env(copy))


class _CountedBatch:
    def __init__(self, batch: Batch) -> None:
        self._batch, self.states = batch, batch.states

    def step(self, actions: np.ndarray) -> Step:
        _StepCounter.steps += 1
        step = self._batch.step(actions)
        self.states = self._batch.states
        return step


class _CountedEnv(gymnasium.Wrapper):
    def step(self, action: Any) -> Any:
        _StepCounter.steps += 1
        return self.env.step(action)
