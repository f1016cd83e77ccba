import numpy as np
import pytest

from tuners.importance import importances
from tuners.plan import Plan
from tuners.sources import list_candidates
from tuners.space import parse_space

pytestmark = pytest.mark.filterwarnings("error")

TWO, THREE, RANGE = [0, 1], [0, 0.5, 1], "uniform(0,1)"


def shares_of(specs, score, **plan):
    space = parse_space(specs)
    candidates = list_candidates(space, Plan(**plan))
    return importances(candidates, [score(**params) for params in candidates], space)


@pytest.mark.parametrize("a", [TWO, THREE, RANGE])
@pytest.mark.parametrize("b", [TWO, THREE, RANGE])
def test_the_dominant_hyperparameter_leads_on_a_grid(a, b):
    shares = shares_of({"b": b, "a": a}, lambda a, b: 10 * a + b)
    assert list(shares) == ["a", "b"]
    assert sum(shares.values()) == pytest.approx(1)


def test_an_irrelevant_hyperparameter_gets_nothing_on_a_grid_and_a_fixed_one_is_left_out():
    specs = {"c": [[1], None], "b": "x,y", "a": TWO, "fixed": 0.9}
    shares = shares_of(specs, lambda a, b, **_: 2 * a + (b == "x"))
    assert list(shares) == ["a", "b", "c"]
    assert shares["c"] == pytest.approx(0)


def test_only_the_order_of_the_scores_counts():
    def scores(worst):
        return lambda a, b: worst if (a, b) == (0.5, 1) else 10 * a + b

    mild, blown_up, diverged = (shares_of({"a": THREE, "b": THREE}, scores(w)) for w in (-1, -1e300, None))
    assert mild == blown_up == diverged
    assert list(mild) == ["a", "b"]


@pytest.mark.parametrize("limit", [0.1, 0.8])
def test_a_hyperparameter_that_decides_divergence_leads_however_many_diverge(limit):
    assert shares_of({"b": RANGE, "a": RANGE}, lambda a, b: None if a > limit else 1)["a"] > 0.9


def test_a_random_search_finds_the_one_that_matters():
    def search(seed):
        specs = {"b": RANGE, "a": RANGE}
        return shares_of(specs, lambda a, b: -abs(a - 0.3), search="random", seed=seed)

    found = [search(seed) for seed in range(20)]
    assert all(list(shares) == ["a", "b"] for shares in found)
    assert np.mean([shares["b"] for shares in found]) < 0.1
    assert search(0) == found[0]


def test_it_is_empty_where_it_cannot_tell():
    grid = {"a": TWO, "b": TWO}
    assert shares_of(grid, lambda a, b: 1) == {}
    assert shares_of(grid, lambda a, b: None) == {}
    assert shares_of(grid, lambda a, b: a ^ b) == {}  # an interaction alone
    assert shares_of({"a": RANGE, "b": RANGE}, lambda a, b: a, search="random", trials=5) == {}
    assert shares_of({"a": 1}, lambda a: a) == {}
    assert importances([], [], parse_space(grid)) == {}
