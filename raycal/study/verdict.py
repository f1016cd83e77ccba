"""How far to trust the pick."""

from __future__ import annotations

from typing import Any

from raycal.study.stages import Course, Findings


def judge(result: dict[str, Any], course: Course, findings: Findings) -> dict[str, Any]:
    reasons = ["raycal does not yet check whether the log supports its pick. Validate the shortlist online."]
    if not result["complete"]:
        ranked = f"{len(result['candidates'])} of {findings.outcome.planned} candidates"
        cause = (
            "The study has not finished"
            if result["ending"] == "unfinished"
            else "The time budget ended the study"
        )
        reasons.insert(
            0, f"{cause}: this is the best so far, of {ranked}. Run the same command again to go on."
        )
    return {"level": "doubtful", "reasons": reasons}
