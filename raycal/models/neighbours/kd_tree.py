"""A k-d tree in plain arrays, for states that are not rows of the log.

faiss and SciPy cost tens of microseconds a call, cannot skip a copy's held-out block cheaply, and
keep their indexes where the object store cannot share them. A step needs all three.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from raycal.kernels import kernel, read_only
from raycal.models.neighbours.groups import Groups, by_action, distinct, draw_neighbour, n_members, tie_margin

LEAF_SIZE = 16
MAX_VISITS = 4096  # a search is exact unless it needs more points than this, as very wide states may
SPARE = 3  # groups found beyond k, so that a tie for the last place can be broken at random


class KdTree(NamedTuple):
    """One tree per action. Node n has children 2n + 1 and 2n + 2, which halve its run of points."""

    members: np.ndarray  # this and the next are the fields of `Groups`
    offsets: np.ndarray
    rotation: np.ndarray  # float32 [key width, width]: onto principal axes, along which boxes fit tightly
    points: np.ndarray  # float32 [groups, width], rotated
    boxes: np.ndarray  # float32 [nodes, 2, width]
    roots: np.ndarray  # int64 [actions + 1, 2]: each action's first point and first node

    @classmethod
    def build(
        cls,
        keys: np.ndarray,
        actions: np.ndarray,
        choices: int,
        folds: np.ndarray,
        basis: np.ndarray | None = None,
        labels: np.ndarray | None = None,
    ) -> KdTree:
        """Index each of `keys` [n, key width] under its action, one of `choices`.

        Distances are measured between `keys @ basis`. A search gives a key's label, by default its place.
        """
        group, first, edges = by_action(distinct(keys, 0)[1], actions, choices)
        basis = np.eye(keys.shape[1]) if basis is None else basis
        rotation = (basis @ principal_axes(keys[first[:: 1 + len(first) // 20_000]] @ basis)).astype("f4")
        points = _rotate_all(np.ascontiguousarray(keys[first], np.float32), rotation)
        leaves = 2 ** np.ceil(np.log2(np.maximum(np.diff(edges) / LEAF_SIZE, 1))).astype(np.int64)
        roots = np.column_stack([edges, np.append(0, np.cumsum(2 * leaves - 1))])
        order, boxes = _build_nodes(points, roots)
        members, offsets = Groups.of(np.argsort(order)[group], folds)
        members = members if labels is None else labels[members].astype(np.int32)
        return cls(*map(read_only, (members, offsets, rotation, points[order], boxes, roots)))

    def nearest(
        self, keys: np.ndarray, actions: np.ndarray, held: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each key, the `count` nearest groups with a member outside its fold `held`, or -1 and inf.

        Gives the groups and their squared distances, both [keys, count], nearest first.
        """
        return nearest_groups(self, *_query(keys, actions, held), count, 0)

    def draw(
        self, keys: np.ndarray, actions: np.ndarray, held: np.ndarray, k: int = 1, seed: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """`draw_near` for any keys, while fitting: labels and the nearest squared distances, both [keys]."""
        random = np.random.default_rng(seed).integers(2**63, size=len(keys), dtype=np.uint64)
        drawn, nearest = np.empty(len(keys), np.int64), np.empty(len(keys))
        keys, actions, held = _query(keys, actions, held)
        draw_near(self, (held, k, 0.0), (drawn, nearest), keys, actions, random)
        return drawn, nearest


def principal_axes(values: np.ndarray) -> np.ndarray:
    """Unit columns, from the direction of most spread to that of least."""
    centred = values - values.mean(0, dtype=float)
    return np.linalg.eigh(centred.T @ centred)[1][:, ::-1]


def _query(
    keys: np.ndarray, actions: np.ndarray, held: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In the types that a step uses, so that a search is compiled once."""
    return np.array(keys, np.float32, order="C"), np.array(actions, np.int64), np.array(held, np.int64)


@kernel
def _rotate(key: np.ndarray, rotation: np.ndarray, out: np.ndarray) -> None:
    out[:] = 0
    for i in range(len(key)):
        for j in range(len(out)):
            out[j] += key[i] * rotation[i, j]


@kernel
def _rotate_all(keys: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """By the same sums as a query, so that a logged key lies at distance zero from itself."""
    points = np.empty((len(keys), rotation.shape[1]), np.float32)
    for row in range(len(keys)):
        _rotate(keys[row], rotation, points[row])
    return points


def _build_nodes(points: np.ndarray, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.arange(len(points))
    boxes = np.zeros((roots[-1, 1], 2, points.shape[1]), np.float32)
    for (first, base), (last, _) in pairwise(roots):
        stack = [(0, first, last)] if last > first else []
        while stack:
            node, low, high = stack.pop()
            inside = points[order[low:high]]
            boxes[base + node] = box = inside.min(0), inside.max(0)
            if high - low > LEAF_SIZE:
                middle = (low + high) // 2
                along = inside[:, (box[1] - box[0]).argmax()]
                order[low:high] = order[low:high][along.argpartition(middle - low)]
                stack += [(2 * node + 1, low, middle), (2 * node + 2, middle, high)]
    return order, boxes


@kernel(fastmath={"reassoc", "nsz", "contract"}, inline="always")
def _box_distance(boxes: np.ndarray, node: int, query: np.ndarray) -> np.float32:
    total = np.float32(0)
    for i in range(len(query)):
        beyond = max(boxes[node, 0, i] - query[i], query[i] - boxes[node, 1, i], np.float32(0))
        total += beyond * beyond
    return total


@kernel(fastmath={"reassoc", "nsz", "contract"})
def nearest_groups(
    tree: KdTree,
    keys: np.ndarray,
    actions: np.ndarray,
    held: np.ndarray,
    count: int | np.int64,
    spare: int | np.int64,
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` nearest groups. Of the `spare` ones after them, only those that tie are sure to be next."""
    _, offsets, rotation, points, boxes, roots = tree
    found = np.full((len(keys), count + spare), -1, np.int32)
    distances = np.full((len(keys), count + spare), np.inf, np.float32)
    query = np.empty(points.shape[1], np.float32)
    stack, gaps = np.empty((64, 3), np.int64), np.empty(64, np.float32)
    for run in range(len(keys)):
        _rotate(keys[run], rotation, query)
        action, best = actions[run], distances[run]
        base, depth, visits, radius = roots[action, 1], 1, 0, np.inf
        stack[0, 0], stack[0, 1], stack[0, 2], gaps[0] = 0, roots[action, 0], roots[action + 1, 0], 0
        while depth and visits < MAX_VISITS:
            depth -= 1
            node, low, high = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            if gaps[depth] >= radius:
                continue
            if high - low > LEAF_SIZE:
                middle = (low + high) // 2
                left = _box_distance(boxes, base + 2 * node + 1, query)
                right = _box_distance(boxes, base + 2 * node + 2, query)
                a, b = (depth + 1, depth) if left < right else (depth, depth + 1)  # the nearer goes on top
                stack[a, 0], stack[a, 1], stack[a, 2], gaps[a] = 2 * node + 1, low, middle, left
                stack[b, 0], stack[b, 1], stack[b, 2], gaps[b] = 2 * node + 2, middle, high, right
                depth += 2
                continue
            for group in range(low, high):
                distance = np.float32(0)
                for i in range(len(query)):
                    distance += (points[group, i] - query[i]) * (points[group, i] - query[i])
                if distance < radius and n_members(offsets, group, held[run]):
                    place = len(best) - 1
                    while place and best[place - 1] > distance:
                        best[place], found[run, place] = best[place - 1], found[run, place - 1]
                        place -= 1
                    best[place], found[run, place] = distance, group
                    radius = min(best[-1], best[count - 1] + 2 * tie_margin(best[count - 1]))
            if radius < np.inf:
                visits += high - low
    return found, distances


@kernel
def draw_near(
    tree: KdTree, rule: tuple, out: tuple, keys: np.ndarray, actions: np.ndarray, random: np.ndarray
) -> None:
    """Fill the two arrays of `out` with what `draw_neighbour` gives for each run."""
    (held, k, temperature), (drawn, nearest) = rule, out
    found, distances = nearest_groups(tree, keys, actions, held, k, np.int64(SPARE))
    members, offsets = tree.members, tree.offsets
    for run in range(len(keys)):
        drawn[run], nearest[run] = draw_neighbour(
            members, offsets, found[run], distances[run], held[run], int(k), temperature, random, run
        )
