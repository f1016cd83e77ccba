"""Numbers and hyperparameters as a person reads them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from raycal.records import Candidate

MAX_LISTED = 5


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"


def interval(row: Candidate) -> str:
    return "n/a" if row.low is None else f"{number(row.low)} to {number(row.high)}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def value_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def settings_text(params: Mapping[str, Any]) -> str:
    pairs = [f"{name}={value_text(value)}" for name, value in params.items()]
    return ", ".join(pairs) or "the agent's defaults"


def varied(candidates: Sequence[Any]) -> list[str]:
    """The hyperparameters in which the candidates' `params` differ; all of them, if they do not."""
    first = candidates[0].params
    differing = [name for name in first if any(row.params[name] != first[name] for row in candidates)]
    return differing or list(first)


def listed(words: Sequence[str]) -> str:
    shown = list(words[:MAX_LISTED])
    if len(words) > MAX_LISTED:
        shown.append(f"{len(words) - MAX_LISTED} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
