"""What each study's pick was worth, from the files of the studies that have ended."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import raycal
from benchmarks.regret.measure import failure_file, random_score_file, study_folder
from benchmarks.regret.suite import DEFAULT, METHODS, TRUE_RUNS, UNTUNED, Case
from benchmarks.regret.truth import Truth, spearman

FAILED = {"level": "failed", "regret": 1.0, "spearman": 0.0, "score error": np.inf}
COLUMNS = [
    *("log", "group", "task", "regime", "agent", "set aside", "method", "level", "models", "failed checks"),
    *("regret", "untuned regret", "random pick's regret", "spearman", "repeatability"),
    *("model score", "true score", "best score", "random score", "score error"),
]


def outcomes(cases: Sequence[Case], out: Path) -> pd.DataFrame:
    """A row per log and method. A regret is NaN where the true candidates differ by noise alone."""
    return pd.DataFrame([row for case in cases for row in _rows(case, out)], columns=COLUMNS)


def _rows(case: Case, out: Path) -> Iterator[dict[str, Any]]:
    about = vars(case) | {"log": case.name, "set aside": case.set_aside}
    folders = {method: study_folder(out, case, method) for method in METHODS}
    results = {m: raycal.Result.load(own) for m, own in folders.items() if (own / "result.json").exists()}
    if DEFAULT not in results:  # then there is no truth for the others
        if failure_file(out, case, DEFAULT).exists():
            yield about | FAILED | {"method": DEFAULT}
        return
    truth, file = Truth.of(results[DEFAULT], TRUE_RUNS[case.agent][0]), random_score_file(out, case)
    random, regrets = float(file.read_text()) if file.exists() else np.nan, truth.regrets()
    about |= {
        "untuned regret": regrets[truth.candidates.index(UNTUNED)] if UNTUNED in truth.candidates else np.nan,
        "random pick's regret": regrets.clip(min=0).mean(),
        "repeatability": truth.repeatability,
        "best score": truth.means.max(),
        "random score": random,
    }
    for method in METHODS:
        if method in results:
            yield about | {"method": method} | judge(results[method], truth, random)
        elif failure_file(out, case, method).exists():
            yield about | FAILED | {"method": method}


def judge(result: raycal.Result, truth: Truth, random: float) -> dict[str, Any]:
    """`score error` is the pick's, as a share of the range from the `random` policy's score to the best."""
    record = result.record
    order = [truth.candidates.index(row.params) for row in record.candidates]
    pick = truth.candidates.index(record.best_params)
    foretold = record.metric.sign * (record.candidates[order.index(pick)].score or 0.0)
    failed = [check.name for check in record.verdict.checks if check.status not in ("pass", "note")]
    return {
        "level": record.verdict.level,
        "models": ", ".join(model.kind for model in record.models),
        "failed checks": ", ".join(failed),
        "regret": truth.regrets()[pick],
        "spearman": spearman(-np.array([row.rank for row in record.candidates]), truth.means[order]),
        "model score": foretold,
        "true score": truth.means[pick],
        "score error": abs(foretold - truth.means[pick]) / abs(truth.means.max() - random),
    }
