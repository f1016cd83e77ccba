"""The settings of a search: `Plan` decides its result, and `Execution` how it runs on the cluster."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

from tuners.errors import SetupError
from tuners.jobs import Progress, Run

SEARCHES = ("grid", "random", "optuna")
SAMPLERS = ("tpe", "gp")
RULES = ("expected-rank", "worst-rank", "mean-rank", "mean-score")

# scores [candidates, copies, runs], NaN where not run -> a number per candidate; the lowest wins
Rule = Callable[[Any], Any]


@dataclass(frozen=True)
class Plan:
    search: str = "grid"
    trials: int | None = None  # candidates; by default a whole grid, and otherwise 24
    copies: int = 5
    runs: int = 10  # the most runs per candidate and copy, confirmation included
    round_runs: int | None = None  # per copy and round; by default what makes about 10 on all copies
    single_runs: bool = False  # one run a trial, for objectives that gain nothing from a batch
    racing: bool = True
    finalists: int = 3  # how many of the shortlist are scored again on fresh seeds
    rule: str | Rule = "expected-rank"
    sampler: str = "tpe"
    window: int = 4  # how many of Optuna's candidates may be unfinished at once
    seed: int = 0
    # Where copies are of several kinds of model: each copy's kind, and how many blocks the data has.
    kinds: Sequence[str] | None = None
    blocks: int | None = None

    def __post_init__(self) -> None:
        rule = RULES[0] if callable(self.rule) else self.rule
        for name, value, known in [
            ("search", self.search, SEARCHES),
            ("sampler", self.sampler, SAMPLERS),
            ("rule", rule, RULES),
        ]:
            if value not in known:
                raise SetupError(f"Unknown {name} {value!r}. Choose from: {', '.join(known)}.")
        for name in ("trials", "copies", "runs", "round_runs", "finalists", "window", "blocks"):
            if (count := getattr(self, name)) is not None and count < 1:
                raise SetupError(f"{name} must be at least 1, not {count}.")
        if self.kinds is not None and len(self.kinds) != self.copies:
            raise SetupError(f"kinds must name the kind of each of the {self.copies} copies.")

    @property
    def round_size(self) -> int:
        return self.round_runs or ceil(10 / self.copies)

    @property
    def confirm_runs(self) -> int:
        """Runs per finalist and copy that are reserved for confirming its score on fresh seeds."""
        return min(self.round_size, ceil(self.runs / 4)) if self.racing and self.runs > 1 else 0

    @property
    def rounds(self) -> list[range]:
        """Each round's run numbers. A race starts with half a round, enough to stop most candidates."""
        first = ceil(self.round_size / 2) if self.racing else self.round_size
        most = self.runs - self.confirm_runs
        ends = [*range(first, most, self.round_size), most]
        return [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]


@dataclass(frozen=True)
class Execution:
    name: str = "search"  # shown in the Ray dashboard
    cpus: float = 1  # per trial
    gpus: float = 0  # per trial
    memory: int = 0  # bytes per trial
    workers: int | None = None  # the most trials at once; by default all that the cluster holds
    elastic: bool = False  # the cluster can grow: ask for more than it holds, and wait if it holds none
    time_budget: float | None = None  # seconds from the call
    trial_timeout: float | None = None  # seconds after which a trial counts as hung
    retries: int = 3  # of a trial whose worker died
    on_finish: Callable[[list[Run]], None] | None = None  # called in the driver before a trial counts
    on_progress: Callable[[Progress], None] | None = None

    def start_clock(self) -> Callable[[], bool]:
        """A function that says whether the time budget, counted from now, is spent."""
        started = time.monotonic()
        return lambda: self.time_budget is not None and time.monotonic() - started >= self.time_budget

    def report(self, progress: Progress) -> None:
        if self.on_progress:
            self.on_progress(progress)
