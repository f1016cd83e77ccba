"""What a worker does: one candidate's runs, stepped in its own process on the store's arrays."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from raycal.agents.agent import AgentKind
from raycal.agents.scoring import Scores, Scoring, higher_is_better, score, tiebreaks
from raycal.agents.trace import Trace
from raycal.batch import World
from raycal.study.stages import ONLINE_STAGES, SCHEDULE_STAGES
from raycal.study.store import fetch
from raycal.task import Task
from tuners.jobs import Job, Run, derive_seed
from tuners.population import interval_of
from tuners.space import Params


@dataclass(frozen=True)
class Trial:
    """The objective that `tuners` maximises: a return, or an error with its sign turned."""

    store: str
    agent: AgentKind
    task: Task
    scoring: Scoring
    steps: int
    intervals: int
    device: str
    online_steps: int | None = field(default=None, kw_only=True)  # if not `steps`

    def __call__(self, job: Job) -> list[Run]:
        world, (copies, seeds) = self.world(job), zip(*job.cells, strict=True)
        weights = fetch(self.store, "weights")
        began = time.perf_counter()
        if job.stage in SCHEDULE_STAGES:
            schedule = job.params["schedule"]
            runs = self.agent.start(self.task, schedule[0], seeds, weights, self.device)
            batch, traces = world.batch(copies, seeds), []
            for params, steps in zip(
                schedule, schedule_steps(self.steps, self.intervals, len(schedule)), strict=True
            ):
                runs.retune(params)
                traces.append(runs.advance(batch, steps))
            trace = Trace.join(traces)
        else:
            trace = self.agent.run(
                world, self.task, job.params, copies, seeds, self.steps_of(job), weights, self.device
            )
        scores = score(trace, self.task, self.scoring)
        details = _details(scores, (time.perf_counter() - began) / len(seeds))
        return job.runs(self.signed(scores), details, tiebreaks(trace, self.task))

    def steps_of(self, job: Job) -> int:
        return (job.stage in ONLINE_STAGES and self.online_steps) or self.steps

    def world(self, job: Job) -> World:
        return fetch(self.store, "online" if job.stage in ONLINE_STAGES else "models")

    def signed(self, scores: Scores) -> np.ndarray:
        return scores.scores if higher_is_better(self.task) else -scores.scores

    def member(self, job: Job) -> Member:
        return Member(self, job)


class Member:
    """One of a PBT population. Its learner goes on from a checkpoint; in control, with new episodes."""

    def __init__(self, trial: Trial, job: Job) -> None:
        self._trial, self._job = trial, job
        seeds = [cell.seed for cell in job.cells]
        self.runs = trial.agent.start(
            trial.task, job.params, seeds, fetch(trial.store, "weights"), trial.device
        )

    def advance(self) -> Iterable[float]:
        trial, job = self._trial, self._job
        steps, predicts = trial.steps // trial.intervals, trial.task.form == "prediction"
        seeds = [cell.seed if predicts else derive_seed(cell.seed, job.stage) for cell in job.cells]
        batch = trial.world(job).batch([cell.copy for cell in job.cells], seeds)
        for _ in range(predicts * interval_of(job) * steps):  # to where it was, so that no row comes twice
            batch.step(np.zeros((len(seeds), 1), np.float32))
        trace = self.runs.advance(batch, steps)
        return trial.signed(score(trace, trial.task, Scoring(metric=trial.scoring.metric)))

    def save(self, folder: Path) -> None:
        self.runs.save(folder / "runs.npz")

    def load(self, folder: Path) -> None:
        self.runs.load(folder / "runs.npz")

    def retune(self, params: Params) -> None:
        self.runs.retune(params)


def schedule_steps(steps: int, intervals: int, entries: int) -> list[int]:
    """How long each entry of a schedule holds. The last one holds to the run's end."""
    each = steps // intervals
    return [each] * (entries - 1) + [steps - each * (entries - 1)]


def _details(scores: Scores, seconds: float) -> list[dict[str, Any]]:
    return [
        {
            "outside": round(float(outside), 6),
            "curve": [float(f"{point:.5g}") if np.isfinite(point) else None for point in curve],
            "seconds": round(seconds, 4),
        }
        for outside, curve in zip(scores.outside, scores.curves, strict=True)
    ]
