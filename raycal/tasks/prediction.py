"""Prediction: the agent foretells a sensor's discounted sum, a general value function (Coblin 6.1)."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from raycal.errors import InputError
from raycal.kernels import kernel
from raycal.logs.log import Log, steps_left
from raycal.tasks.history import ONGOING, TERMINATED, RunHistory, mean_and_curve
from raycal.tasks.task import REPORT, Task

TAIL = 1e-4  # a return counts as complete once all but this share of its weight has been seen
FAILING_ERROR = 0.25  # a kind's held-out error


class PredictionTask(Task):
    predicts = follows_log = True
    default_agent = "td"
    higher_is_better = False
    metrics = {"rmse": "RMSE", "nrmse": "NRMSE"}  # noqa: RUF012
    horizon_name = "gamma's horizon"
    ood_response = REPORT
    default_steps = 3000
    auto_models = ("replay", "knn")

    @property
    def horizon(self) -> int:
        """The readings that must follow a prediction, without a gap, for it to be scored."""
        return 1 if self.gamma == 0 else math.ceil(math.log(TAIL) / math.log(self.gamma))

    def score_run(self, history: RunHistory, run: int, metric: str, first: int) -> tuple[float, np.ndarray]:
        """The root mean squared error against the realised returns (Coblin Eq. 6.3, 6.4)."""
        ends = history.ends[run]
        # A model that often truncates a run may leave it no complete return. The longest then count.
        cuts = np.flatnonzero(ends[first:-1] != ONGOING)
        longest = np.diff(cuts, prepend=-1, append=len(ends) - first - 1).max()
        needed = self.horizon if longest >= self.horizon or TERMINATED in ends[first:] else (longest + 1) // 2
        returns = realised_returns(history.rewards[run].astype(float), ends, self.gamma, int(needed))
        complete = ~np.isnan(returns)
        errors = np.where(complete, history.predictions[run] - returns, 0)
        unit = self._typical_return() if metric == "nrmse" else 1
        mean, curve = mean_and_curve((errors / unit) ** 2, complete, first)
        return np.sqrt(mean), np.sqrt(curve)

    def _typical_return(self) -> float:
        """NRMSE's divisor. It comes from the log, so it is the same for every run, and never near zero."""
        size = max(abs(self.scaling.centre[self.target]), self.scaling.radius[self.target])
        return float(size) / (1 - self.gamma)

    def baseline(self, log: Log) -> RunHistory:
        """The persistence forecast: the reading stays as it is."""
        history = RunHistory.of_log(log)
        history.predictions[0] = log.states[log.rows, self.target] / (1 - self.gamma)
        return history

    def passing_error(self, best: float) -> float:
        return FAILING_ERROR

    def scorable_starts(self, log: Log, ends: np.ndarray) -> np.ndarray:
        """Those with a complete return after them."""
        if self.target is None:
            return super().scorable_starts(log, ends)
        left = steps_left(ends)
        return (left >= self.horizon) | log.terminal[np.arange(len(left)) + left - 1]

    def check_params(self, params: Mapping[str, Any]) -> None:
        if "gamma" in params:
            raise InputError(
                "In prediction, gamma defines the target, so it cannot be searched. Set it with --gamma."
            )

    def settings(self, log: Log) -> dict[str, Any]:
        return {"predict": log.target, "gamma": self.gamma}

    def meaning(self, metric: str, log: Log) -> str:
        return f"{self.metrics[metric]} of the discounted sum of {log.target}"

    def check_log(self, log: Log, name: str, valid_starts: np.ndarray | None = None) -> None:
        needs = f"With gamma {self.gamma:g}, a prediction needs {self.horizon} readings in a row to be scored"
        if log.lengths.max() <= self.horizon:
            raise InputError(
                f"{needs}, and the {name}'s longest stretch has {log.lengths.max()}. "
                "Lower --gamma, or bridge gaps with --hold."
            )
        if valid_starts is not None and not valid_starts.any(1).all():
            raise InputError(
                f"{needs}, and a copy of the model has no such stretch once its block is left out. "
                "Lower --gamma, give a longer log, or try --blocks contiguous."
            )


@kernel
def realised_returns(rewards: np.ndarray, ends: np.ndarray, gamma: float, needed: int) -> np.ndarray:
    """Each step's discounted return (Coblin Eq. 6.2); NaN where a cut leaves it under `needed` readings."""
    returns = np.empty(len(rewards))
    total, seen = 0.0, 0
    for t in range(len(rewards) - 1, -1, -1):
        if ends[t] == TERMINATED:
            total, seen = 0.0, needed
        elif ends[t] != ONGOING or t == len(rewards) - 1:
            # Holding the last reading keeps a sensor's offset out of the little that is unseen.
            total, seen = rewards[t] / (1 - gamma), 0
        total, seen = rewards[t] + gamma * total, seen + 1
        returns[t] = total if seen >= needed else np.nan
    return returns
