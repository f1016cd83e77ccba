"""Checks on the ranking: whether it stands above the noise, and holds in every kind and copy of the model."""

from collections.abc import Iterator
from itertools import combinations
from math import ceil

import numpy as np

from raycal.records import Check
from raycal.report.formatting import listed
from tuners.outcome import Outcome
from tuners.plan import Plan
from tuners.ranking import ScoreTable, score_tables
from tuners.rules import ranks
from tuners.uncertainty import paired_upper_bound

MIN_SIGNAL = 3.0  # standard errors between the pick and the median candidate
KIND_LOSS, COPY_LOSS, FRESH_LOSS = 0.1, 0.25, 0.25  # as shares of that lead
MIN_CORRELATION = 0.5
MIN_TO_CORRELATE = 5
MIN_PAIRS = 4


def check_ranking(outcome: Outcome, plan: Plan, kinds: list[str]) -> Iterator[Check]:
    assert outcome.best is not None
    count = len(outcome.candidates)
    if count == 1:
        text = "There is only 1 candidate, so nothing was compared. Give --param several values, or a range."
        if outcome.planned == 1:  # otherwise the study is unfinished, and a check says so
            yield Check("noise", "doubtful", None, text)
        return
    table, fresh = score_tables(outcome.runs)
    if len(table.stable) == 1:
        text = f"The pick is the only one of {count} candidates that never diverged. Search lower step sizes."
        yield Check("noise", "doubtful", None, text)
        return
    ranking = _Ranking(table, outcome)
    noise = ranking.noise()
    yield noise
    if noise.status == "unsupported" or len(table.copies) < plan.copies:
        return
    if outcome.best.candidate in fresh.row and len(fresh.stable) > 1:
        yield ranking.fresh_seeds(fresh.scores[fresh.row[outcome.best.candidate]], fresh.scores[fresh.stable])
    copies = np.arange(plan.copies).reshape(len(kinds), -1)
    if len(kinds) > 1:
        yield ranking.kinds(dict(zip(kinds, copies, strict=True)))
    if copies.shape[1] > 1:
        yield ranking.blocks(copies.T)


class _Ranking:
    """The scores [candidates, copies, runs] of the candidates that never diverged, the pick's first."""

    def __init__(self, table: ScoreTable, outcome: Outcome) -> None:
        rows = [table.row[each.candidate] for each in outcome.candidates if not each.diverged]
        order = np.searchsorted(table.stable, rows)
        self.scores, self.means = table.scores[rows], np.nanmean(table.seed_adjusted()[order], axis=2)
        self.middle = min(len(outcome.candidates) // 2, len(order) - 1)
        means = np.sort(self.means.mean(1))[::-1]
        self.lead = float(means[0] - means[self.middle])

    def noise(self) -> Check:
        if not np.nanmax(np.abs(self.scores - self.scores[0])) > 0:
            text = (
                f"All {len(self.scores)} candidates score exactly the same, so the pick is a guess. Raise "
                "--steps until some of them learn, or search other values."
            )
            return Check("noise", "unsupported", 0.0, text)
        # Three candidates stand for the middle, since one alone may have had a run that blew up.
        near = range(max(self.middle - 1, 1), min(self.middle + 2, len(self.scores)))
        signal = float(np.median([_standard_errors(self.scores[0] - self.scores[row]) for row in near]))
        found = f"The pick leads the median candidate by {min(signal, 99):.1f} standard errors"
        if signal >= MIN_SIGNAL:
            return Check("noise", "pass", signal, f"{found}.")
        advice = "Raise --runs or --steps, or widen the search; these values may also just not matter."
        return Check("noise", "doubtful", signal, f"{found}, which noise can explain. {advice}")

    def fresh_seeds(self, pick: np.ndarray, finalists: np.ndarray) -> Check:
        """These runs had no say in the pick, so they show whether it was lucky."""
        gains = [np.nanmean(own - pick) for own in finalists if paired_upper_bound(pick - own) < 0]
        loss = float(max(gains) / max(self.lead, *gains)) if gains else 0.0
        if loss <= FRESH_LOSS:
            return Check("fresh", "pass", loss, "On fresh seeds, no finalist clearly beats the pick by much.")
        text = (
            f"On fresh seeds, another finalist clearly beats the pick, by {loss:.0%} of the pick's lead over "
            "the median candidate. Raise --runs, or validate the shortlist online."
        )
        return Check("fresh", "doubtful", loss, text)

    def kinds(self, copies: dict[str, np.ndarray]) -> Check:
        losses = {kind: self._significant_loss(own, 0.95) for kind, own in copies.items()}
        worst = max(losses, key=losses.__getitem__)
        names, advice = listed(list(copies)), "Validate the shortlist online, or log more varied behaviour."
        if losses[worst] > KIND_LOSS:
            text = f"The kinds of model disagree: in {worst}, {_beaten(losses[worst])}. {advice}"
            return Check("kinds", "doubtful", losses[worst], text)
        if len(self.scores) < MIN_TO_CORRELATE:
            return Check("kinds", "pass", losses[worst], f"No candidate clearly beats the pick in {names}.")
        places = ranks(np.column_stack([self.means[:, own].mean(1) for own in copies.values()])).T
        correlation = min(
            float(np.corrcoef(a, b)[0, 1]) if a.std() and b.std() else 0.0 for a, b in combinations(places, 2)
        )
        found = f"The rankings in {names} have a correlation of"
        if correlation < MIN_CORRELATION:
            return Check("kinds", "doubtful", correlation, f"{found} only {correlation:.2f}. {advice}")
        return Check("kinds", "pass", correlation, f"{found} {correlation:.2f}, and both favour the pick.")

    def blocks(self, copies: np.ndarray) -> Check:
        """`copies` [blocks, kinds] are those that leave out each block."""
        losses = [self._significant_loss(own, 1 - 0.05 / len(copies)) for own in copies]
        block, loss = int(np.argmax(losses)), max(losses)
        if loss > COPY_LOSS:
            text = (
                f"The pick depends on one part of the log: in copy {block}, {_beaten(loss)}. Log more, so "
                "that no block decides alone."
            )
            return Check("copies", "doubtful", loss, text)
        place = ceil(ranks(self.means[:, copies].mean(2))[0].max())
        text = f"In all {len(copies)} copies the pick is among the best {place} of {len(self.means)}, "
        text += "and no candidate clearly beats it"
        text += f" by more than {loss:.0%} of its lead." if loss else "."
        return Check("copies", "pass", loss, text)

    def _significant_loss(self, copies: np.ndarray, confidence: float) -> float:
        """A lower confidence bound on the best rival's margin in these copies, as a share of the lead."""
        pairs = self.scores[0, copies] - self.scores[1:, copies]
        pairs = pairs[np.isfinite(pairs).sum((1, 2)) >= MIN_PAIRS]
        loss = max([0.0, *(-paired_upper_bound(own, confidence) for own in pairs)])
        return loss and loss / max(self.lead, loss)


def _beaten(loss: float) -> str:
    return f"another candidate beats the pick by at least {loss:.0%} of the pick's lead over the median one"


def _standard_errors(differences: np.ndarray) -> float:
    """Gains are capped as in the paired test, or a rival's one huge loss would make the lead look unsure."""
    differences = differences[~np.isnan(differences)]
    if len(differences) < 2:
        return 0.0
    samples = differences, np.minimum(differences, np.median(np.abs(differences)))
    floor = 1e-6 * np.abs(differences).mean() or 1.0
    return max(float(own.mean() / max(own.std(ddof=1), floor) * np.sqrt(len(own))) for own in samples)
