"""The local-linear kNN model: a logged transition, corrected for how far from it the run really is.

A step draws a neighbour i as kNN does, and changes the state by `change_i + J (x - x_i)`, where x is the
state and a continuous action. The Jacobian J is one ridge fit over the whole log, plus one around the
nearest of a sample of transitions, the anchors.
"""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from raycal.kernels import BoundKernel, kernel, read_only
from raycal.models.delta import Delta, DeltaModel, DeltaSettings, Predictor, Query
from raycal.models.model import OnProgress
from raycal.models.neighbours.kd_tree import KdTree, nearest_groups
from raycal.models.parts.neighbour_search import KnnSettings, dead_ends
from raycal.models.parts.ridge import ridge
from raycal.models.parts.saturation import FEW_LEVELS, find_saturations, saturations_around
from raycal.models.parts.state_space import UNPAIRED, StateSpace, difference
from raycal.streams import Streams

MAX_ANCHORS = 20_000
MAX_JACOBIAN_SIZE = 2_000_000  # numbers in one copy's local Jacobians
MAX_FITTED = 100_000  # transitions that one copy's slopes rest on
MIN_LOCAL_PENALTY = 1e-3  # neighbours along one trajectory say little about the directions across it
JUMP = 10  # times a column's 90th-percentile change
MEAN_REVERSION = 0.05  # without actions, a run's offset from the log is drift, and shrinks by this share
CHUNK_SIZE = 2_000_000


class LocalSettings(DeltaSettings, KnnSettings):
    neighbours: int | None = Field(
        None, ge=2, le=1000, description="Transitions in each local fit; 8 + 6 per searched axis if None."
    )


class Jacobians(NamedTuple):
    whole: np.ndarray  # float32 [copies, features, columns + 1]
    local: np.ndarray  # float32 [anchors, axes, columns + 1], along the axes of the anchors' tree
    stops: np.ndarray  # float32 [anchors, 2, columns]: what a state cannot pass there, below and above
    switches: np.ndarray  # bool [columns]: those of few levels, which take the neighbour's as it is


