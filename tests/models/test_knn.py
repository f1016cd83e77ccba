from collections import Counter

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import raycal
from raycal.models.neighbours import faiss_index
from raycal.models.neighbours.kd_tree import KdTree
from raycal.models.neighbours.table import NeighbourTable
from tests.models.logs import assemble, cart_log, roll


def one_step_log(starts, continuous):
    """One-step episodes from `starts`, padded with far-off ones; transition i pays i."""
    starts = [*starts, *np.linspace(50, 60, 40)]
    actions = np.zeros((len(starts), 1) if continuous else len(starts), int)
    return assemble([np.array([start, 55.0]) for start in starts], actions, np.arange(len(starts)))


def frequencies(log, draws=20_000, **settings):
    """How often a step from the first logged state takes each transition."""
    batch = raycal.fit(log, "knn", reach=None, **settings).batch([0] * 100, range(100))
    counts = Counter()
    for _ in range(draws // 100):
        batch.reset_to(np.zeros(100, int))
        counts.update(batch.step(np.repeat(log.actions[:1], 100, axis=0)).rewards.astype(int))
    return np.array([counts[i] for i in range(log.transitions)]) / draws


@pytest.fixture(params=[False, True], ids=["table", "tree"])
def continuous(request):
    return request.param


def test_sampling_follows_equation_4_3(continuous):
    # Squared distances 0, 1 and 4 give (1 - d / 5) / 2.
    found = frequencies(one_step_log([0, 1, 2, 3], continuous))
    np.testing.assert_allclose(found[:4], [0.5, 0.4, 0.1, 0], atol=0.012)


def test_sampling_follows_equation_4_5(continuous):
    log = one_step_log([0, 1, 2, 3], continuous)
    unit = float(raycal.fit(log).task.scaling.radius[0]) ** -2
    weights = np.exp(-np.array([0, 1, 4]) / 2)
    np.testing.assert_allclose(
        frequencies(log, temperature=2 * unit)[:3], weights / weights.sum(), atol=0.012
    )


@pytest.mark.parametrize("k", [1, 3])
def test_repeated_rows_are_drawn_evenly_however_many_there_are(continuous, k):
    np.testing.assert_allclose(frequencies(one_step_log([0] * 25, continuous), k=k)[:25], 1 / 25, atol=0.006)


def test_a_tie_for_the_last_place_is_broken_at_random(continuous):
    # The third place, worth 0.1, goes to any of the three rows at distance 2.
    found = frequencies(one_step_log([0, 1, 2, -2, 2], continuous))
    np.testing.assert_allclose(found[:5], [0.5, 0.4, 0.1 / 3, 0.1 / 3, 0.1 / 3], atol=0.012)


@pytest.mark.parametrize("blocks", ["spread", "contiguous"])
@pytest.mark.parametrize(
    ("kind", "form"),
    [("knn", "discrete"), ("knn", "continuous"), ("knn", "prediction"), ("replay", "prediction")],
)
def test_no_copy_reaches_its_held_out_block(kind, form, blocks):
    log = cart_log(form)
    model = raycal.fit(log, kind, copies=4, blocks=blocks)
    for copy in range(4):
        steps = roll(model, [copy] * 4, range(4), 500)
        seen = {state.tobytes() for state in steps.next_states[~steps.outside]}
        blocks_seen = model.blocks[[state.tobytes() in seen for state in log.states[log.rows + 1]]]
        assert set(blocks_seen) == set(range(4)) - {copy}
        assert copy not in model.blocks[model.starts[copy]]


def nearest_transitions(offsets, found, distances, held, k):
    sizes = offsets[found, -1] - offsets[found, 0] - (offsets[found, held + 1] - offsets[found, held])
    return [
        np.repeat(far, np.where(near < 0, 0, n))[:k]
        for near, far, n in zip(found, distances, sizes, strict=True)
    ]


def test_the_table_and_the_tree_hold_each_copys_true_neighbours():
    rng = np.random.default_rng(0)
    walk = np.round(rng.normal(size=(1500, 3)).cumsum(0))  # its neighbours lie in its own block, and tie
    log = assemble([walk], rng.integers(2, size=1499), np.zeros(1499), continuing=True)
    model = raycal.fit(log, copies=3)
    keys, table = model.task.scaling.apply(log.states), model.stored("table", NeighbourTable)
    tree = KdTree.build(keys[log.rows], log.actions, 2, model.blocks)
    for copy, action in np.ndindex(3, 2):
        own = log.rows[(model.blocks != copy) & (log.actions == action)]
        exact = np.sort(cdist(keys, keys[own], "sqeuclidean"), axis=1)[:, :3]
        listed = table.offsets, table.found[table.entry, action], table.distances[table.entry, action]
        searched = tree.offsets, *tree.nearest(keys, np.full(1500, action), np.full(1500, copy), 3)
        for lists in (listed, searched):
            np.testing.assert_allclose(nearest_transitions(*lists, copy, 3), exact, rtol=1e-3, atol=1e-8)


@pytest.mark.parametrize("copies", [1, 3])
def test_the_tree_finds_the_neighbours_that_faiss_does(copies, monkeypatch):
    log = cart_log("discrete")
    by_faiss = raycal.fit(log, copies=copies).stored("table", NeighbourTable)
    monkeypatch.setattr("raycal.models.neighbours.table.MIN_TREE_PAIRS", 0)
    monkeypatch.setattr("raycal.models.neighbours.table.FaissIndex", None)
    by_tree = raycal.fit(log, copies=copies).stored("table", NeighbourTable)
    np.testing.assert_allclose(by_tree.distances, by_faiss.distances, atol=1e-5)
    nearest = [table.members[table.offsets[table.found[..., 0], 0]] for table in (by_tree, by_faiss)]
    assert np.mean(np.equal(*nearest)) > 0.99


def test_a_large_log_is_searched_approximately_at_the_promised_recall(monkeypatch):
    monkeypatch.setattr(faiss_index, "MAX_EXACT_PAIRS", 0)
    log = assemble([np.random.default_rng(0).normal(size=(4000, 6))], continuing=True)
    model = raycal.fit(log)
    keys, table = model.task.scaling.apply(log.states), model.stored("table", NeighbourTable)
    third = np.sort(cdist(keys[:-1], keys[:-1], "sqeuclidean"), axis=1)[:, 3:4]
    recall = (table.distances[table.entry[:-1], 0, 1:4] <= third * 1.0001).mean()
    assert 0.98 <= recall < 1
    assert model.notes["recall"] == pytest.approx(recall, abs=0.01)


def test_the_action_counts_for_more_where_it_matters_more():
    def weight(effect):
        rng = np.random.default_rng(0)
        states, actions = rng.uniform(-1, 1, (2, 2000, 1))
        steps = [np.array([s, (1 - effect) * s + effect * a]) for s, a in zip(states, actions, strict=True)]
        return raycal.fit(assemble(steps, actions, np.zeros(2000))).notes["action_weight"]

    assert weight(0.02) < weight(0.5) < weight(0.98)


@pytest.mark.parametrize("kind", ["knn", "local-knn"])
def test_solar_rollouts_do_not_stick_among_repeated_rows(data, kind):
    log = raycal.read_log(sorted((data / "solar_thermal/2017/07").iterdir())[:10])
    model, length = raycal.fit(log, kind, copies=5), 3000
    steps = roll(model, range(5), range(5), length)
    scaled = model.task.scaling.apply
    logged = np.mean([len(np.unique(log.states[i : i + length], axis=0)) for i in range(0, 11_000, 1000)])
    logged_step = np.linalg.norm(scaled(log.states[log.rows + 1]) - scaled(log.states[log.rows]), axis=1)
    for run in range(5):
        states = steps.next_states[:, run]
        assert len(np.unique(states, axis=0)) >= logged / 2
        step = np.linalg.norm(np.diff(scaled(states), axis=0), axis=1)[~steps.truncated[:-1, run]]
        assert np.quantile(step, 0.99) <= 2 * np.quantile(logged_step, 0.99)
