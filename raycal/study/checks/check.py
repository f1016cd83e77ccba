"""What a check finds."""

from __future__ import annotations

from typing import Literal, NamedTuple

Status = Literal["unsupported", "doubtful", "note", "pass"]  # worst first; a note leaves the level alone


class Check(NamedTuple):
    name: str
    status: Status
    figure: float | None
    text: str  # a sentence with the figure and, unless it passes, what to do next
