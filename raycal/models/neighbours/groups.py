"""Transitions with the same key and action form a group, and searches find groups.

Plant logs repeat rows thousands of times. Searching rows would keep the first few by index, and
trap a rollout among them; drawing from a whole group gives every repeat its fair chance.
"""

from typing import NamedTuple, Self

import numpy as np

from raycal.kernels import kernel
from raycal.streams import draw

# Squared distances this close count as equal, since scaling rounds the steps of a quantised sensor.
TIE_RATIO, TIE_FLOOR = 1e-3, 1e-11


class Groups(NamedTuple):
    members: np.ndarray  # int32 [transitions], by group and then by fold
    offsets: np.ndarray  # int32 [groups, folds + 1]: where each fold's members begin in `members`

    @classmethod
    def of(cls, group: np.ndarray, folds: np.ndarray) -> Self:
        """From each transition's group and fold."""
        width = int(folds.max()) + 1
        cell = group * width + folds
        edges = np.append(0, np.cumsum(np.bincount(cell, minlength=(int(group.max()) + 1) * width)))
        offsets = np.column_stack([edges[:-1].reshape(-1, width), edges[width::width]])
        return cls(np.argsort(cell, kind="stable").astype(np.int32), offsets.astype(np.int32))

    def sizes(self, held: int) -> np.ndarray:
        """Each group's members outside fold `held`."""
        offsets = self.offsets
        return offsets[:, -1] - offsets[:, 0] - (offsets[:, held + 1] - offsets[:, held])


def distinct(keys: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """One row for each distinct key, in random order, and each row's place in that list."""
    hashes = _hashes(np.ascontiguousarray(keys, np.float32), np.uint64(seed))
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return first, inverse


def by_action(
    key: np.ndarray, actions: np.ndarray, choices: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From each transition's key: its group, each group's first member, each action's first group."""
    span = int(key.max()) + 1
    codes, first, group = np.unique(actions * span + key, return_index=True, return_inverse=True)
    return group, first, np.searchsorted(codes, np.arange(choices + 1) * span)


@kernel
def _hashes(keys: np.ndarray, seed: np.uint64) -> np.ndarray:
    hashes = np.empty(len(keys), np.uint64)
    for row in range(len(keys)):
        mixed = seed + np.uint64(0x9E3779B97F4A7C15)
        for value in keys[row]:
            bits = np.float32(value + np.float32(0)).view(np.uint32)  # adding zero makes -0.0 into 0.0
            mixed = (mixed ^ np.uint64(bits)) * np.uint64(0xBF58476D1CE4E5B9)
            mixed ^= mixed >> np.uint64(29)
        hashes[row] = mixed
    return hashes


@kernel(inline="always")
def n_members(offsets: np.ndarray, group: int, held: int) -> int:
    """The group's members outside fold `held`; a number that no fold has leaves none out."""
    if group < 0:
        return 0
    whole = offsets[group, -1] - offsets[group, 0]
    if 0 <= held < offsets.shape[1] - 1:
        return whole - (offsets[group, held + 1] - offsets[group, held])
    return whole


@kernel(inline="always")
def tie_margin(distance: float) -> float:
    return distance * TIE_RATIO + TIE_FLOOR


@kernel
def draw_neighbour(
    members: np.ndarray,
    offsets: np.ndarray,
    found: np.ndarray,
    distances: np.ndarray,
    held: int,
    k: int,
    temperature: float,
    random: np.ndarray,
    run: int,
) -> tuple[int, float]:
    """One of the k nearest transitions outside fold `held`, and the nearest one's squared distance.

    `found` lists groups, nearest first. A temperature of 0 draws by Coblin's Eq. 4.3, any other by
    Eq. 4.5. Gives (-1, inf) when there is no neighbour.
    """
    count, used, total, nearest = 0, 0, 0.0, np.inf
    while count < k and used < len(found):
        taken = min(n_members(offsets, found[used], held), k - count)
        if taken:
            nearest = min(nearest, distances[used])
            count += taken
            total += taken * distances[used]
        used += 1
    if count == 0:
        return -1, nearest

    # Weighted reservoir sampling needs no list of weights.
    chosen, mass, left = nearest, 0.0, count
    for i in range(used):
        taken = min(n_members(offsets, found[i], held), left)
        if taken:
            left -= taken
            if temperature > 0:
                weight = taken * np.exp((nearest - distances[i]) / temperature)
            else:
                weight = taken * (1 - distances[i] / total) if total > TIE_FLOOR else taken
            mass += weight
            if draw(random, run) * mass < weight:
                chosen = distances[i]

    # Any transition as far away as the chosen one could have stood in its place.
    margin, tied, group, place = tie_margin(chosen), 0, -1, 0
    for i in range(len(found)):
        if distances[i] > chosen + margin:
            break
        available = n_members(offsets, found[i], held)
        if available and distances[i] >= chosen - margin:
            tied += available
            pick = int(draw(random, run) * tied)
            if pick < available:
                group, place = found[i], offsets[found[i], 0] + pick
    if 0 <= held < offsets.shape[1] - 1 and place >= offsets[group, held]:
        place += offsets[group, held + 1] - offsets[group, held]
    return members[place], nearest
