"""The local-linear kNN model: a logged transition, corrected for how far from it the run really is.

A step draws a neighbour i as kNN does, and changes the state by `change_i + J (x - x_i)`, where x is the
state and a continuous action. J is one slope for the whole log, plus a fit around the nearest anchor.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from pydantic import Field

from raycal.batch import Step
from raycal.kernels import kernel
from raycal.models.compiled import Bound, frozen
from raycal.models.generalising import GENERALISING_REACH, Generalising, Prediction
from raycal.models.model import Progress
from raycal.models.motion import PLAIN, Motion, measure
from raycal.models.neighbours.tree import Tree, nearest_groups
from raycal.models.ridge import ridge
from raycal.models.searching import REACH, DrawSettings
from raycal.models.simulator import Dynamics, Slots
from raycal.models.stops import find_stops, stops_around

MOST_ANCHORS = 20_000
MOST_SLOPES = 2_000_000  # numbers in one copy's local slopes
MOST_FITTED = 100_000  # transitions that one copy's slopes rest on
LEAST_LOCAL_PENALTY = 1e-3  # neighbours along one trajectory say little about the directions across it
FEW_LEVELS = 8
JUMP = 10  # times a column's 90th-percentile change
PULL = 0.05  # with no actions to explain it, a run's offset from the log is drift, and shrinks by this share
NUMBERS_AT_ONCE = 2_000_000


class LocalSettings(DrawSettings):
    reach: float | None = Field(GENERALISING_REACH, gt=0, description=REACH)
    neighbours: int | None = Field(
        None, ge=2, le=1000, description="Transitions in each local fit; 8 + 6 per searched axis if None."
    )


class Slopes(NamedTuple):
    whole: np.ndarray  # float32 [copies, features, columns + 1]
    local: np.ndarray  # float32 [anchors, axes, columns + 1], along the axes of the anchors' tree
    stops: np.ndarray  # float32 [anchors, 2, columns]: what a state cannot pass there, below and above
    switches: np.ndarray  # bool [columns]: those of few levels, which take the neighbour's as it is


class LocalKnn(Generalising):
    kind = "local-knn"
    settings_class = LocalSettings

    def learn(self, seed: int, progress: Progress, device: str) -> None:
        known = self.survey(seed)
        rotation, columns = self.arrays["tree/rotation"], len(self.log.columns)
        count = self.settings.neighbours or 6 * rotation.shape[1] + 8
        most = min(MOST_ANCHORS, 1 + MOST_SLOPES // (rotation.shape[1] * (columns + 1)))
        pools = [
            known[self.blocks[known] != copy][: min(MOST_FITTED, 16 * most)] for copy in range(self.copies)
        ]
        anchors = np.concatenate([pool[:most] for pool in pools])
        owners = np.repeat(np.arange(self.copies), [len(pool[:most]) for pool in pools])
        under = owners * self.choice_count + self.choices(anchors)
        tree = Tree.build(self.features(anchors), under, self.copies * self.choice_count, 0 * under, rotation)
        self.keep("anchors", tree)

        # One row of slopes for each group of the tree, and groups lie in the order of their copies.
        firsts = tree.members[tree.offsets[:, 0]]
        fits = []
        for copy, pool in enumerate(pools):
            fits.append(self._fit_copy(pool, anchors[firsts[owners[firsts] == copy]], tree.rotation, count))
            progress((copy + 1) / self.copies)
        whole, local, stops = map(np.concatenate, zip(*fits, strict=True))
        states = self.log.states[self.log.rows[known[:MOST_FITTED]]]
        levels = np.array([len(np.unique(column)) for column in states.T])
        switches = (levels <= FEW_LEVELS) & (self.arrays["motion/partners"] == PLAIN)
        self.keep("slopes", Slopes(whole, local, stops, switches))

    def _fit_copy(
        self, pool: np.ndarray, anchors: np.ndarray, rotation: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        log, features, targets = self.log, self.features(pool), self.targets(pool)
        inputs, smooth = self.inputs(pool), _smooth(targets[:, :-1])
        whole = ridge(inputs[smooth], targets[smooth]).astype(np.float32)
        # A jump is the drawn neighbour's to make. Slopes that explained it would shake every other step.
        targets[~smooth] = (inputs[~smooth] - inputs[smooth].mean(0)) @ whole + targets[smooth].mean(0)
        whole = whole[: features.shape[1]]
        points, left = features @ rotation, targets - features @ whole
        states, following = log.states[log.rows[pool]], log.states[log.rows[pool] + 1]
        sides = find_stops(states, following)
        tree = Tree.build(features, self.choices(pool), self.choice_count, 0 * pool, rotation)
        none = np.full(len(anchors), -1)
        found, _ = tree.nearest(self.features(anchors), self.choices(anchors), none, count)

        local = np.zeros((len(anchors), points.shape[1], left.shape[1]), np.float32)
        stops = np.zeros((len(anchors), 2, following.shape[1]), np.float32)
        sizes = (found >= 0).sum(1)  # a rare action has fewer neighbours than were asked for
        for size in np.unique(sizes):
            alike = np.flatnonzero(sizes == size)
            for some in np.array_split(alike, 1 + len(alike) * size * left.shape[1] // NUMBERS_AT_ONCE):
                near = tree.members[tree.offsets[found[some, :size], 0]]
                local[some] = ridge(points[near], left[near], LEAST_LOCAL_PENALTY)
                stops[some] = stops_around(states[near], following[near], sides[near])
        return whole[None], local, stops

    def dynamics(self, slots: Slots, out: Step) -> Dynamics:
        log, steps = self.log, Prediction(self, slots, out)
        logged = tuple(
            map(frozen, (log.states, log.rows, self.running_rewards, log.terminal, self.dead_ends))
        )
        controls = (
            log.actions if self.task.form == "continuous" else np.zeros((log.transitions, 0), np.float32)
        )
        home = self.notes["usual_gap"] ** 2 if log.actions is None else np.inf
        slopes = self.kept("anchors", Tree), self.kept("slopes", Slopes), self.choice_count
        found = steps.features, steps.drawn, steps.nearest, home
        context = steps.motion, steps.scaling, logged, frozen(np.asarray(controls))
        steps.stages.append(Bound(_correct, *slopes, *found, *context, slots, steps.proposals, out))
        steps.conclude()
        return steps


def _smooth(changes: np.ndarray) -> np.ndarray:
    """The transitions in which no column jumps, as at a change of mode; all, if jumps are the rule."""
    sizes = np.abs(changes)
    usual = np.quantile(sizes[:10_000], 0.9, axis=0)
    smooth = ((sizes <= JUMP * usual) | (usual == 0)).all(1)
    return smooth | (smooth.mean() < 0.5)


@kernel(fastmath={"reassoc", "contract"})
def _correct(
    anchors: Tree,
    slopes: Slopes,
    choice_count: int,
    features: np.ndarray,
    drawn: np.ndarray,
    nearest: np.ndarray,
    home: float,
    motion: Motion,
    scaling: np.ndarray,
    logged: tuple[np.ndarray, ...],
    controls: np.ndarray,
    slots: Slots,
    proposals: np.ndarray,
    out: Step,
) -> None:
    """A finite `home` is the squared distance from the log beyond which a run is put back on it."""
    states, rows, rewards, terminal, dead_ends = logged
    runs, columns = slots.states.shape
    under = slots.copies * choice_count + slots.choices
    nearby = nearest_groups(anchors, features, under, np.full(runs, -1), np.int64(1), np.int64(0))[0]
    along, back = np.empty(slopes.local.shape[1], np.float32), np.empty(columns)
    for run in range(runs):
        i, anchor, copy = drawn[run], nearby[run, 0], slots.copies[run]
        state, change = slots.states[run], proposals[run]
        before, after = states[rows[i]], states[rows[i] + 1]
        change[-1], out.terminated[run], out.truncated[run] = rewards[i], terminal[i], dead_ends[copy, i]
        measure(motion, state, after, back)
        pull = 0.0 if np.isinf(home) else 1.0 if nearest[run] > home else PULL
        measure(motion, before, after, change)
        along[:] = 0
        for f in range(features.shape[1]):
            there = before[f] if f < columns else controls[i, f - columns]
            offset = features[run, f] - (there - scaling[0, f]) / scaling[1, f]
            for c in range(columns + 1):
                change[c] += offset * slopes.whole[copy, f, c]
            for axis in range(len(along)):
                along[axis] += offset * anchors.rotation[f, axis]
        if anchor >= 0:
            for axis in range(len(along)):
                for c in range(columns + 1):
                    change[c] += along[axis] * slopes.local[anchor, axis, c]
        for c in range(columns):
            change[c] += (1.0 if slopes.switches[c] else pull) * (back[c] - change[c])
            if anchor >= 0 and motion.partners[c] == PLAIN and not motion.periods[c]:
                for side, stop in ((-1, slopes.stops[anchor, 0, c]), (1, slopes.stops[anchor, 1, c])):
                    # It holds for a run on its near side, or one like it, unless the neighbour found a way.
                    near = side * state[c] <= side * stop < side * before[c] or side * after[c] <= side * stop
                    if near and side * (state[c] + change[c]) > side * stop:
                        change[c] = np.float64(stop) - state[c]
