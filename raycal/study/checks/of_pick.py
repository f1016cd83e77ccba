"""Checks on the pick: where its runs took place, where it lies in the space, and whether it lasts."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np

from raycal.report.words import listed, number, settings_text, value_text
from raycal.study.checks.check import Check, Status
from raycal.study.stages import FIXED, SCHEDULE, Findings
from tuners.space import Choice, Params, Space
from tuners.uncertainty import upper_bound

LEADERS = 3
SOME_OUTSIDE, MOSTLY_OUTSIDE = 0.2, 0.8
HIGH_PRICE = 0.5
EDGE = 0.05  # of a range
LATER_LOSS = 0.1


def check_outside(result: dict[str, Any]) -> Iterator[Check]:
    leaders = [
        row for row in result["candidates"][:LEADERS] if row["outside"] is not None and not row["diverged"]
    ]
    if not leaders:
        return
    evidence, steps = result["evidence"], fmean(row["outside"] for row in leaders)
    found, share = f"{steps:.2%} of the leading candidates' steps lay outside the data", steps
    if steps and (length := evidence["episode_length"]):  # one such step ends an episode
        share = 1 - (1 - steps) ** length
        found += f", which cuts short {share:.0%} of episodes of the log's usual length"
    status: Status = (
        "unsupported" if share > MOSTLY_OUTSIDE else "doubtful" if share > SOME_OUTSIDE else "pass"
    )
    if status == "pass" and (price := _price_of_leaving(result, steps)) > HIGH_PRICE:
        status = "doubtful"
        found += (
            f", and the price of leaving it is about {price:.0%} of the pick's lead over the median candidate"
        )
    advice = "Log more varied behaviour"
    if place := evidence["exit"]:
        advice += f", above all where {place['column']} is {place['side']} {number(place['value'], 3)}"
    yield Check("outside", status, share, f"{found}." if status == "pass" else f"{found}. {advice}.")


def _price_of_leaving(result: dict[str, Any], steps: float) -> float:
    """Where the lowest reward is far below the usual one, even a rare forfeit can decide the ranking."""
    scores = sorted((row["score"] for row in result["candidates"] if not row["diverged"]), reverse=True)
    forfeit, limit = result["evidence"]["forfeit"], result["conditions"]["time_limit"] or 1
    if forfeit is None or not (lead := scores[0] - scores[len(scores) // 2]):
        return 0.0
    return min(steps * limit, 1) * (scores[0] - forfeit * limit) / lead


def check_edges(pick: Params, space: Space) -> Iterator[Check]:
    edges, ordered = [], False
    for name, dimension in space.items():
        values = dimension.values if isinstance(dimension, Choice) else dimension.grid(round(1 / EDGE) + 1)
        if len(values) < 3 or not all(type(value) in (int, float) for value in values):
            continue
        ordered = True
        values, inner = sorted(values), 0 if isinstance(dimension, Choice) or len(values) < 1 / EDGE else 1
        if pick[name] <= values[inner] and values[0] != 0:  # nothing lies below a rate of 0
            edges.append(f"{name} below {value_text(values[0])}")
        elif pick[name] >= values[-1 - inner]:
            edges.append(f"{name} above {value_text(values[-1])}")
    if edges:
        text = (
            f"The pick lies at the edge of the search space, and better may lie beyond. Try {listed(edges)}."
        )
        yield Check("edge", "note", len(edges), text)
    elif ordered:
        yield Check("edge", "pass", 0, "The pick lies at no edge of a range, or of three or more numbers.")


def check_halves(halves: list[dict[str, Any]] | None) -> Check:
    """`halves` holds the leaders' errors on the earlier and the later half of the log, the pick's first."""
    if not halves:
        why = (
            "yet. Run the same command again"
            if halves is None
            else "as they are too short to score. Log more"
        )
        return Check("drift", "doubtful", None, f"The ranking was not tried on the log's 2 halves {why}.")
    pick, losses = halves[0], {}
    for half in ("earlier", "later"):
        if pick[half] is None:
            text = f"The pick diverged on the log's {half} half. Take a lower step size."
            return Check("drift", "doubtful", None, text)
        best = min((row for row in halves if row[half] is not None), key=lambda row: row[half])
        losses[half] = (pick[half] - best[half]) / (best[half] or 1), best["params"]
    half = max(losses, key=lambda half: losses[half][0])
    loss, rival = losses[half]
    if loss <= LATER_LOSS:
        how = f"within {loss:.1%} of the lowest" if loss else "the lowest"
        return Check(
            "drift", "pass", loss, f"On the log's earlier and later half alike, the pick's error is {how}."
        )
    text = (
        f"The ranking changes over time: on the log's {half} half, the pick's error is {loss:.0%} above "
        f"that of {settings_text(rival)}. Tune on the rows most like the deployment (--start, --starts)."
    )
    return Check("drift", "doubtful", loss, text)


def check_schedule(result: dict[str, Any], findings: Findings) -> Iterator[Check]:
    schedule, fixed = findings.of(SCHEDULE), findings.of(FIXED)
    rival = result["best_fixed"]
    instead = rival and not rival["diverged"] and f"the fixed {settings_text(rival['params'])}"
    if diverged := sum(run.score is None for run in schedule):
        advice = f"Deploy {instead} instead." if instead else "Search lower step sizes."
        text = f"The schedule diverged in {diverged} of {len(schedule)} runs on fresh seeds. {advice}"
        yield Check("schedule", "unsupported", diverged / len(schedule), text)
        return
    if not (schedule and fixed and instead):
        return
    scores = {run.cell: run.score for run in fixed}
    gains = np.array([run.score for run in schedule]) - np.array(
        [scores.get(run.cell) for run in schedule], float
    )
    own = result["candidates"][0]["score"]
    found = f"on fresh seeds it scores {number(own)} against {number(rival['score'])}"
    gain = float(np.nanmean(gains)) if np.isfinite(gains).any() else None
    if upper_bound(-gains) < 0:
        yield Check("schedule", "pass", gain, f"The schedule beats the best fixed candidate: {found}.")
        return
    status: Status = "doubtful" if upper_bound(gains) < 0 else "note"
    how = "worse" if status == "doubtful" else "no better"
    text = (
        f"The schedule is {how} than the best fixed candidate: {found}. Deploy {instead}, which is simpler."
    )
    yield Check("schedule", status, gain, text)
