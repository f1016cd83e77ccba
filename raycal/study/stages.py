"""A study's course: the search, a schedule's replay, and online validation.

The course is written once. On Ray it makes the runs that the journal lacks; without, it only reads the
journal, which is how an unfinished study gets its report.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from tuners.jobs import Job, Ledger, Run
from tuners.outcome import Outcome
from tuners.plan import Plan
from tuners.population import Population
from tuners.search import full_design, replay
from tuners.space import Params, Space

FIXED, SCHEDULE, ONLINE, ONLINE_SCHEDULE = "fixed", "schedule", "online", "online-schedule"
SCHEDULE_STAGES = (SCHEDULE, ONLINE_SCHEDULE)
ONLINE_STAGES = (ONLINE, ONLINE_SCHEDULE)


@dataclass(frozen=True)
class Course:
    space: Space
    plan: Plan
    intervals: int | None  # PBT only
    frozen: Sequence[str]  # the hyperparameters that PBT cannot mutate
    online_runs: int  # 0 for no validation
    online_candidates: Literal["all", "shortlist"]


@dataclass
class Findings:
    outcome: Outcome
    fixed: Outcome | None = None  # PBT: the search over the population's first hyperparameters, held fixed
    runs: list[Run] = field(default_factory=list)  # of the stages after the searches
    missing: set[str] = field(default_factory=set)  # those of these stages that lack runs

    def of(self, stage: str) -> list[Run]:
        return [run for run in self.runs if run.stage == stage]


class Reader:
    """Answers each stage from finished runs alone."""

    def __init__(self, finished: list[Run]) -> None:
        self.finished = finished

    def search(self, course: Course, title: str) -> Outcome:
        return replay(course.space, course.plan, self.finished)

    def evolve(self, course: Course, intervals: int) -> Outcome:
        return Population(course.space, course.plan, intervals, course.frozen, self.finished).outcome()

    def evaluate(self, jobs: list[Job], title: str) -> list[Run]:
        ledger = Ledger(self.finished)
        return [run for job in jobs for run in ledger.found(job)]


def follow(course: Course, reader: Reader) -> Findings:
    return validate(course, reader, tune(course, reader))


def tune(course: Course, reader: Reader) -> Findings:
    """The stages in the models."""
    intervals = course.intervals
    findings = Findings(reader.evolve(course, intervals) if intervals else reader.search(course, "Tuning"))
    if findings.outcome.best and findings.outcome.schedule:
        findings.fixed = reader.search(course, "Tuning fixed candidates to compare")
        stages = dict(zip((SCHEDULE, FIXED), _rivals(findings), strict=True))
        _evaluate(findings, reader, "Replaying the schedule on fresh seeds", course.plan, stages)
    return findings


def validate(course: Course, reader: Reader, findings: Findings) -> Findings:
    """Add the online runs, if the course has any."""
    outcome = findings.outcome
    if outcome.best is None or not course.online_runs:
        return findings
    chosen = outcome.shortlist if course.online_candidates == "shortlist" else outcome.candidates
    stages = {ONLINE: {standing.candidate: standing.params for standing in chosen}}
    if outcome.schedule:
        stages = dict(zip((ONLINE_SCHEDULE, ONLINE), _rivals(findings), strict=True))
    plan = Plan(copies=1, runs=course.online_runs, single_runs=course.plan.single_runs, seed=course.plan.seed)
    _evaluate(findings, reader, "Validating online", plan, stages)
    return findings


def _rivals(findings: Findings) -> tuple[dict[int, Params], dict[int, Params]]:
    """PBT's schedule, and the best fixed candidate."""
    best, fixed = findings.outcome.best, findings.fixed and findings.fixed.best
    assert best is not None
    schedule = {best.candidate: {"schedule": findings.outcome.schedule}}
    return schedule, {fixed.candidate: fixed.params} if fixed else {}


def _evaluate(
    findings: Findings, reader: Reader, title: str, plan: Plan, stages: dict[str, dict[int, Params]]
) -> None:
    jobs = [  # the stages meet the same seeds, so that they compare in pairs
        replace(job, stage=stage)
        for stage, candidates in stages.items()
        for job in full_design(candidates, min(stages), plan)
    ]
    runs = reader.evaluate(jobs, title)
    findings.runs += runs
    if len(runs) < sum(len(job.cells) for job in jobs):
        findings.missing |= set(stages)
