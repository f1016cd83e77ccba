"""What a check finds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

Status = Literal["unsupported", "doubtful", "note", "pass"]  # worst first; a note leaves the level alone
MOST_LISTED = 5


class Check(NamedTuple):
    name: str
    status: Status
    figure: float | None
    text: str  # a sentence with the figure and, unless it passes, what to do next


def listed(words: Sequence[str]) -> str:
    shown = list(words[:MOST_LISTED])
    if len(words) > MOST_LISTED:
        shown.append(f"{len(words) - MOST_LISTED} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
