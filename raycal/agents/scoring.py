"""From the history of some runs to a score for each. The task does the arithmetic."""

import math
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from raycal.errors import InputError
from raycal.settings import Settings
from raycal.tasks.history import CURVE_POINTS, RunHistory
from raycal.tasks.task import Task


class Scoring(Settings):
    metric: Literal["steps", "episodes", "rmse", "nrmse"] | None = None  # by default, the task's first
    last: float = Field(default=1.0, gt=0, le=1)  # the share of a run, at its end, that is scored

    def metric_for(self, task: Task) -> str:
        """The metric in force. One that does not suit the task is refused."""
        if self.metric is not None and self.metric not in task.metrics:
            raise InputError(
                f"The metric {self.metric!r} does not suit this task. Use {' or '.join(task.metrics)}."
            )
        return self.metric or next(iter(task.metrics))

    def min_steps(self, task: Task) -> int:
        """The shortest run whose scored part is longer than the task's horizon."""
        return math.ceil((task.horizon + 1) / self.last)


class Scores(NamedTuple):
    scores: np.ndarray  # float64 [runs], in natural units; NaN where the run diverged
    outside: np.ndarray  # float64 [runs]: the share of steps that were out of distribution
    curves: np.ndarray  # float64 [runs, CURVE_POINTS]: the score in equal parts of the run; NaN where unknown


def score(history: RunHistory, task: Task, scoring: Scoring | None = None) -> Scores:
    scoring = scoring or Scoring()
    metric = scoring.metric_for(task)
    runs, steps = history.rewards.shape
    first = steps - max(1, round(scoring.last * steps))
    scores, curves = np.full(runs, np.nan), np.full((runs, CURVE_POINTS), np.nan)
    for run in np.flatnonzero(~history.diverged).tolist():
        scores[run], curves[run] = task.score_run(history, run, metric, first)
    scores[~np.isfinite(scores)] = np.nan
    return Scores(scores, history.outside.mean(1), curves)
