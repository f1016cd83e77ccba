"""Runs as an array, lined up so that candidates are compared on the same cells."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tuners.jobs import Run

_HUGE = 1e150  # its square still fits a float


class ScoreTable:
    """`scores` is [candidates, copies, runs]: NaN where a run was not made or diverged.

    On each copy, the cells that most candidates have come first.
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
                self.scores[row, *places[run.cell]] = min(max(run.score, -_HUGE), _HUGE)

    @property
    def stable(self) -> np.ndarray:
        """The rows of the candidates that never diverged."""
        return np.flatnonzero(self.diverged == 0)

    def seed_adjusted(self) -> np.ndarray:
        """The stable candidates' scores, less the luck of the seeds that only some of them met.

        A seed can be hard for every candidate. Without this, one that was stopped before it would gain.
        """
        scores = self.scores[self.stable]
        for copy in scores.transpose(1, 0, 2):
            for run in range(1, copy.shape[1]):
                met = ~np.isnan(copy[:, run])
                if met.any() and not met.all():
                    copy[met, run] -= np.median(copy[met, run] - np.nanmean(copy[met, :run], axis=1))
        return scores