class LocalKnn(DeltaModel):
    kind = "local-knn"
    settings_class = LocalSettings

    @staticmethod
    def fit_seconds(rows: int, columns: int, copies: int) -> float:
        return min(rows, 20_000) * copies * (170 + columns) * 1.5e-7

    def fit(self, seed: int, progress: OnProgress, device: str) -> None:
        training, encode = self.fit_parts(seed), self.features
        rotation, columns = self.arrays["tree/rotation"], len(self.log.columns)
        count = self.settings.neighbours or 6 * rotation.shape[1] + 8
        most = min(MAX_ANCHORS, 1 + MAX_JACOBIAN_SIZE // (rotation.shape[1] * (columns + 1)))
        fitted = min(MAX_FITTED, 16 * most)
        pools = [training[self.blocks[training] != copy][:fitted] for copy in range(self.copies)]
        anchors = np.concatenate([pool[:most] for pool in pools])
        owners = np.repeat(np.arange(self.copies), [len(pool[:most]) for pool in pools])
        choices, choice_count = encode.copy_choices(owners, anchors), self.copies * encode.choice_count
        tree = KdTree.build(encode.of(anchors), choices, choice_count, 0 * choices, rotation)
        self.store("anchors", tree)

        # One row of slopes for each group of the tree, and groups lie in the order of their copies.
        firsts = tree.members[tree.offsets[:, 0]]
        fits = []
        for copy, pool in enumerate(pools):
            fits.append(self._fit_copy(pool, anchors[firsts[owners[firsts] == copy]], tree.rotation, count))
            progress((copy + 1) / self.copies)
        whole, local, stops = map(np.concatenate, zip(*fits, strict=True))
        states = self.log.states[self.log.rows[training[:MAX_FITTED]]]
        levels = np.array([len(np.unique(column)) for column in states.T])
        switches = (levels <= FEW_LEVELS) & (self.arrays["motion/partners"] == UNPAIRED)
        self.store("slopes", Jacobians(whole, local, stops, switches))

    def _fit_copy(
        self, pool: np.ndarray, anchors: np.ndarray, rotation: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        log, encode = self.log, self.features
        features, targets = encode.of(pool), self.targets(pool)
        inputs, smooth = encode.inputs(pool), _smooth(targets[:, :-1])
        whole = ridge(inputs[smooth], targets[smooth]).astype(np.float32)
        # A jump is the drawn neighbour's to make. A Jacobian that explained it would shake every other step.
        targets[~smooth] = (inputs[~smooth] - inputs[smooth].mean(0)) @ whole + targets[smooth].mean(0)
        whole = whole[: features.shape[1]]
        points, residuals = features @ rotation, targets - features @ whole
        states, next_states = log.states[log.rows[pool]], log.states[log.rows[pool] + 1]
        sides = find_saturations(states, next_states)
        tree = KdTree.build(features, encode.choices(pool), encode.choice_count, 0 * pool, rotation)
        found, _ = tree.nearest(encode.of(anchors), encode.choices(anchors), np.full(len(anchors), -1), count)

        local = np.zeros((len(anchors), points.shape[1], residuals.shape[1]), np.float32)
        stops = np.zeros((len(anchors), 2, next_states.shape[1]), np.float32)
        sizes = (found >= 0).sum(1)  # a rare action has fewer neighbours than were asked for
        for size in np.unique(sizes):
            alike = np.flatnonzero(sizes == size)
            for some in np.array_split(alike, 1 + len(alike) * size * residuals.shape[1] // CHUNK_SIZE):
                near = tree.members[tree.offsets[found[some, :size], 0]]
                local[some] = ridge(points[near], residuals[near], MIN_LOCAL_PENALTY)
                stops[some] = saturations_around(states[near], next_states[near], sides[near])
        return whole[None], local, stops

    def predictor(self, copies: np.ndarray) -> Predictor:
        return _LocalPredictor(self, copies)


class _LocalPredictor(Predictor):
    def __init__(self, model: LocalKnn, copies: np.ndarray) -> None:
        super().__init__(model, copies)
        log, continuous = model.log, model.task.form == "continuous"
        controls = np.asarray(log.actions) if continuous else np.zeros((log.transitions, 0), np.float32)
        arrays = log.states, log.rows, controls, model.reward_targets, log.terminal, dead_ends(model)
        logged = tuple(map(read_only, arrays))
        anchors, slopes = model.stored("anchors", KdTree), model.stored("slopes", Jacobians)
        space, scaling = model.stored("motion", StateSpace), read_only(model.arrays["feature_scaling"])
        fitted = anchors, slopes, model.features.choice_count, space, scaling
        max_drift = model.notes["usual_gap"] ** 2 if log.actions is None else np.inf
        self._predict = BoundKernel(_predict, fitted, logged, max_drift, copies, self.delta)

    def __call__(self, query: Query, random: Streams) -> Delta:
        self._predict(query)
        return self.delta


def _smooth(changes: np.ndarray) -> np.ndarray:
    """The transitions in which no column jumps, as at a change of mode; all, if jumps are the rule."""
    sizes = np.abs(changes)
    usual = np.quantile(sizes[:10_000], 0.9, axis=0)
    smooth = ((sizes <= JUMP * usual) | (usual == 0)).all(1)
    return smooth | (smooth.mean() < 0.5)


@kernel(fastmath={"reassoc", "contract"})
def _predict(
    fitted: tuple, logged: tuple, max_drift: float, copies: np.ndarray, delta: Delta, query: Query
) -> None:
    """A finite `max_drift` is the squared distance from the log beyond which a run is put back on it."""
    anchors, jacobians, choice_count, space, scaling = fitted
    states, rows, controls, rewards, terminal, dead_end = logged
    run_states, features, choices, neighbours = query
    runs, columns = run_states.shape
    copy_choices = copies * choice_count + choices
    nearby = nearest_groups(anchors, features, copy_choices, np.full(runs, -1), np.int64(1), np.int64(0))[0]
    along, to_neighbour = np.empty(jacobians.local.shape[1], np.float32), np.empty(columns)
    for run in range(runs):
        i, anchor, copy = neighbours.drawn[run], nearby[run, 0], copies[run]
        state, change = run_states[run], delta.values[run]
        before, after = states[rows[i]], states[rows[i] + 1]
        change[-1], delta.terminated[run], delta.truncated[run] = rewards[i], terminal[i], dead_end[copy, i]
        difference(space, state, after, to_neighbour)
        pull = (
            0.0 if np.isinf(max_drift) else 1.0 if neighbours.distances[run] > max_drift else MEAN_REVERSION
        )
        difference(space, before, after, change)
        along[:] = 0
        for f in range(features.shape[1]):
            there = before[f] if f < columns else controls[i, f - columns]
            offset = features[run, f] - (there - scaling[0, f]) / scaling[1, f]
            for c in range(columns + 1):
                change[c] += offset * jacobians.whole[copy, f, c]
            for axis in range(len(along)):
                along[axis] += offset * anchors.rotation[f, axis]
        if anchor >= 0:
            for axis in range(len(along)):
                for c in range(columns + 1):
                    change[c] += along[axis] * jacobians.local[anchor, axis, c]
        for c in range(columns):
            change[c] += (1.0 if jacobians.switches[c] else pull) * (to_neighbour[c] - change[c])
            if anchor >= 0 and space.partners[c] == UNPAIRED and not space.periods[c]:
                for side, stop in ((-1, jacobians.stops[anchor, 0, c]), (1, jacobians.stops[anchor, 1, c])):
                    # It holds for a run on its near side, or one like it, unless the neighbour found a way.
                    near = side * state[c] <= side * stop < side * before[c] or side * after[c] <= side * stop
                    if near and side * (state[c] + change[c]) > side * stop:
                        change[c] = np.float64(stop) - state[c]
