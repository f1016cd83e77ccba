"""Every candidate's scores in the true environment, and the regret of a pick."""

from __future__ import annotations

import json
from dataclasses import dataclass
from itertools import groupby, product
from pathlib import Path
from typing import Any

import numpy as np

import raycal
from benchmarks.regret.suite import TRUE_RUNS, Case
from raycal.agents.kinds import find_agent
from raycal.agents.scoring import score
from raycal.files import write_text
from raycal.study.prepare.online import online_world
from raycal.study.storage.folder import fingerprint, log_fingerprint
from raycal.tasks.kinds import task_for
from tuners.jobs import derive_seed
from tuners.uncertainty import paired_upper_bound

RUNS_AT_ONCE = 50


@dataclass(frozen=True)
class Truth:
    """The best and the median candidate are chosen on one set of seeds, and scored on another."""

    candidates: list[dict[str, Any]]
    choosing: np.ndarray  # [candidates, runs]; higher is better, and NaN where a run diverged
    scoring: np.ndarray

    @classmethod
    def load(cls, path: Path) -> Truth:
        data = json.loads(path.read_text())
        return cls(data["candidates"], *np.split(np.array(data["scores"], float), [data["choosing"]], axis=1))

    def regrets(self) -> np.ndarray | None:
        """(best - candidate) / (best - median), at most 1; None where that gap is within noise."""
        healthy = np.flatnonzero(np.isfinite(self.choosing.sum(1) + self.scoring.sum(1)))
        order = healthy[np.argsort(-self.choosing[healthy].mean(1), kind="stable")]
        count = len(self.candidates)
        middle = order[np.minimum([(count - 1) // 2, count // 2], len(order) - 1)]
        best, median = self.scoring[order[0]], self.scoring[middle].mean(0)
        if paired_upper_bound(median - best) >= 0:
            return None
        # Below 0 where a candidate beats the chosen best on the scoring seeds: clipping would bias the mean.
        regrets = np.ones(count)
        regrets[healthy] = (best.mean() - self.scoring[healthy].mean(1)) / (best - median).mean()
        return np.minimum(regrets, 1)


def measure_truth(case: Case, log: raycal.Log, source: str | raycal.Log, path: Path) -> None:
    """The agent scales its inputs as the log suggests, so each log has true scores of its own."""
    settings, (choosing, scoring) = case.settings, TRUE_RUNS[case.agent]
    key = fingerprint([log_fingerprint(log), settings, choosing, scoring])
    if path.exists() and json.loads(path.read_text())["key"] == key:
        return
    task, agent, grid = task_for(log), find_agent(case.agent), settings["params"]
    world = online_world(source, log, None if isinstance(source, str) else source, task, settings["steps"])
    candidates = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    seeds = [derive_seed("truth", case.seed, run) for run in range(choosing + scoring)]
    scores = np.empty((len(candidates), len(seeds)))

    def structure(row: int) -> list[Any]:
        return [value for name, value in candidates[row].items() if name not in agent.retunable]

    for _, rows in groupby(sorted(range(len(candidates)), key=structure), structure):
        cells = list(product(rows, range(len(seeds))))
        for start in range(0, len(cells), RUNS_AT_ONCE):
            which, runs = zip(*cells[start : start + RUNS_AT_ONCE], strict=True)
            own = [seeds[run] for run in runs]
            learners = agent.start(task, [candidates[row] for row in which], own)
            trace = learners.advance(world.batch([0] * len(own), own), settings["steps"])
            scores[which, runs] = score(trace, task).scores * (1 if task.higher_is_better else -1)
    data = {"key": key, "candidates": candidates, "choosing": choosing, "scores": scores.tolist()}
    write_text(path, json.dumps(data))
