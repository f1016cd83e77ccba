"""A study's stages: the search, a schedule's replay, and online validation.

They are written once. On Ray they make the runs that the journal lacks; without, they only read the
journal, which is how an unfinished study gets its report.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from tuners.jobs import Job, Run, RunCache
from tuners.outcome import Outcome
from tuners.plan import RULES, Plan
from tuners.population import Population
from tuners.search import full_design, replay
from tuners.space import Params, Space, parse_space, space_to_data

FIXED, SCHEDULE, ONLINE, ONLINE_SCHEDULE = "fixed", "schedule", "online", "online-schedule"
SCHEDULE_STAGES = (SCHEDULE, ONLINE_SCHEDULE)
ONLINE_STAGES = (ONLINE, ONLINE_SCHEDULE)


@dataclass(frozen=True)
class Design:
    """Which runs a study asks for."""

    space: Space
    plan: Plan
    intervals: int | None  # PBT only
    frozen: Sequence[str]  # the hyperparameters that PBT cannot mutate
    online_runs: int  # 0 for no validation
    online_candidates: Literal["all", "shortlist"]

    def to_data(self, rule_name: str) -> dict[str, Any]:
        plan = vars(self.plan) | {"rule": rule_name}
        return vars(self) | {"space": space_to_data(self.space), "plan": plan}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        """A user's own rule is not stored, and reading a study never runs code: the default stands in."""
        rule = data["plan"]["rule"]
        plan = Plan(**data["plan"] | {"rule": rule if rule in RULES else RULES[0]})
        return replace(cls(**data), space=parse_space(data["space"]), plan=plan)


@dataclass
class StageResults:
    outcome: Outcome
    fixed: Outcome | None = None  # PBT: the search over the population's first hyperparameters, held fixed
    runs: list[Run] = field(default_factory=list)  # of the stages after the searches
    missing: set[str] = field(default_factory=set)  # those of these stages that lack runs

    def of(self, stage: str) -> list[Run]:
        return [run for run in self.runs if run.stage == stage]


class JournalReader:
    """Answers each stage from finished runs alone."""

    def __init__(self, finished: list[Run]) -> None:
        self.finished = finished

    def search(self, design: Design, title: str) -> Outcome:
        return replay(design.space, design.plan, self.finished)

    def train_population(self, design: Design, intervals: int) -> Outcome:
        return Population(design.space, design.plan, intervals, design.frozen, self.finished).outcome()

    def evaluate(self, jobs: list[Job], title: str) -> list[Run]:
        cache = RunCache(self.finished)
        return [run for job in jobs for run in cache.found(job)]


def run_stages(design: Design, reader: JournalReader) -> StageResults:
    return validate(design, reader, tune(design, reader))


def tune(design: Design, reader: JournalReader) -> StageResults:
    """The stages in the models."""
    intervals = design.intervals
    outcome = reader.train_population(design, intervals) if intervals else reader.search(design, "Tuning")
    stages = StageResults(outcome)
    if outcome.best and outcome.schedule:
        stages.fixed = reader.search(design, "Tuning fixed candidates to compare")
        candidates = dict(zip((SCHEDULE, FIXED), _rivals(stages), strict=True))
        _evaluate(stages, reader, "Replaying the schedule on fresh seeds", design.plan, candidates)
    return stages


def validate(design: Design, reader: JournalReader, stages: StageResults) -> StageResults:
    """Add the online runs, if the design has any."""
    outcome = stages.outcome
    if outcome.best is None or not design.online_runs:
        return stages
    chosen = outcome.shortlist if design.online_candidates == "shortlist" else outcome.candidates
    candidates = {ONLINE: {ranked.candidate: ranked.params for ranked in chosen}}
    if outcome.schedule:
        candidates = dict(zip((ONLINE_SCHEDULE, ONLINE), _rivals(stages), strict=True))
    plan = Plan(copies=1, runs=design.online_runs, single_runs=design.plan.single_runs, seed=design.plan.seed)
    _evaluate(stages, reader, "Validating online", plan, candidates)
    return stages


def _rivals(stages: StageResults) -> tuple[dict[int, Params], dict[int, Params]]:
    """PBT's schedule, and the best fixed candidate."""
    best, fixed = stages.outcome.best, stages.fixed and stages.fixed.best
    assert best is not None
    schedule = {best.candidate: {"schedule": stages.outcome.schedule}}
    return schedule, {fixed.candidate: fixed.params} if fixed else {}


def _evaluate(
    stages: StageResults,
    reader: JournalReader,
    title: str,
    plan: Plan,
    by_stage: dict[str, dict[int, Params]],
) -> None:
    jobs = [  # the stages meet the same seeds, so that they compare in pairs
        replace(job, stage=stage)
        for stage, candidates in by_stage.items()
        for job in full_design(candidates, min(by_stage), plan)
    ]
    runs = reader.evaluate(jobs, title)
    stages.runs += runs
    if len(runs) < sum(len(job.cells) for job in jobs):
        stages.missing |= set(by_stage)
