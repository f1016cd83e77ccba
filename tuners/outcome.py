"""What a search returns."""

from dataclasses import dataclass
from typing import Literal

from tuners.jobs import Run
from tuners.ranking import RankedCandidate
from tuners.space import Params

# settled: the race left one candidate. complete: every run that the plan allows was made.
# diverged: every candidate did. time-budget, unfinished: the best so far.
Ending = Literal["settled", "complete", "diverged", "time-budget", "unfinished"]


@dataclass(frozen=True)
class Outcome:
    candidates: list[RankedCandidate]  # best first
    runs: list[Run]  # those behind the ranking, in an order that does not depend on the workers
    ending: Ending
    planned: int  # how many candidates a search that ran to its end would have ranked
    schedule: list[Params] | None = None  # PBT: the winner's hyperparameters in each interval

    @property
    def best(self) -> RankedCandidate | None:
        """None if every candidate diverged, or none has finished."""
        return self.candidates[0] if self.candidates and not self.candidates[0].diverged else None

    @property
    def finished(self) -> bool:
        return self.ending in ("settled", "complete")

    @property
    def shortlist(self) -> list[RankedCandidate]:
        """The pick, and the candidates that a paired test cannot place behind it."""
        return [ranked for ranked in self.candidates if ranked.shortlisted]
