import subprocess
import sys
from math import log, sqrt

import numpy as np
import pytest
from scipy.stats import entropy

from raycal import InputError
from raycal.logs.log import Log
from raycal.quality import measures
from raycal.quality.mdp import MDP, Grid, kl_divergence
from raycal.warping import PATTERNS, dtw_distance


def column(*values):
    return np.array(values, float)[:, None]


def test_rmse_is_per_step_over_the_rollouts_that_count():
    predicted = np.array([[[3, 40], [0, 0]], [[0, 20], [99, 99]]], float)
    space = measures.unit_space(np.array([0, 0]), np.array([1, 10]))
    counted = np.array([[True, True], [True, False]])
    assert measures.rollout_rmse(predicted, 0 * predicted, counted, space) == pytest.approx([sqrt(25 / 2), 2])


def test_histograms_keep_states_beyond_the_range_in_the_outer_bins():
    low, high = np.array([0, 5]), np.array([4, 5])
    a = measures.state_histograms(np.array([[-9, 5], [0.5, 5], [1, 5], [4, 5]]), low, high, bins=4)
    b = measures.state_histograms(np.array([[2.5, 5], [7, 5]]), low, high, bins=4)
    assert a[0].tolist() == [0.5, 0.25, 0, 0.25]
    assert measures.histogram_distance(a, b) == pytest.approx((0.75 + 0) / 2)


def test_a_transition_of_two_kinds_is_invalid_once():
    def rule(states, actions, next_states):
        return {"high": next_states[:, 0] > 2, "odd": next_states[:, 0] % 2 == 1}

    states = column(1, 2, 3, 4)
    assert measures.invalid_shares(rule, states, None, states) == {"high": 0.5, "odd": 0.5, "any": 0.75}
    assert measures.invalid_shares(lambda s, a, n: s[:, 0] > 3, states, None, states) == {"any": 0.25}


@pytest.mark.parametrize(
    "rule", [lambda s, a, n: True, lambda s, a, n: s[:, 0], lambda s: s, lambda s, a, n: {}]
)
def test_a_broken_rule_is_bad_input(rule):
    with pytest.raises(InputError, match="rule for invalid transitions"):
        measures.invalid_shares(rule, column(1, 2), None, column(1, 2))


def test_the_default_rule_does_not_take_a_gap_for_a_logged_step():
    flags = np.zeros(2, bool)
    two_stretches = Log(column(0, 1, 9, 10), ("x",), np.array([0, 2, 4]), flags, flags, continuing=True)
    kinds = measures.max_step_rule(two_stretches)(column(0, 0, 10), None, column(1, 3, 11))
    assert [found.tolist() for found in kinds.values()] == [[False, True, False]]


def test_the_distance_map_averages_within_cells_and_leaves_empty_ones_blank():
    states = np.array([[0, 0], [0, 1], [3, 4], [4, 0]], float)
    distances, x_edges, _ = measures.distance_map(states, states[0], lambda s: s, (0, 1), bins=2)
    np.testing.assert_allclose(distances, [[0.5, np.nan], [4, 5]])
    assert x_edges.tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    ("grid", "cells"),
    [
        (Grid.by_count(0, 1, 5), [0, 0, 1, 2, 4, 4]),
        (Grid.by_count_unbounded(0, 1, 5), [0, 1, 2, 3, 5, 6]),
        (Grid.by_size(0, 1, 0.1), [0, 0, 2, 5, 9, 9]),
        (Grid([[0, 0.25, 0.6, 0.9, 1]]), [0, 0, 1, 1, 3, 3]),
    ],
)
def test_the_four_ways_to_discretise(grid, cells):
    assert grid.cells(column(-1, 0, 0.25, 0.55, 0.95, 2))[:, 0].tolist() == cells


def mdp(*transitions):
    states, actions, next_states = np.array(transitions).T
    return MDP.count(Grid.by_size(0, 9, 1), states[:, None], actions, next_states[:, None])


def test_transition_probabilities_are_counts_over_totals():
    counted = mdp((0, 0, 1), (0, 0, 1), (0, 0, 2), (0, 1, 0))
    assert counted.probabilities.to_dict() == {("0", 0, "1"): 2 / 3, ("0", 0, "2"): 1 / 3, ("0", 1, "0"): 1}
    assert counted.size == 3


def test_kl_divergence_matches_dense_tables():
    rng = np.random.default_rng(0)
    samples = [rng.integers(0, [4, 2, 5], (60, 3)), rng.integers(0, [3, 2, 6], (25, 3))]
    p, q = (np.histogramdd(sample, [range(7), range(3), range(7)])[0] for sample in samples)
    expected = (entropy(p + 1 / 6, q + 1 / 6, axis=2) * p.sum(2)).sum() / 60
    assert kl_divergence(mdp(*samples[0]), mdp(*samples[1])) == pytest.approx(expected)
    assert kl_divergence(mdp(*samples[0]), mdp(*samples[0])) == 0


def test_a_model_gains_nothing_by_never_visiting_a_state():
    assert kl_divergence(mdp(*[(0, 0, 1)] * 9999), mdp((2, 0, 3))) == pytest.approx(log(4), abs=0.01)


def test_dtw_by_hand():
    # symmetric2: the diagonal costs 1 + 2 * 0 + 2 * 2, and the best detour 1 + 2 * 0 + 1 + 2, over 3 + 3.
    # asymmetric: each of the query's steps counts once, 1 + 0 + 2, over 3.
    assert dtw_distance([0, 2, 3], [1, 2, 5], "symmetric2") == pytest.approx(4 / 6)
    assert dtw_distance([0, 2, 3], [1, 2, 5], "asymmetric") == pytest.approx(3 / 3)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_dtw_of_an_offset_is_the_offset_and_a_lag_is_forgiven(pattern):
    assert dtw_distance(np.zeros((400, 2)), np.tile([3, 4], (400, 1)), pattern, 200) == pytest.approx(
        5, rel=0.01
    )
    time = np.arange(600) / 10
    wave, late = np.sin(time), np.sin(time - 0.5)
    whole, pieces = dtw_distance(wave, late, pattern), dtw_distance(wave, late, pattern, piece_steps=200)
    assert whole <= pieces < np.abs(wave - late).mean() / 5


def test_dtw_refuses_what_it_cannot_align():
    with pytest.raises(InputError, match="cannot align"):
        dtw_distance(np.zeros(5), np.zeros(50), "symmetricP1")
    with pytest.raises(InputError, match="Did you mean 'symmetric2'"):
        dtw_distance([1], [1], "symetric2")


def test_dtw_of_30000_steps_stays_within_a_gigabyte():
    script = (
        "import dtw, numpy, tracemalloc; from raycal.warping import dtw_distance; tracemalloc.start(); "
        "x = numpy.arange(30_000.0); dtw_distance(x, x); print(tracemalloc.get_traced_memory()[1])"
    )
    peak = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.split()[-1]
    assert int(peak) < 0.5e9
