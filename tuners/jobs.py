"""Jobs for an objective, the runs that it returns, and the queue that keeps track of both."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any, NamedTuple

from tuners.space import Params, canonical_json

SEARCH, CONFIRM = "search", "confirm"  # stages: the runs that rank, and the finalists' runs on fresh seeds


class Cell(NamedTuple):
    """The copy and seed of one run. All candidates run in the same cells, so their scores are paired."""

    copy: int
    seed: int


@dataclass(frozen=True)
class Run:
    """One score; higher is better. `asdict(run)` is plain JSON, and `Run(**data)` reads it back."""

    candidate: int
    params: Params
    stage: str
    copy: int
    seed: int
    score: float | None  # None if the run diverged; NaN and infinities become None
    details: dict[str, Any] = field(default_factory=dict)
    tiebreak: float = 0.0  # decides only between candidates whose scores are the same; higher is better

    def __post_init__(self) -> None:
        finite = self.score is not None and math.isfinite(self.score)
        object.__setattr__(self, "score", float(self.score or 0) if finite else None)

    @property
    def cell(self) -> Cell:
        return Cell(self.copy, self.seed)


@dataclass(frozen=True)
class Job:
    """The work of one trial: a candidate, to be run once in each of the cells."""

    candidate: int
    params: Params
    stage: str
    cells: tuple[Cell, ...]

    def runs(
        self, scores: Iterable[Any], details: Sequence[dict[str, Any]] = (), tiebreaks: Sequence[float] = ()
    ) -> list[Run]:
        """The objective's answer, from a score (and details, and a tiebreak) for each cell in order."""
        details, tiebreaks = details or [{} for _ in self.cells], tiebreaks or [0.0] * len(self.cells)
        rows = zip(self.cells, scores, details, tiebreaks, strict=True)
        common = self.candidate, self.params, self.stage
        return [Run(*common, *cell, score, detail, tiebreak) for cell, score, detail, tiebreak in rows]

    def split(self) -> list["Job"]:
        """A job for each run."""
        return [Job(self.candidate, self.params, self.stage, (cell,)) for cell in self.cells]

    def __str__(self) -> str:
        values = ", ".join(f"{name}={value}" for name, value in self.params.items())
        return f"candidate {self.candidate} ({values})"


@dataclass(frozen=True)
class Progress:
    done: int  # runs, those of an earlier attempt included
    left: int  # an estimate while racing


Objective = Callable[[Job], Sequence[Run]]


def mean_of_runs(runs: Sequence[Run]) -> float | None:
    """The mean score; None if there are no runs, or one diverged."""
    scores = [run.score for run in runs if run.score is not None]
    return math.fsum(scores) / len(scores) if runs and len(scores) == len(runs) else None


def derive_seed(*parts: int | str) -> int:
    """A seed below 2**31, which every library takes, that depends on all of `parts`."""
    return int.from_bytes(blake2b(canonical_json(parts).encode(), digest_size=4).digest()) >> 1


def make_cells(seed: int, stage: str, copies: int, runs: range) -> tuple[Cell, ...]:
    """The cells of these run numbers on every copy. No two stages, copies or runs share a seed."""
    first = derive_seed(seed, stage)
    return tuple(Cell(copy, (first + run * copies + copy) % 2**31) for run in runs for copy in range(copies))


class RunCache:
    """Finished runs, looked up by hyperparameters, since a larger grid renumbers the candidates."""

    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self._runs: dict[tuple[str, str], dict[Cell, Run]] = {}
        self.add(runs)

    def add(self, runs: Iterable[Run]) -> None:
        for run in runs:
            self._runs.setdefault((canonical_json(run.params), run.stage), {}).setdefault(run.cell, run)

    def found(self, job: Job) -> list[Run]:
        known = self._runs.get((canonical_json(job.params), job.stage), {})
        runs = [known[cell] for cell in job.cells if cell in known]
        return [replace(run, candidate=job.candidate, params=job.params, stage=job.stage) for run in runs]

    def missing(self, job: Job) -> Job:
        """What is left of `job`, perhaps with no cells."""
        known = self._runs.get((canonical_json(job.params), job.stage), {})
        return Job(job.candidate, job.params, job.stage, tuple(c for c in job.cells if c not in known))


class JobQueue:
    """Hands out each job once, without those of its runs that have already finished."""

    def __init__(self, jobs: Iterable[Job], finished: Iterable[Run]) -> None:
        self.cache = RunCache(finished)
        self._unassigned = deque(jobs)
        self._unfinished = deque(self._unassigned)
        self._requested_runs = sum(len(job.cells) for job in self._unassigned)
        self._handed_out: set[tuple[int, str, Cell]] = set()

    @property
    def finished(self) -> bool:
        while self._unfinished and not self.cache.missing(self._unfinished[0]).cells:
            self._unfinished.popleft()
        return not self._unfinished

    @property
    def has_result(self) -> bool:
        """Whether a time budget may end the work now."""
        return True

    def next_job(self) -> Job | None:
        """The next job to run; None if all the unfinished ones are running."""
        while self._unassigned:
            if job := self._claim(self._unassigned.popleft()):
                return job
        return None

    def speculative_job(self) -> Job | None:
        """A job that may be wanted later, for a worker that would otherwise idle."""
        return None

    def record(self, runs: Sequence[Run]) -> None:
        self.cache.add(runs)

    def progress(self) -> Progress:
        left = sum(len(self.cache.missing(job).cells) for job in self._unfinished)
        return Progress(self._requested_runs - left, left)

    def runs(self, jobs: Iterable[Job]) -> list[Run]:
        return [run for job in jobs for run in self.cache.found(job)]

    def _claim(self, job: Job) -> Job | None:
        job = self.cache.missing(job)
        keys = {(job.candidate, job.stage, cell) for cell in job.cells}
        if keys <= self._handed_out:
            return None
        self._handed_out |= keys
        return job
