"""Every logged state's neighbours under every action, found once, so that a step costs constant time."""

from typing import NamedTuple

import numpy as np

from raycal.models.model import OnProgress
from raycal.models.neighbours.faiss_index import CHUNK, FaissIndex
from raycal.models.neighbours.groups import Groups, by_action, distinct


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
    group, first, edges = by_action(entry[rows], actions, choices)
    groups = Groups.of(group, folds)
    outside = [groups.sizes(fold) > 0 for fold in range(int(folds.max()) + 1)]
    found = np.full((len(lines), choices, 4 * k), -1, np.int32)
    distances = np.full(found.shape, np.inf, np.float32)
    recall = 1.0
    in_log_order = np.argsort(lines)  # neighbours in time search the same lists, which then stay in the cache
    for action in np.flatnonzero(np.diff(edges)):
        own = slice(edges[action], edges[action + 1])
        index = FaissIndex(keys, rows[first[own]], lines, k, seed)
        recall = min(recall, index.recall)
        for start in range(0, len(lines), CHUNK):
            chunk = in_log_order[start : start + CHUNK]
            near, far = _search(index, lines[chunk], k, [mask[own] for mask in outside])
            found[chunk, action], distances[chunk, action] = np.where(near < 0, -1, near + own.start), far
            progress((action + (start + len(chunk)) / len(lines)) / choices)
    return NeighbourTable(*groups, entry.astype(np.int32), found, distances), recall


def _search(
    index: FaissIndex, queries: np.ndarray, k: int, outside: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    found, distances = index.search(queries, 4 * k)
    for among in outside:
        usable = among[found] & (found >= 0)
        short = np.flatnonzero((usable.sum(1) < k) & (found[:, -1] >= 0))
        if not len(short):
            continue
        # Over 3k of these lists lie in this fold alone. The other copies need no more than the first 3k.
        inside = np.argsort(usable[short], axis=1, kind="stable")[:, : 3 * k]
        extra, extra_distances = index.search(queries[short], k, among)
        merged = np.hstack([np.take_along_axis(found[short], inside, 1), extra])
        merged_distances = np.hstack([np.take_along_axis(distances[short], inside, 1), extra_distances])
        order = np.argsort(merged_distances, axis=1, kind="stable")
        found[short] = np.take_along_axis(merged, order, 1)
        distances[short] = np.take_along_axis(merged_distances, order, 1)
    return found, distances
