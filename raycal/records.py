"""What result.json holds, as typed records. docs/results.md explains each field."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from raycal.errors import InputError
from tuners.space import Params

FORMAT = 1  # of a study's files
Curve = list[float | None]
Status = Literal["unsupported", "doubtful", "note", "pass"]  # worst first; a note leaves the level alone


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def from_data(cls, data: Any, source: object) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"{source} is damaged at {field!r}. Restore it, or use another --out.") from None

    def to_data(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)


class Metric(Record):
    name: str
    meaning: str
    higher_is_better: bool
    range: list[float] | None

    @property
    def sign(self) -> int:
        """Times a score in this metric, it gives one that is better when higher."""
        return 1 if self.higher_is_better else -1


class Conditions(Record):
    """What a pick holds for."""

    agent: str
    task: Literal["discrete", "continuous", "prediction"]
    steps: int
    online_steps: int
    period_s: float | None
    time_limit: int | None
    gamma: float | None
    observations: list[str]
    scaling: str | None
    weights: str | None
    past: list[str] = []  # the features of the past that the agent sees after the observations

    @property
    def predicts(self) -> bool:
        return self.task == "prediction"


class ModelUsed(Record):
    kind: str
    copies: int


class ModelTest(Record):
    """How a kind of model did on held-out rows."""

    kind: str
    used: bool
    passed: bool
    error: float | None
    why: str


class ActionCoverage(Record):
    column: str
    labels: list[str]
    shares: list[float]


class StepResponse(Record):
    """What one more unit of an action does to a column, in one kind of model."""

    action: str
    column: str
    kind: str
    gain: float  # or, where there is no lag, the slope for each step
    lag: float | None  # in steps, as is the dead time
    dead_time: int
    steps: list[int]
    curves: list[list[float]]  # for each copy, the change after so many `steps`


class ActionEvidence(Record):
    discrete: bool
    coverage: list[ActionCoverage]
    freedom: dict[str, float | None]  # each action column's excitation
    setpoints_move: bool = False
    responses: list[StepResponse] = []
    disagreement: dict[str, float] = {}  # of the copies' and kinds' step responses to each action


class OodRegion(Record):
    column: str
    side: Literal["below", "above"]
    value: float


class Evidence(Record):
    """What was measured of the log and the models before any run."""

    auto: bool
    kinds: list[ModelTest]
    transitions: int
    episode_length: float | None  # this and the next four are for control
    forfeit: float | None
    actions: ActionEvidence | None
    outcomes: int | None
    exit: OodRegion | None
    rows: int = 0  # prediction: the longest run that meets no row twice

    @property
    def used(self) -> list[str]:
        return [test.kind for test in self.kinds if test.used]


class HalfErrors(Record):
    """A candidate's error on each half of the log; None where it diverged."""

    params: Params
    later: float | None
    earlier: float | None


class About(Record):
    """The part of a result that does not come from the search, and is kept in study.json too."""

    metric: Metric
    conditions: Conditions
    search: str
    space: Params
    reconcile: str
    online_where: str | None = None  # result.json has it under `online`
    command: str
    models: list[ModelUsed]
    evidence: Evidence
    halves: list[HalfErrors] | None = None


class Performance(NamedTuple):
    score: float | None
    low: float | None
    high: float | None
    curve: Curve
    worst_curve: Curve


class Candidate(Record):
    params: Params
    rank: int
    score: float | None
    low: float | None
    high: float | None
    runs: int
    diverged: int
    online_score: float | None
    online_low: float | None
    online_high: float | None
    online_diverged: int
    candidate: int
    shortlisted: bool
    fresh_seeds: bool
    outside: float | None
    copy_scores: list[float]
    copy_margins: list[float]
    copy_ranks: list[float]
    curve: Curve
    worst_curve: Curve
    online_curve: Curve
    online_worst_curve: Curve

    def performance(self, online: bool) -> Performance:
        """Online, or in the models."""
        return Performance(*(getattr(self, "online_" * online + name) for name in Performance._fields))


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    figure: float | None
    text: str  # a sentence with the figure and, unless it passes, what to do next
    title: str = ""


class Verdict(Record):
    level: Literal["trusted", "doubtful", "unsupported"]
    reasons: list[str]
    checks: list[Check]


class OnlineSummary(Record):
    spearman: float | None
    regret: float | None
    where: str | None
    runs: int


class ScheduleEntry(Record):
    step: int
    params: Params


class StudyResult(About):
    format: int
    best_params: Params
    shortlist: list[Params]
    verdict: Verdict
    ending: str
    complete: bool
    online: OnlineSummary | None
    schedule: list[ScheduleEntry] | None
    best_fixed: Candidate | None
    fixed_candidates: list[Candidate] | None
    candidates: list[Candidate]

    def to_data(self) -> dict[str, Any]:
        """With the pick first, for whoever opens the file."""
        data = super().to_data()
        return {name: data[name] for name in StudyResult.__annotations__ if name != "candidates"} | data


class NoPick(NamedTuple):
    """Stands for the result of a study in which no candidate has a score."""

    about: About | None  # None until the models are fitted
    ending: str
    candidates: list[Any]  # those that diverged, each with `params`, `runs` and `diverged`
