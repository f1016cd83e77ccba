"""Every logged state's neighbours under every action, found once, so that a step costs constant time."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from raycal.models.model import OnProgress
from raycal.models.neighbours.faiss_index import CHUNK, MIN_RECALL, RECALL_SAMPLE, FaissIndex, exact_distances
from raycal.models.neighbours.groups import Groups, by_action, distinct
from raycal.models.neighbours.kd_tree import KdTree

MIN_TREE_PAIRS, MAX_TREE_WIDTH = 4e8, 32
# From logged rows, a count, and perhaps a fold to leave out: the nearest groups and their squared distances.
Search = Callable[[np.ndarray, int, int | None], tuple[np.ndarray, np.ndarray]]
Searches = tuple[Groups, Iterable[tuple[int, Search, float]]]  # for each logged action, with its recall


class NeighbourTable(NamedTuple):
    """One table serves all copies: each list holds the k nearest transitions outside any one fold."""

    members: np.ndarray  # this and the next are the fields of `Groups`
    offsets: np.ndarray
    entry: np.ndarray  # int32 [rows]: each logged state's line in the table
    found: np.ndarray  # int32 [lines, actions, 4k]: groups, nearest first
    distances: np.ndarray  # float32, alike; squared

    def held_out_distances(self, rows: np.ndarray, actions: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """The squared distance from each row to its nearest neighbour outside its fold."""
        found, distances = self.found[self.entry[rows], actions], self.distances[self.entry[rows], actions]
        offsets, fold = self.offsets, folds[:, None]
        others = offsets[found, -1] - offsets[found, 0] > offsets[found, fold + 1] - offsets[found, fold]
        return distances.min(1, where=others, initial=np.inf)


def build_table(
    keys: np.ndarray,
    rows: np.ndarray,
    actions: np.ndarray,
    choices: int,
    folds: np.ndarray,
    k: int,
    seed: int,
    progress: OnProgress,
) -> tuple[NeighbourTable, float]:
    """The table and its recall. `keys` has a row per logged state; the next arrays, per transition."""
    lines, entry = distinct(keys, seed)
    searches = _tree_searches(keys, rows, actions, choices, folds, lines, k)
    groups, by_choice = searches or _faiss_searches(
        keys, entry, rows, actions, choices, folds, lines, k, seed
    )
    outside = [groups.sizes(fold) > 0 for fold in range(int(folds.max()) + 1)]
    found = np.full((len(lines), choices, 4 * k), -1, np.int32)
    distances = np.full(found.shape, np.inf, np.float32)
    recall = 1.0
    in_log_order = np.argsort(lines)  # neighbours in time search the same lists, which then stay in the cache
    for action, search, own_recall in by_choice:
        recall = min(recall, own_recall)
        for start in range(0, len(lines), CHUNK):
            chunk = in_log_order[start : start + CHUNK]
            found[chunk, action], distances[chunk, action] = _lists(search, lines[chunk], k, outside)
            progress((action + (start + len(chunk)) / len(lines)) / choices)
    return NeighbourTable(*groups, entry.astype(np.int32), found, distances), recall


def _tree_searches(
    keys: np.ndarray,
    rows: np.ndarray,
    actions: np.ndarray,
    choices: int,
    folds: np.ndarray,
    lines: np.ndarray,
    k: int,
) -> Searches | None:
    """Where many states vary along few axes, a k-d tree is quicker than faiss, and grows almost linearly."""
    if len(rows) * len(lines) < MIN_TREE_PAIRS or keys.shape[1] > MAX_TREE_WIDTH:
        return None
    tree = KdTree.build(keys[rows], actions, choices, folds)

    def search(
        action: int, queries: np.ndarray, count: int, fold: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        each = np.ones(len(queries), np.int64)
        return tree.nearest(keys[queries], action * each, each * (-1 if fold is None else fold), count)

    found = []
    for action in np.unique(actions).tolist():
        sample, points = (
            lines[:: len(lines) // RECALL_SAMPLE + 1],
            tree.points[slice(*tree.roots[action : action + 2, 0])],
        )
        count = min(k + 1, len(points))
        true = exact_distances(keys[sample] @ tree.rotation, points, count)[:, -1:]
        recall = float(np.mean(search(action, sample, count, None)[1] <= 1.01 * true + 1e-4))
        if recall < MIN_RECALL:
            return None
        found.append((action, partial(search, action), recall))
    return Groups(tree.members, tree.offsets), found


def _faiss_searches(
    keys: np.ndarray,
    entry: np.ndarray,
    rows: np.ndarray,
    actions: np.ndarray,
    choices: int,
    folds: np.ndarray,
    lines: np.ndarray,
    k: int,
    seed: int,
) -> Searches:
    group, first, edges = by_action(entry[rows], actions, choices)
    groups = Groups.of(group, folds)

    def of_action(action: int) -> tuple[int, Search, float]:
        own = slice(edges[action], edges[action + 1])
        index = FaissIndex(keys, rows[first[own]], lines, k, seed)
        outside = [groups.sizes(fold)[own] > 0 for fold in range(int(folds.max()) + 1)]

        def search(queries: np.ndarray, count: int, fold: int | None) -> tuple[np.ndarray, np.ndarray]:
            near, distances = index.search(queries, count, None if fold is None else outside[fold])
            return np.where(near < 0, -1, near + own.start), distances

        return action, search, index.recall

    return groups, map(of_action, np.flatnonzero(np.diff(edges)).tolist())  # one index at a time


def _lists(
    search: Search, queries: np.ndarray, k: int, outside: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    found, distances = search(queries, 4 * k, None)
    for fold, among in enumerate(outside):
        usable = among[found] & (found >= 0)
        short = np.flatnonzero((usable.sum(1) < k) & (found[:, -1] >= 0))
        if not len(short):
            continue
        # Over 3k of these lists lie in this fold alone. The other copies need no more than the first 3k.
        inside = np.argsort(usable[short], axis=1, kind="stable")[:, : 3 * k]
        extra, extra_distances = search(queries[short], k, fold)
        merged = np.hstack([np.take_along_axis(found[short], inside, 1), extra])
        merged_distances = np.hstack([np.take_along_axis(distances[short], inside, 1), extra_distances])
        order = np.argsort(merged_distances, axis=1, kind="stable")
        found[short] = np.take_along_axis(merged, order, 1)
        distances[short] = np.take_along_axis(merged_distances, order, 1)
    return found, distances
