"""What a worker does: one candidate's runs, stepped in its own process on the store's arrays."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from raycal.agents.builtin import BuiltIn
from raycal.agents.runs import Runs
from raycal.agents.scoring import Scores, Scoring, score
from raycal.batch import World
from raycal.study.cluster.object_store import fetch
from raycal.study.prepare.run_config import RunConfig
from raycal.study.stages import ONLINE_STAGES, SCHEDULE_STAGES
from raycal.study.trials.drift import DRIFT, halves_of
from raycal.tasks.history import RunHistory
from tuners.jobs import Job, Run, derive_seed
from tuners.population import interval_of
from tuners.space import Params


@dataclass(frozen=True)
class Trial:
    """The objective that `tuners` maximises: a return, or an error with its sign turned."""

    store: str
    config: RunConfig
    intervals: int
    device: str

    def __call__(self, job: Job) -> list[Run]:
        world, (copies, seeds) = self.world(job), zip(*job.cells, strict=True)
        config, task, began = self.config, self.config.task, time.perf_counter()
        if job.stage in SCHEDULE_STAGES:
            schedule = job.params["schedule"]
            runs, batch, parts = self.start(schedule[0], seeds), world.batch(copies, seeds), []
            lengths = schedule_steps(config.steps, self.intervals, len(schedule))
            for params, steps in zip(schedule, lengths, strict=True):
                runs.retune(params)
                parts.append(runs.advance(batch, steps))
            history = RunHistory.join(parts)
        else:
            start = {"weights": fetch(self.store, "weights"), "device": self.device}
            history = config.agent.run(world, task, job.params, copies, seeds, self.steps_of(job), **start)
        scores = score(history, task, config.scoring)
        details = _details(scores, (time.perf_counter() - began) / len(seeds))
        return job.runs(self.signed(scores), details, task.tiebreaks(history))

    def start(self, params: Params, seeds: Sequence[int]) -> Runs:
        agent = self.config.agent
        assert isinstance(agent, BuiltIn)
        return agent.start(self.config.task, params, seeds, fetch(self.store, "weights"), self.device)

    def steps_of(self, job: Job) -> int:
        return self.config.online_steps if job.stage in ONLINE_STAGES else self.config.steps

    def world(self, job: Job) -> World:
        if job.stage == DRIFT:
            return halves_of(fetch(self.store, "models").models[0])
        return fetch(self.store, "online" if job.stage in ONLINE_STAGES else "models")

    def signed(self, scores: Scores) -> np.ndarray:
        return scores.scores if self.config.task.higher_is_better else -scores.scores

    def member(self, job: Job) -> Member:
        return Member(self, job)


class Member:
    """One of a PBT population. Its learner goes on from a checkpoint; in control, with new episodes."""

    def __init__(self, trial: Trial, job: Job) -> None:
        self._trial, self._job = trial, job
        self.runs = trial.start(job.params, [cell.seed for cell in job.cells])

    def advance(self) -> Iterable[float]:
        trial, job, config = self._trial, self._job, self._trial.config
        steps, follows_log = config.steps // trial.intervals, config.task.follows_log
        seeds = [cell.seed if follows_log else derive_seed(cell.seed, job.stage) for cell in job.cells]
        batch = trial.world(job).batch([cell.copy for cell in job.cells], seeds)
        for _ in range(follows_log * interval_of(job) * steps):  # back to where it was
            batch.step(np.zeros((len(seeds), 1), np.float32))
        history = self.runs.advance(batch, steps)
        return trial.signed(score(history, config.task, Scoring(metric=config.scoring.metric)))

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
