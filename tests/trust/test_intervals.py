"""The 95% intervals against a known truth."""

import numpy as np
import pytest

import raycal
from raycal.testbeds.recording import record_actions
from tests.models.logs import assemble
from tests.trust.searches import race
from tuners.jobs import SEARCH, Run
from tuners.plan import Plan
from tuners.ranking import rank


@pytest.mark.parametrize(("data", "skewed"), [(0, False), (0, True), (1.5, False)])
def test_intervals_cover_after_a_race_over_two_kinds(data, skewed):
    """Near ties make the winner's luck large. The kinds' biases cancel, and each block shifts both alike."""
    rng, truth = np.random.default_rng(0), np.linspace(0, -1, 6)
    picks, everyone = [], []
    for _ in range(100):
        blocks = rng.normal(0, data, (len(truth), 5))
        shifts = (blocks.sum(1, keepdims=True) - blocks) / 4

        def score(x, copy, seed, shifts=shifts):
            noise = 1 - rng.exponential() if skewed else rng.normal()
            return truth[x] + shifts[x, copy % 5] + (3 if copy < 5 else -3) + noise

        covered = [s.low <= truth[s.params["x"]] <= s.high for s in race(score, range(6)).candidates]
        picks.append(covered[0])
        everyone += covered
    assert np.mean(picks) >= 0.9 and np.mean(everyone) >= 0.9


def test_intervals_cover_over_fresh_logs_of_a_known_process():
    """The true mean reward is 0, and a log of 300 steps misses it by much more than seeds do."""
    rng, covered, by_seeds_alone = np.random.default_rng(0), [], []
    copies, seeds = np.repeat(range(5), 4), range(20)
    for _ in range(100):
        log = assemble(
            [rng.normal(size=301)], rng.integers(2, size=300), rng.normal(size=300), continuing=True
        )
        batch = raycal.fit(log, "knn", copies=5, k=10, reach=None).batch(copies, seeds)
        scores = record_actions(batch, rng.integers(2, size=(300, 20))).rewards.mean(0)
        runs = [Run(0, {}, SEARCH, int(copies[seed]), seed, scores[seed]) for seed in seeds]
        (standing,) = rank(runs, Plan())
        covered.append(standing.low <= 0 <= standing.high)
        by_seeds_alone.append(abs(scores.mean()) <= 2.09 * scores.std(ddof=1) / np.sqrt(20))
    assert np.mean(covered) >= 0.9 > 0.7 > np.mean(by_seeds_alone)
