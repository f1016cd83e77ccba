"""The benchmark's tables, in Markdown."""

from typing import Any

import pandas as pd

from benchmarks.common import markdown
from benchmarks.regret.suite import CLASSIC, DEFAULT, LOOPS, METHODS

CLOSE_SCORE = 0.2
LEVELS = ("trusted", "doubtful", "unsupported", "failed")


def tables(rows: pd.DataFrame, planned: int) -> str:
    # A pick can beat the chosen best on the scoring seeds. Counting that as 0 errs against every method.
    clipped = {name: rows[name].clip(lower=0) for name in ("regret", "untuned regret")}
    rows = rows.assign(signed=rows["regret"], **clipped)
    default, new = rows[rows["method"] == DEFAULT], rows[rows["group"] != CLASSIC]
    sections = {}
    for title, aside in {"Design": False, "Set-aside": True}.items():
        if len(part := new[new["set aside"] == aside]):
            own = part[part["method"] == DEFAULT]
            sections[f"{title} tasks: the default"] = _default(own)
            sections[f"{title} tasks: each method"] = _methods(part)
            sections[f"{title} loops: the default's verdicts"] = _verdicts(own[own["group"] == LOOPS])
    sections["The classic suite (mean regret at most 0.05)"] = _methods(rows[rows["group"] == CLASSIC])
    shown = ["level", "models", "regret", "untuned regret", "spearman", "repeatability", "score error"]
    sections[f"The default on each log: {len(default)} of {planned}"] = default.set_index("log")[shown]
    return "\n\n".join(f"### {title}\n\n{markdown(table)}" for title, table in sections.items())


def _default(rows: pd.DataFrame) -> pd.DataFrame:
    kinds = rows["regime"].where(rows["group"] == LOOPS, "others' tasks")
    parts = {"all": rows} | dict(list(rows.groupby(kinds, sort=False)))
    return pd.DataFrame({name: _targets(own) for name, own in parts.items()}, dtype=object)


def _targets(rows: pd.DataFrame) -> dict[str, Any]:
    regret, untuned = rows["regret"].mean(), rows["untuned regret"].mean()
    return {
        "Logs": len(rows),
        "Mean regret (at most 0.05)": regret,
        "The untuned default's": untuned,
        "Their ratio (at most 0.5)": regret / untuned if untuned else None,
        "Median Spearman (at least 0.85)": rows["spearman"].median(),
        "The pick's score within 20% (4 of 5)": _count(rows["score error"] <= CLOSE_SCORE),
        "Mean regret unless `unsupported`": rows.loc[rows["level"] != "unsupported", "regret"].mean(),
        "Mean regret with negative ones kept": rows["signed"].mean(),
        "A random pick's mean regret": rows["random pick's regret"].mean(),
        "True gap within noise, so no regret": int(rows["regret"].isna().sum()),
        "Median Spearman between two sets of true runs": rows["repeatability"].median(),
    }


def _methods(rows: pd.DataFrame) -> pd.DataFrame:
    default, table = rows[rows["method"] == DEFAULT].set_index("log"), {}
    for method in METHODS:
        if len(own := rows[rows["method"] == method]):
            table[method] = {
                "logs": len(own),
                "failed": int((own["level"] == "failed").sum()),
                "`unsupported`": int((own["level"] == "unsupported").sum()),
                "mean regret": own["regret"].mean(),
                "the default's there": default.loc[own["log"], "regret"].mean(),
                "median Spearman": own["spearman"].median(),
                "score within 20%": _count(own["score error"].dropna() <= CLOSE_SCORE),
            }
    return pd.DataFrame.from_dict(table, orient="index")


def _verdicts(loops: pd.DataFrame) -> pd.DataFrame:
    targets = {"setpoints": "at least 80% ranked", "unexcited": "none `trusted`"}
    table = {
        regime: {f"`{level}`": _count(own["level"] == level) for level in LEVELS}
        | {"ranked": _count(~own["level"].isin(["unsupported", "failed"])), "target": targets.get(regime, "")}
        for regime, own in loops.groupby("regime", sort=False)
    }
    return pd.DataFrame.from_dict(table, orient="index")


def _count(flags: pd.Series) -> str | None:
    return f"{flags.sum()} of {len(flags)} ({flags.mean():.0%})" if len(flags) else None
