"""Every candidate's true scores, and what follows from them. Scores here are better when higher."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata

import raycal
from raycal.agents.scoring import score
from raycal.tasks.history import TERMINATED, TRUNCATED, RunHistory
from raycal.tasks.kinds import task_for
from raycal.testbeds.policies import record_policy
from raycal.testbeds.world import GymWorld
from tuners.uncertainty import paired_upper_bound

RANDOM_RUNS = 5


@dataclass(frozen=True)
class Truth:
    """The best and the median candidate are chosen on one set of seeds, and scored on another."""

    candidates: list[dict[str, Any]]
    choosing: np.ndarray  # [candidates, runs]; NaN where a run diverged
    scoring: np.ndarray

    @classmethod
    def of(cls, result: raycal.Result, choosing: int) -> Truth:
        """From a study's online runs, where the agent sees what it saw in the models. They sway no pick."""
        runs = result.runs
        scores = runs[runs["stage"] == "online"].pivot(index="candidate", columns="seed", values="score")
        params = {row.candidate: row.params for row in result.record.candidates}
        signed = result.record.metric.sign * scores.to_numpy(float)
        return cls([params[candidate] for candidate in scores.index], *np.split(signed, [choosing], axis=1))

    @property
    def means(self) -> np.ndarray:
        """Over all seeds; minus infinity where a run diverged."""
        return _means(np.hstack([self.choosing, self.scoring]))

    @property
    def repeatability(self) -> float:
        """The rank correlation between the two sets of seeds."""
        return spearman(_means(self.choosing), _means(self.scoring))

    def regrets(self) -> np.ndarray:
        """(best - candidate) / (best - median), at most 1; NaN where that gap is within noise."""
        healthy, count = np.flatnonzero(np.isfinite(self.means)), len(self.candidates)
        if not len(healthy):
            return np.full(count, np.nan)
        order = healthy[np.argsort(-self.choosing[healthy].mean(1), kind="stable")]
        middle = order[np.minimum([(count - 1) // 2, count // 2], len(order) - 1)]
        best, median = self.scoring[order[0]], self.scoring[middle].mean(0)
        if paired_upper_bound(median - best) >= 0:
            return np.full(count, np.nan)
        # Below 0 where a candidate beats the chosen best on the scoring seeds: clipping would bias the mean.
        regrets = np.ones(count)
        regrets[healthy] = (best.mean() - self.scoring[healthy].mean(1)) / (best - median).mean()
        return np.minimum(regrets, 1)


def _means(scores: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(scores).any(1), -np.inf, scores.mean(1))


def spearman(first: np.ndarray, second: np.ndarray) -> float:
    """0 where either has no order."""
    ranks = rankdata([first, second], axis=1)
    return float(np.corrcoef(ranks)[0, 1]) if ranks.std(1).all() else 0.0


def random_score(log: raycal.Log, env: str, steps: int) -> float:
    """The true score of uniform actions, from among those that the agent has."""
    task = task_for(log)
    recorded = record_policy(GymWorld(env, log), task, None, steps, range(RANDOM_RUNS))
    history = RunHistory.empty(RANDOM_RUNS, steps)
    history.rewards[:] = recorded.rewards.T
    history.ends[:] = (TERMINATED * recorded.terminated + TRUNCATED * recorded.truncated).T
    return float(score(history, task).scores.mean())
