"""Ranking candidates by their runs, in the same way for every kind of search."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tuners.errors import SetupError
from tuners.jobs import CONFIRM, Run
from tuners.plan import Plan, Rule
from tuners.rules import BY_NAME, mean_score, ranks
from tuners.space import Params
from tuners.uncertainty import interval_half_width, paired_upper_bound

_MAX_SCORE = 1e150  # its square still fits a float


@dataclass(frozen=True)
class RankedCandidate:
    """A candidate's result. One that diverged has no score, interval, means or ranks on the copies."""

    candidate: int
    params: Params
    rank: int
    runs: int
    diverged: int  # how many of its runs
    score: float | None = None  # the mean over copies; of the fresh seeds alone if `confirmed`
    low: float | None = None
    high: float | None = None
    confirmed: bool = False
    shortlisted: bool = False
    # By copy, from the runs that decided the ranking.
    copy_means: dict[int, float] | None = None
    copy_ranks: dict[int, float] | None = None


class ScoreTable:
    """Runs as an array `scores`, [candidates, copies, runs]: NaN where a run was not made or diverged.

    A position holds the same cell for every candidate. The cells that most candidates have come first.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        self.candidates = sorted({run.candidate for run in runs})
        self.copies = sorted({run.copy for run in runs})
        self.row = {candidate: row for row, candidate in enumerate(self.candidates)}
        shared = Counter(run.cell for run in runs)
        width: Counter[int] = Counter()
        places = {}
        for cell in sorted(shared, key=lambda cell: (-shared[cell], cell)):
            places[cell] = self.copies.index(cell.copy), width[cell.copy]
            width[cell.copy] += 1
        shape = len(self.candidates), len(self.copies), max(width.values(), default=0)
        self.scores = np.full(shape, np.nan)
        self.counts = np.zeros(len(self.candidates), int)
        self.diverged = np.zeros(len(self.candidates), int)
        self.tiebreaks = np.zeros(len(self.candidates))  # each candidate's mean
        for run in sorted(runs, key=lambda run: run.cell):
            row = self.row[run.candidate]
            self.counts[row] += 1
            self.tiebreaks[row] += (run.tiebreak - self.tiebreaks[row]) / self.counts[row]
            if run.score is None:
                self.diverged[row] += 1
            else:
                self.scores[row, *places[run.cell]] = min(max(run.score, -_MAX_SCORE), _MAX_SCORE)

    @property
    def stable(self) -> np.ndarray:
        """The rows of the candidates that never diverged."""
        return np.flatnonzero(self.diverged == 0)

    def seed_adjusted(self) -> np.ndarray:
        """The stable candidates' scores, less the common effect of each seed that only some of them ran.

        A seed can be hard for every candidate. Without this, one that stopped before that seed would gain.
        """
        scores = self.scores[self.stable]
        for copy in scores.transpose(1, 0, 2):
            for run in range(1, copy.shape[1]):
                ran = ~np.isnan(copy[:, run])
                if ran.any() and not ran.all():
                    copy[ran, run] -= np.median(copy[ran, run] - np.nanmean(copy[ran, :run], axis=1))
        return scores


def rank(runs: Sequence[Run], plan: Plan | None = None) -> list[RankedCandidate]:
    """Best first, by the plan's rule. Every candidate needs a run on every copy that any has.

    Confirmation runs give a finalist its score but not its place, or the score would suffer from selection
    bias again. They count against it only if they diverge.
    """
    plan = plan or Plan()
    table, fresh = score_tables(runs)
    params = {run.candidate: run.params for run in runs}
    best_first = order(table, plan.rule)
    if len(table.stable):
        places = dict(zip(table.stable, ranks(np.nanmean(table.seed_adjusted(), axis=2)), strict=True))
    ranking = []
    for place, row in enumerate(best_first, start=1):
        candidate = table.candidates[row]
        confirmed = candidate in fresh.row
        count = int(table.counts[row] + (fresh.counts[fresh.row[candidate]] if confirmed else 0))
        common = candidate, params[candidate], place, count, int(table.diverged[row])
        if table.diverged[row]:
            ranking.append(RankedCandidate(*common))
            continue
        stages = [table.scores[row], fresh.scores[fresh.row[candidate]]] if confirmed else [table.scores[row]]
        ranking.append(
            RankedCandidate(
                *common,
                *_estimate(stages, table.copies, plan),
                confirmed=confirmed,
                shortlisted=paired_upper_bound(table.scores[row] - table.scores[best_first[0]]) >= 0,
                copy_means=dict(zip(table.copies, np.nanmean(table.scores[row], 1).tolist(), strict=True)),
                copy_ranks=dict(zip(table.copies, places[row].tolist(), strict=True)),
            )
        )
    return ranking


def score_tables(runs: Sequence[Run]) -> tuple[ScoreTable, ScoreTable]:
    """Tables of the search runs and of the confirmation runs. The first counts the divergences of both."""
    table = ScoreTable([run for run in runs if run.stage != CONFIRM])
    fresh = ScoreTable([run for run in runs if run.stage == CONFIRM])
    table.diverged[[table.row[candidate] for candidate in fresh.candidates]] += fresh.diverged
    return table, fresh


def order(table: ScoreTable, rule: str | Rule) -> list[int]:
    """The table's rows, best first.

    First come those with the most runs, ranked among themselves, so that the few noisy runs of stopped
    candidates cannot decide the pick. Then the stopped ones, ranked among all. Then those that diverged.
    """
    stable = table.stable
    failed = sorted(np.flatnonzero(table.diverged), key=lambda row: table.diverged[row] / table.counts[row])
    if not len(stable):
        return [int(row) for row in failed]
    stopped = table.counts < table.counts[stable].max()
    complete = stable[~stopped[stable]]
    rows = list(complete[_by_rule(table.scores[complete], table.tiebreaks[complete], rule)])
    if len(complete) < len(stable):
        among_all = stable[_by_rule(table.seed_adjusted(), table.tiebreaks[stable], rule)]
        rows += [row for row in among_all if stopped[row]]
    return [int(row) for row in rows + failed]


def _by_rule(scores: np.ndarray, tiebreaks: np.ndarray, rule: str | Rule) -> np.ndarray:
    """Ties go to the higher mean score, then the higher tiebreak, and then the earlier candidate."""
    keys = np.asarray((rule if callable(rule) else BY_NAME[rule])(scores.copy()), float)
    if keys.shape != (len(scores),) or np.isnan(keys).any():
        raise SetupError(
            f"A ranking rule must give one number, and no NaN, for each of the {len(scores)} candidates. "
            "Its scores are [candidates, copies, runs], with NaN for runs that were not made."
        )
    return np.lexsort((-tiebreaks, mean_score(scores), keys))


def _estimate(
    stages: list[np.ndarray], copies: list[int], plan: Plan
) -> tuple[float, float | None, float | None]:
    """The score of the last stage, and its interval. All stages tell how much runs and copies vary."""
    kinds = [plan.kinds[copy] if plan.kinds else "" for copy in copies]
    blocks = plan.blocks or max(map(kinds.count, kinds))
    score = float(np.nanmean(stages[-1], axis=1).mean())
    half = interval_half_width(np.hstack(stages), (~np.isnan(stages[-1])).sum(axis=1), kinds, blocks)
    return (score, None, None) if half is None else (score, score - half, score + half)
