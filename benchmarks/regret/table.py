"""The benchmark's tables, in Markdown, from the studies that have ended."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import raycal
from benchmarks.regret.measure import study_folder, truth_file
from benchmarks.regret.suite import DEEP, METHODS, SET_ASIDE, STREAMS, Case
from benchmarks.regret.truth import Truth
from tuners.jobs import Run
from tuners.plan import RULES, Plan
from tuners.ranking import rank

RANDOM = "random pick"
BAD, GOOD = 0.25, 0.05


def studies(cases: Sequence[Case], out: Path) -> pd.DataFrame:
    """A row per log and method. The regret is NaN where the true candidates differ by noise alone."""
    return pd.DataFrame(row for case in cases if truth_file(out, case).exists() for row in _rows(case, out))


def _rows(case: Case, out: Path) -> Iterator[dict[str, Any]]:
    truth = Truth.load(truth_file(out, case))
    regrets = truth.regrets()
    regrets = np.full(len(truth.candidates), np.nan) if regrets is None else regrets

    def regret(params: dict[str, Any]) -> float:
        return float(regrets[truth.candidates.index(params)])

    part = "set aside" if case.source in SET_ASIDE else "prediction" if case.source in STREAMS else "design"
    about = vars(case) | {"log": case.name, "part": part}
    for method in METHODS:
        folder = study_folder(out, case, method)
        if (folder / "result.json").exists():
            result = raycal.Result.load(folder)
            row = about | {
                "method": method,
                "regret": regret(result.best_params),
                "level": result.verdict.level,
                "failed checks": ", ".join(
                    check["name"]
                    for check in result.verdict["checks"]
                    if check["status"] not in ("pass", "note")
                ),
                "shortlist": len(result.shortlist) / len(regrets),
                "best shortlisted": min(map(regret, result.shortlist)),
            }
            if method == "default":
                row |= {rule: regret(pick) for rule, pick in _picks_by_rule(result).items()}
                row["intervals"] = _covered(result, truth)
                yield about | {"method": RANDOM, "regret": float(regrets.mean())}
            yield row
        elif folder.with_suffix(".failed").exists():
            yield about | {"method": method, "regret": 1.0, "level": "failed"}


def _covered(result: raycal.Result, truth: Truth) -> float:
    """The share of intervals that hold the true score, although they make no allowance for a model's bias."""
    true = truth.scoring.mean(1) * (1 if result.data["metric"]["higher_is_better"] else -1)
    rows = [row for row in result.data["candidates"] if row["low"] is not None]
    return float(np.mean([r["low"] <= true[truth.candidates.index(r["params"])] <= r["high"] for r in rows]))


def _picks_by_rule(result: raycal.Result) -> dict[str, dict[str, Any]]:
    """What each ranking rule makes of the runs that the default's race made."""
    params = {row["candidate"]: row["params"] for row in result.data["candidates"]}
    kinds = [model["kind"] for model in result.data["models"]]
    copies, sign = result.data["models"][0]["copies"], 1 if result.data["metric"]["higher_is_better"] else -1
    rows = result.runs.assign(copy=lambda runs: runs["model"].map(kinds.index) * copies + runs["copy"])
    runs = [
        Run(row.candidate, params[row.candidate], row.stage, row.copy, row.seed, sign * row.score)
        for row in rows.itertuples()
    ]
    return {rule: rank(runs, Plan(rule=rule))[0].params for rule in RULES}


def tables(rows: pd.DataFrame, planned: int) -> str:
    # A pick can beat the chosen best on the scoring seeds. Counting that as 0 errs against every method.
    rows = rows.assign(signed=rows["regret"], regret=rows["regret"].clip(lower=0))
    default = rows[rows["method"] == "default"]
    parts = {"all": default} | dict(list(default.groupby("part", sort=False)))
    parts["DQN and SAC"] = default[default["agent"].isin(DEEP)]
    failures = default[(default["regret"] > BAD) | (default["level"] == "failed")]
    lowered = default["failed checks"].str.split(", ").explode()
    by_rule = default.loc[default["level"] != "unsupported", list(RULES)].clip(lower=0)
    sections = {
        f"Logs with a default study: {len(default)} of {planned}": pd.DataFrame(
            {name: _targets(own) for name, own in parts.items()}
        ),
        "Each method beside the default, on the logs where both ran": _methods(rows),
        "The default's mean regret, by environment and policy": default.pivot_table(
            "regret", "source", "policy", sort=False
        ),
        "Ranking rules, on the default's runs, unless `unsupported`": by_rule.mean().to_frame("mean regret"),
        "Checks that lowered a verdict": lowered[lowered != ""].value_counts().to_frame("studies"),
        f"The default's regrets above {BAD}": failures.set_index("log")[["regret", "level", "failed checks"]],
    }
    return "\n\n".join(f"### {title}\n\n{_markdown(table)}" for title, table in sections.items())


def _targets(default: pd.DataFrame) -> dict[str, Any]:
    trusted = default[default["level"] == "trusted"].dropna(subset="regret")
    supported, learning = default[default["level"] != "unsupported"], default[default["policy"] == "learning"]
    return {
        "Studies": len(default),
        "True gap within noise, so no regret": int(default["regret"].isna().sum()),
        "Mean regret unless `unsupported` (at most 0.05)": supported["regret"].mean(),
        "The same, with negative regrets kept": supported["signed"].mean(),
        "`unsupported` (at most 20%)": _count(default["level"] == "unsupported"),
        f"`trusted` with regret above {BAD} (at most 2%)": _count(trusted["regret"] > BAD),
        "`trusted` on learning logs (at least 70%)": _count(learning["level"] == "trusted"),
        f"`trusted` shortlists with a regret under {GOOD} (at least 90%)": _count(
            trusted["best shortlisted"] < GOOD
        ),
        "Their median share of the candidates (at most 0.2)": trusted["shortlist"].median(),
        "Share of intervals that hold the true score": default["intervals"].mean(),
    }


def _methods(rows: pd.DataFrame) -> pd.DataFrame:
    regrets, table = rows.pivot(index="log", columns="method", values="regret"), {}
    for method in [name for name in [*METHODS, RANDOM] if name in regrets]:
        both = regrets[regrets[method].notna() & regrets["default"].notna()]
        table[method] = {
            "logs": len(both),
            "failed": int(((rows["method"] == method) & (rows["level"] == "failed")).sum()),
            "mean regret": both[method].mean(),
            "the default's": both["default"].mean(),
            f"above {BAD}": int((both[method] > BAD).sum()),
        }
    return pd.DataFrame.from_dict(table, orient="index")


def _count(flags: pd.Series) -> str:
    return f"{flags.sum()} of {len(flags)}"


def _markdown(table: pd.DataFrame) -> str:
    def line(cells: Sequence[Any]) -> str:
        texts = ("n/a" if pd.isna(c) else f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells)
        return f"| {' | '.join(texts)} |"

    head = [line(["", *table.columns]), "|---" * (1 + table.shape[1]) + "|"]
    return "\n".join([*head, *map(line, table.itertuples())]) if len(table) else "None."
