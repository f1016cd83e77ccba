"""Checks on the pick: where its runs took place, where it lies in the space, and a schedule's gain."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np

from raycal.records import About, Candidate, Check, Status
from raycal.report.formatting import listed, number, settings_text, value_text
from raycal.study.stages import FIXED, SCHEDULE, StageResults
from tuners.space import Choice, Params, Space
from tuners.uncertainty import paired_upper_bound

LEADERS = 3
SOME_OUTSIDE, MOSTLY_OUTSIDE = 0.2, 0.8
MAX_PENALTY_SHARE = 0.5
EDGE = 0.05  # of a range


def check_outside(about: About, candidates: list[Candidate]) -> Iterator[Check]:
    """How much of the leading candidates' runs was out of distribution."""
    shares = [row.outside for row in candidates[:LEADERS] if row.outside is not None and not row.diverged]
    if not shares:
        return
    evidence, steps = about.evidence, fmean(shares)
    found, share = f"{steps:.2%} of the leading candidates' steps lay outside the data", steps
    if steps and (length := evidence.episode_length):  # one such step ends an episode
        share = 1 - (1 - steps) ** length
        found += f", which cuts short {share:.0%} of episodes of the log's usual length"
    status: Status = (
        "unsupported" if share > MOSTLY_OUTSIDE else "doubtful" if share > SOME_OUTSIDE else "pass"
    )
    if status == "pass" and (price := _ood_penalty_share(about, candidates, steps)) > MAX_PENALTY_SHARE:
        status = "doubtful"
        found += (
            f", and the price of leaving it is about {price:.0%} of the pick's lead over the median candidate"
        )
    advice = "Log more varied behaviour"
    if place := evidence.exit:
        advice += f", above all where {place.column} is {place.side} {number(place.value, 3)}"
    yield Check("outside", status, share, f"{found}." if status == "pass" else f"{found}. {advice}.")


def _ood_penalty_share(about: About, candidates: list[Candidate], steps: float) -> float:
    """Where the lowest reward is far below the usual one, even a rare forfeit can decide the ranking."""
    scores = sorted((row.score for row in candidates if row.score is not None), reverse=True)
    forfeit, limit = about.evidence.forfeit, about.conditions.time_limit or 1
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
        found = "The pick lies at the edge of the search space, and better may lie beyond"
        text = f"{found}. Try {listed(edges)}."
        yield Check("edge", "note", len(edges), text)
    elif ordered:
        yield Check("edge", "pass", 0, "The pick lies at no edge of a range, or of three or more numbers.")


def check_schedule(pick: Candidate, rival: Candidate | None, stages: StageResults) -> Iterator[Check]:
    schedule, fixed = stages.of(SCHEDULE), stages.of(FIXED)
    instead = rival and not rival.diverged and f"the fixed {settings_text(rival.params)}"
    if diverged := sum(run.score is None for run in schedule):
        advice = f"Deploy {instead} instead." if instead else "Search lower step sizes."
        text = f"The schedule diverged in {diverged} of {len(schedule)} runs on fresh seeds. {advice}"
        yield Check("schedule", "unsupported", diverged / len(schedule), text)
        return
    if not (schedule and fixed and rival and instead):
        return
    scores = {run.cell: run.score for run in fixed}
    gains = np.subtract(*np.array([(run.score, scores.get(run.cell)) for run in schedule], float).T)
    found = f"on fresh seeds it scores {number(pick.score)} against {number(rival.score)}"
    gain = float(np.nanmean(gains)) if np.isfinite(gains).any() else None
    if paired_upper_bound(-gains) < 0:
        yield Check("schedule", "pass", gain, f"The schedule beats the best fixed candidate: {found}.")
        return
    status: Status = "doubtful" if paired_upper_bound(gains) < 0 else "note"
    how = "worse" if status == "doubtful" else "no better"
    found = f"The schedule is {how} than the best fixed candidate: {found}"
    text = f"{found}. Deploy {instead}, which is simpler."
    yield Check("schedule", status, gain, text)
