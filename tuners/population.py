"""The exploit and explore steps of PBT, without Ray: who clones whom, and with what mutation.

Each decision is a function of the finished runs, so replaying a journal resumes the training.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import ceil
from random import Random
from typing import NamedTuple

from tuners.errors import SetupError
from tuners.jobs import Job, Progress, Run, RunCache, derive_seed, make_cells, mean_of_runs
from tuners.outcome import Ending, Outcome
from tuners.plan import Plan
from tuners.ranking import rank
from tuners.sources import random_candidates
from tuners.space import Params, Space, space_size

PBT = "pbt"
_DEFAULT_MEMBERS = 8
_EXPLOIT_SHARE = 0.25  # this share of members, the worst, clone one of the same share at the top
_RESAMPLE_CHANCE = 0.25  # how often a mutation is a new draw and not a perturbation


class MemberStart(NamedTuple):
    """How a member begins an interval."""

    params: Params
    parent: int  # whose checkpoint it loads: its own, unless it is a clone


class Population:
    """`plan.trials` members, each with one round of runs that last for all the intervals."""

    def __init__(
        self,
        space: Space,
        plan: Plan,
        intervals: int,
        frozen: Collection[str] = (),
        finished: Sequence[Run] = (),
    ) -> None:
        self.space, self.plan, self.intervals = space, plan, intervals
        self.mutable = [name for name in sorted(space) if space[name].size > 1 and name not in frozen]
        self.size = plan.trials or _DEFAULT_MEMBERS
        if self.size < 2 or intervals < 2:
            raise SetupError(
                f"PBT needs at least 2 members and 2 intervals, not {self.size} and {intervals}."
            )
        if not self.mutable:
            raise SetupError(
                "PBT has nothing to mutate. Give a range to a value that can change within a run."
            )
        self.cells = make_cells(plan.seed, PBT, plan.copies, range(min(plan.round_size, plan.runs)))
        drawn = random_candidates(space, int(min(self.size, space_size(space))), plan.seed)
        self.starts = [[MemberStart(drawn[member % len(drawn)], member) for member in range(self.size)]]
        self.results: list[list[list[Run]]] = []  # of the complete intervals: [interval][member]
        self._caches = [RunCache() for _ in range(self.size)]  # apart, as members may have equal params
        self._ending: Ending | None = None
        self.record([run for run in finished if run.stage.startswith(PBT) and run.candidate < self.size])

    @property
    def interval(self) -> int:
        """The one in progress, from 0."""
        return len(self.results)

    @property
    def finished(self) -> bool:
        return self._ending is not None

    def job(self, member: int) -> Job:
        params = self.starts[self.interval][member].params
        return Job(member, params, stage(self.interval), self.cells)

    def done(self, member: int) -> list[Run]:
        """The member's runs in this interval, if it has finished it."""
        runs = self._caches[member].found(self.job(member))
        return runs if len(runs) == len(self.cells) else []

    def record(self, runs: Sequence[Run]) -> None:
        for run in runs:
            self._caches[run.candidate].add([run])
        while not self.finished and all(results := [self.done(member) for member in range(self.size)]):
            self.results.append(results)
            ranking = rank([run for runs in results for run in runs], self.plan)
            stable = [ranked.candidate for ranked in ranking if not ranked.diverged]
            if not stable or self.interval == self.intervals:
                self._ending = "complete" if stable else "diverged"
            else:
                self.starts.append(self._exploit(stable))

    def progress(self) -> Progress:
        done = self.interval * self.size * len(self.cells)
        if self.finished:
            return Progress(done, 0)
        done += sum(len(self.done(member)) for member in range(self.size))
        return Progress(done, self.intervals * self.size * len(self.cells) - done)

    def outcome(self, cut_short: Ending = "unfinished") -> Outcome:
        """A candidate is a member with its ancestors, scored over the whole run, under its first params.

        The scores are of the runs that selected the members, so they are biased upwards.
        """
        lineages = [self._lineage(member) for member in range(self.size)] if self.results else []
        lineage_runs = [
            replace(runs[0], candidate=member, stage=PBT, score=mean_of_runs(runs), details={})
            for member, lineage in enumerate(lineages)
            for runs in zip(*lineage, strict=True)
        ]
        runs = [run for interval in self.results for runs in interval for run in runs]
        outcome = Outcome(rank(lineage_runs, self.plan), runs, self._ending or cut_short, self.size)
        if not outcome.best:
            return outcome
        return replace(outcome, schedule=[runs[0].params for runs in lineages[outcome.best.candidate]])

    def _lineage(self, member: int) -> list[list[Run]]:
        """The runs, in each interval, of the ancestor from which the member has its state."""
        lineage = []
        for interval in reversed(range(self.interval)):
            lineage.append(self.results[interval][member])
            member = self.starts[interval][member].parent
        return lineage[::-1]

    def _exploit(self, stable: list[int]) -> list[MemberStart]:
        """Truncation selection. The last of `stable`, best first, are replaced, as are all that diverged."""
        rng = Random(derive_seed(self.plan.seed, PBT, self.interval))
        quantile = ceil(self.size * _EXPLOIT_SHARE)
        starts = []
        for member in range(self.size):
            kept = member in stable[: self.size - quantile]
            parent = member if kept else rng.choice(stable[:quantile])
            params = self.starts[-1][parent].params
            starts.append(MemberStart(params if kept else self._explore(params, rng), parent))
        return starts

    def _explore(self, params: Params, rng: Random) -> Params:
        mutated = dict(params)
        for name in self.mutable:
            dimension = self.space[name]
            resample = rng.random() < _RESAMPLE_CHANCE
            mutated[name] = dimension.sample(rng) if resample else dimension.perturb(params[name], rng)
        return mutated


def stage(interval: int) -> str:
    return f"{PBT}-{interval}"


def interval_of(job: Job) -> int:
    return int(job.stage.removeprefix(f"{PBT}-"))
