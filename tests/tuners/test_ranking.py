from dataclasses import replace

import numpy as np
import pytest

from tuners.agreement import regret, spearman
from tuners.errors import SetupError
from tuners.jobs import CONFIRM, SEARCH, Run
from tuners.plan import RULES, Plan
from tuners.ranking import rank
from tuners.rules import mean_rank, ranks, worst_rank
from tuners.uncertainty import paired_upper_bound


def runs_of(*candidates, stage=SEARCH):
    """From each candidate's scores, [copies][runs]."""
    return [
        Run(candidate, {"x": candidate}, stage, copy, 1000 * copy + run, score)
        for candidate, copies in enumerate(candidates)
        for copy, scores in enumerate(copies)
        for run, score in enumerate(scores)
    ]


def order(runs, rule="expected-rank"):
    return [ranked.candidate for ranked in rank(runs, Plan(rule=rule))]


def test_ties_share_a_rank_and_nan_comes_last():
    scores = np.array([[1, np.nan], [3, -np.inf], [3, 0]])
    assert ranks(scores).tolist() == [[3, 3], [1.5, 2], [1.5, 1]]


def test_coblins_example():
    scores = -np.array([[1, 2, 3], [2, 1, 3], [1, 2, 3]], float).T[:, :, None]
    assert worst_rank(scores).tolist() == [2, 2, 3]
    assert mean_rank(scores) == pytest.approx([4 / 3, 5 / 3, 3])
    assert rank(runs_of(*scores))[0].copy_ranks == {0: 1, 1: 2, 2: 1}


def test_worst_rank_prefers_the_steady_and_breaks_ties_by_mean_score():
    runs = runs_of([[9], [9], [0]], [[5], [5], [5]], [[1], [1], [6]])
    assert order(runs, "worst-rank") == [1, 0, 2]
    assert order(runs, "mean-score") == [0, 1, 2]


def test_expected_rank_discounts_a_mean_that_rests_on_one_lucky_run():
    runs = runs_of([[0, 0, 0, 0, 0, 0, 0, 42]], [[5] * 8], [[4] * 8])
    assert order(runs, "mean-score")[0] == 0
    assert order(runs, "expected-rank")[0] == 1


def test_a_users_rule_decides_and_a_broken_one_is_refused():
    runs = runs_of([[0, 20]], [[5, 5]])
    assert order(runs, lambda scores: -np.nanmin(scores, axis=(1, 2))) == [1, 0]
    with pytest.raises(SetupError, match="one number"):
        order(runs, lambda scores: scores)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("bad", [None, np.nan, np.inf])
def test_one_diverged_run_loses_to_any_score(rule, bad):
    ranking = rank(runs_of([[bad, bad, 9]], [[9, 9, bad]], [[-1e300, -5, -5]]), Plan(rule=rule))
    assert [(s.candidate, s.diverged, s.shortlisted) for s in ranking] == [
        (2, 0, True),
        (1, 1, False),
        (0, 2, False),
    ]
    assert ranking[1].score is None


@pytest.mark.parametrize("rule", RULES)
def test_a_stopped_candidate_gains_nothing_from_missing_a_hard_seed(rule):
    runs = runs_of([[1]], [[5, -95]], [[9, -91, -91]], [[8, -92, -92]])
    assert order(runs, rule) == [2, 3, 1, 0]


def test_fresh_seeds_give_the_score_but_not_the_place():
    runs = runs_of([[9, 8]], [[7, 8]]) + runs_of([[1, 3]], [[5, 7]], stage=CONFIRM)
    assert [(s.candidate, s.score, s.runs, s.confirmed) for s in rank(runs)] == [
        (0, 2, 4, True),
        (1, 6, 4, True),
    ]


def test_the_shortlist_holds_those_that_cannot_be_told_apart():
    luck = np.array([[0, 50, -50, 20, 90, -70]])  # shared by all, so that only pairing can see the gap
    runs = runs_of(luck, luck - [1, -1, 1, -1, 1, -1.1], luck - [2, 2.1, 2, 1.9, 2, 2])
    assert {s.candidate for s in rank(runs) if s.shortlisted} == {0, 1}


def test_huge_losses_do_not_excuse_themselves():
    assert paired_upper_bound(np.array([-5, -10, -30, -1e6, -1e12])) < 0


@pytest.mark.parametrize("data", [0, 0.5, 2, 4, 8, 40])
@pytest.mark.parametrize(("copies", "runs"), [(5, 1), (5, 2), (5, 10), (1, 5)])
def test_intervals_cover_seeds_and_data(copies, runs, data):
    """The truth is 0. Each block of data shifts the copies that contain it."""
    rng = np.random.default_rng(0)
    blocks = rng.normal(0, data / runs**0.5, (600, copies))
    shifts = (blocks.sum(axis=1, keepdims=True) - blocks) / max(copies - 1, 1)
    scores = shifts[:, :, None] + rng.normal(size=(600, copies, runs))
    ranking = rank(runs_of(*scores), Plan(rule="mean-score"))
    assert np.mean([s.low <= 0 <= s.high for s in ranking]) >= 0.9
    assert np.median([s.high - s.score for s in ranking]) < 7 * np.std([s.score for s in ranking]) * (
        1 + (runs == 1)
    )


def test_a_gap_between_kinds_of_model_does_not_widen_the_interval():
    runs = runs_of([[0, 1], [0, 1], [100, 101], [100, 101]])
    (apart,), (mixed,) = rank(runs, Plan(copies=4, kinds="aabb")), rank(runs)
    assert apart.high - apart.low < 2 < 100 < mixed.high - mixed.low


def test_one_run_has_no_interval():
    (ranked,) = rank(runs_of([[1]]))
    assert (ranked.score, ranked.low, ranked.high) == (1, None, None)


def test_regret_and_spearman():
    rng = np.random.default_rng(0)
    truth = runs_of(*[mean + rng.normal(0, 0.01, (1, 8)) for mean in (10, 9, 6, 2, -50)])
    assert [regret(pick, truth) for pick in range(5)] == pytest.approx([0, 0.25, 1, 1, 1], abs=0.01)
    assert spearman(rank(runs_of([[4]], [[5]], [[3]], [[2]], [[None]])), truth) == pytest.approx(0.9)


def test_regret_is_null_within_noise():
    rng = np.random.default_rng(0)
    regrets = [regret(0, runs_of(*rng.normal(size=(12, 1, 8)))) for _ in range(100)]
    assert regrets.count(None) >= 85


def test_agreement_with_divergence_and_ties():
    truth = runs_of([[None, 1]], [[2, 3]], [[None, None]])
    assert [regret(0, truth), regret(1, truth)] == [1, 0]
    assert spearman(rank(runs_of([[1]], [[2]])), runs_of([[1]], [[1]])) is None


@pytest.mark.parametrize("rule", RULES)
def test_a_tiebreak_decides_only_between_equal_scores(rule):
    runs = runs_of([[1, 2]], [[1, 2]], [[1, 1.999]])
    assert order([replace(run, tiebreak=100.0 * run.candidate) for run in runs], rule) == [1, 0, 2]
