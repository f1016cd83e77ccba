"""The arithmetic of one run's score: episode returns for control, realised returns for prediction."""

import numpy as np

from raycal.agents.trace import ABANDONED, GOES_ON, TERMINATED, Trace
from raycal.kernels import kernel
from raycal.task import Task

CURVE_POINTS = 20


def score_run(trace: Trace, run: int, task: Task, metric: str, first: int) -> tuple[float, np.ndarray]:
    """The score from step `first` on, and the whole run's learning curve."""
    rewards, ends = trace.rewards[run].astype(float), trace.ends[run]
    if task.form == "prediction":
        # A model that cuts a run again and again may leave it no whole return. Its longest ones then count.
        longest = np.diff(
            np.flatnonzero(ends[first:-1] != GOES_ON), prepend=-1, append=len(ends) - first - 1
        ).max()
        needed = task.horizon if longest >= task.horizon or TERMINATED in ends[first:] else (longest + 1) // 2
        returns = realised_returns(rewards, ends, task.gamma, int(needed))
        whole = ~np.isnan(returns)
        errors = np.where(whole, trace.predictions[run] - returns, 0)
        mean, curve = _means(
            (errors / (_typical_return(task) if metric == "nrmse" else 1)) ** 2, whole, first
        )
        return np.sqrt(mean), np.sqrt(curve)
    if task.time_limit is None:
        return _means(rewards, np.ones(len(rewards)), first)
    return _means(*_carried_returns(rewards, ends, task, metric, first), first)


@kernel
def realised_returns(rewards: np.ndarray, ends: np.ndarray, gamma: float, needed: int) -> np.ndarray:
    """Each step's discounted return (Coblin Eq. 6.2); NaN where a cut leaves it under `needed` readings."""
    returns = np.empty(len(rewards))
    total, seen = 0.0, 0
    for t in range(len(rewards) - 1, -1, -1):
        if ends[t] == TERMINATED:
            total, seen = 0.0, needed
        elif ends[t] != GOES_ON or t == len(rewards) - 1:
            # Holding the last reading keeps a sensor's offset out of the little that is unseen.
            total, seen = rewards[t] / (1 - gamma), 0
        total, seen = rewards[t] + gamma * total, seen + 1
        returns[t] = total if seen >= needed else np.nan
    return returns


def _typical_return(task: Task) -> float:
    """NRMSE's divisor. It comes from the log, so it is the same for every run, and it is never near zero."""
    size = max(abs(task.scaling.centre[task.target]), task.scaling.radius[task.target])
    return float(size) / (1 - task.gamma)


def _carried_returns(
    rewards: np.ndarray, ends: np.ndarray, task: Task, metric: str, first: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each step's episode return and weight. The unfinished last episode has no weight."""
    last = np.flatnonzero(ends != GOES_ON)
    if not (last >= first).any():  # a true environment may allow longer episodes than the log shows
        last = np.append(last, len(rewards) - 1)
    lengths = np.diff(last, prepend=-1)
    returns = np.diff(np.cumsum(rewards)[last], prepend=0)
    values, weights = np.zeros((2, len(rewards)))
    if metric == "episodes":
        weights[last] = 1
    else:
        left = np.where(ends[last] == ABANDONED, np.maximum(task.time_limit - lengths, 0), 0)
        scored = np.clip(last + 1 - first, 0, lengths)
        full_returns = returns + left * max(0.0, task.lowest_reward)
        runs_on = _worse_in_full(returns, scored, full_returns, np.where(scored > 0, scored + left, 0))
        returns = np.where(runs_on, full_returns, returns)
        weights[: last[-1] + 1] = 1
        weights[last] += left * runs_on
    values[: last[-1] + 1] = np.repeat(returns, lengths)
    return values, weights


def _worse_in_full(
    returns: np.ndarray, weights: np.ndarray, full_returns: np.ndarray, full_weights: np.ndarray
) -> np.ndarray:
    """Which abandoned episodes lower the mean by running on to the time limit, rather than ending at once.

    Each counts the worse way, so that neither shedding a bad episode's weight nor padding a good one pays.
    """
    runs_on, lowest = np.zeros(len(returns), bool), np.inf
    while True:
        chosen = np.where(runs_on, full_returns, returns)
        mean = np.average(chosen, weights=np.where(runs_on, full_weights, weights))
        if not mean < lowest:
            return runs_on
        runs_on, lowest = full_weights * (full_returns - mean) < weights * (returns - mean), mean


def _means(values: np.ndarray, weights: np.ndarray, first: int) -> tuple[float, np.ndarray]:
    part = np.arange(len(values)) * CURVE_POINTS // len(values)
    with np.errstate(invalid="ignore"):
        curve = np.bincount(part, values * weights, CURVE_POINTS) / np.bincount(part, weights, CURVE_POINTS)
    return float(np.average(values[first:], weights=weights[first:])), curve
