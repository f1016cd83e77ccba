"""From a trace to one score per run."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal, NamedTuple

from pydantic import Field

from raycal.errors import InputError
from raycal.settings import Settings

if TYPE_CHECKING:
    import numpy as np

    from raycal.agents.trace import Trace
    from raycal.task import Task

Metric = Literal["steps", "episodes", "rmse", "nrmse"]


class Scoring(Settings):
    metric: Metric | None = Field(
        default=None,
        description="steps (default) or episodes for control; rmse (default) or nrmse for prediction.",
    )
    last: float = Field(
        default=1.0, gt=0, le=1, description="The share of a run, at its end, that is scored."
    )

    def metric_for(self, task: Task) -> Metric:
        """The metric in force. One that does not suit the task is refused."""
        suitable: list[Metric] = ["rmse", "nrmse"] if task.form == "prediction" else ["steps", "episodes"]
        if task.form != "prediction" and task.time_limit is None:
            suitable = ["steps"]
        if self.metric is not None and self.metric not in suitable:
            raise InputError(
                f"The metric {self.metric!r} does not suit this task. Use {' or '.join(suitable)}."
            )
        return self.metric or suitable[0]

    def label(self, task: Task) -> str:
        """What a score is, in words."""
        if task.form != "prediction" and task.time_limit is None:
            return "mean reward per step"
        labels = {"steps": "mean return over steps", "episodes": "mean return per episode"}
        return labels.get(self.metric_for(task), self.metric_for(task).upper())


class Scores(NamedTuple):
    scores: np.ndarray  # float64 [runs], in natural units; NaN where the run diverged
    outside: np.ndarray  # float64 [runs]: the share of steps outside the data
    curves: np.ndarray  # float64 [runs, CURVE_POINTS]: the score in equal parts of the run; NaN where unknown


def higher_is_better(task: Task) -> bool:
    return task.form != "prediction"


def least_steps(task: Task, scoring: Scoring) -> int:
    """The shortest run whose scored part is longer than the time limit, or than a prediction's horizon."""
    needed = task.horizon if task.form == "prediction" else task.time_limit or 0
    return math.ceil((needed + 1) / scoring.last)


def tiebreaks(trace: Trace, task: Task) -> list[float]:
    """For runs that score alike, as when the log never shows how an episode can end. Higher is better.

    Where steps cost, the unseen end is a goal, which a run that roams widely is likelier to find. Where steps
    pay, it is a failure.
    """
    sign = 0 if task.form == "prediction" else -1 if task.lowest_reward > 0 else 1
    return [round(sign * spread, 6) for spread in trace.spread.tolist()]


def score(trace: Trace, task: Task, scoring: Scoring | None = None) -> Scores:
    # Imported here, since the command line loads `Scoring` to print its help.
    import numpy as np

    from raycal.agents.returns import CURVE_POINTS, score_run

    scoring = scoring or Scoring()
    metric = scoring.metric_for(task)
    runs, steps = trace.rewards.shape
    first = steps - max(1, round(scoring.last * steps))
    scores, curves = np.full(runs, np.nan), np.full((runs, CURVE_POINTS), np.nan)
    for run in np.flatnonzero(~trace.diverged).tolist():
        scores[run], curves[run] = score_run(trace, run, task, metric, first)
    scores[~np.isfinite(scores)] = np.nan
    return Scores(scores, trace.outside.mean(1), curves)
