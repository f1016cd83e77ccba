"""Coblin's Laplacian kNN (4.5.2): states are near if the log gets from one to the other in few steps.

Each copy trains a representation for every combination of kappa, beta and zeta. Of those that keep states
apart, the three with the best dynamics awareness are rolled out, and DTW picks among them (6.2.3).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from raycal.batch import Step
from raycal.kernels import kernel
from raycal.logs.log import Log
from raycal.models.compiled import Bound, frozen
from raycal.models.kinds import learn, unfitted
from raycal.models.knn import Knn
from raycal.models.model import Progress
from raycal.models.neighbours.tree import Tree
from raycal.models.networks.examples import Examples
from raycal.models.networks.layers import first_weights, lay_out, perceptron, stack, usual_lr
from raycal.models.searching import MOST_TRIAL_POINTS, SAMPLE, DrawSettings, Search, usual_gap
from raycal.models.simulator import Dynamics, Slots
from raycal.task import Task
from raycal.warping import dtw_distance

LEAST_UNIQUENESS = 0.95
FINALISTS = 3
ROLLOUTS, ROLLOUT_STEPS = 12, 100
MOST_INPUTS = 20_000_000  # numbers in the training states
MOST_KEYS = 15_000_000  # numbers in each copy's tree
FEWEST_UPDATES, MOST_UPDATES = 150, 2000
NO_SCALES = np.zeros(0)
Several = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(gt=0, lt=1)]


class LaplacianSettings(DrawSettings):
    dimensions: int = Field(16, ge=1, le=256, description="The width of the representation.")
    kappa: Annotated[tuple[Share, ...], Several] = Field(
        (0.5, 0.9), min_length=1, description="How much less each further step of a sequence attracts."
    )
    beta: Annotated[tuple[Positive, ...], Several] = Field(
        (1.0,), min_length=1, description="The weight of repulsion."
    )
    zeta: Annotated[tuple[Positive, ...], Several] = Field(
        (0.05, 0.2), min_length=1, description="How strongly representations are kept from zero."
    )
    state_weight: float = Field(
        1.0,
        ge=0,
        description="Of the scaled state in the distance, to part states that a representation merges.",
    )
    sequence: int = Field(10, ge=1, description="The most steps between two states that attract.")
    hidden: int = Field(64, ge=1, le=4096, description="Units a layer.")
    layers: int = Field(2, ge=0, le=10, description="Hidden layers.")
    lr: float | None = Field(None, gt=0, description="Adam's rate; None is 0.01, or less for wide states.")
    decay: bool = Field(True, description="Lower the learning rate to zero along a cosine.")
    batch_size: int = Field(128, ge=2, le=65_536, description="Pairs in an update.")
    updates: int | None = Field(
        None, ge=1, description="None is a tenth of the transitions, from 150 to 2,000."
    )
    validation: float = Field(
        0.1, gt=0, le=0.5, description="The share of a copy's transitions that chooses."
    )


class LaplacianKnn(Knn):
    kind = "laplacian-knn"
    settings_class = LaplacianSettings

    def embed(self, states: np.ndarray, copy: int = 0) -> np.ndarray:
        """The representation [n, dimensions] of states in the log's own units."""
        return self._keys(
            self.arrays["weights"][copy], self.task.scaling.apply(np.array(states, "f4", ndmin=2))
        )

    def _keys(self, weights: np.ndarray, features: np.ndarray, scales: np.ndarray = NO_SCALES) -> np.ndarray:
        """The representation, then the features times their `scales`."""
        layers, none = frozen(self.arrays["layers"]), np.zeros(len(features), np.int64)
        keys = np.empty((len(features), layers[-1, 2] + len(scales)), np.float32)
        network = frozen(weights[None]), layers, frozen(scales[None])
        _represent(*network, np.ascontiguousarray(features), none, none, 0, keys, none.copy())
        return keys

    def learn(self, seed: int, progress: Progress, device: str) -> None:
        self.fit_scaling()
        settings, most = self.settings, MOST_INPUTS // max(len(self.log.columns), 40)
        examples = Examples.of(self, most, settings.validation, seed)
        variants = np.array(list(product(settings.kappa, settings.beta, settings.zeta)))
        trained = self._train(examples, variants, seed, lambda share: progress(0.8 * share), device)
        self.notes["representations"], chosen = [], []
        for copy, split in enumerate(examples.splits):
            own, held = (examples.transitions[part] for part in split)
            chosen.append(self._choose(trained[copy], variants, own[:MOST_TRIAL_POINTS], held[:SAMPLE], copy))
            progress(0.8 + 0.2 * (copy + 1) / self.copies)
        self.arrays["weights"], self.arrays["scales"] = map(np.array, zip(*chosen, strict=True))

        # One tree holds every copy's keys, each under actions of its own.
        known, folds = (
            self.sample(MOST_KEYS // (settings.dimensions + len(self.log.columns)), seed),
            self.folds,
        )
        owned = [known[self.blocks[known] != copy] for copy in range(self.copies)]
        keys = [self._keys(w, self.features(own), a) for (w, a), own in zip(chosen, owned, strict=True)]
        under = [copy * self.choice_count + self.choices(own) for copy, own in enumerate(owned)]
        labels, count = np.concatenate(owned), self.copies * self.choice_count
        tree = Tree.build(np.vstack(keys), np.concatenate(under), count, folds[labels], labels=labels)
        self.keep("tree", tree)
        self.notes["usual_gap"] = [
            usual_gap(tree.draw(key[:SAMPLE], action[:SAMPLE], folds[own[:SAMPLE]])[1])
            for key, action, own in zip(keys, under, owned, strict=True)
        ]

    def _train(
        self, examples: Examples, variants: np.ndarray, seed: int, progress: Progress, device: str
    ) -> np.ndarray:
        """The weights [copies, variants, size]."""
        from raycal.models.networks.drawing import GraphDrawing
        from raycal.models.networks.training import Schedule, find_device, train

        settings, columns, place = self.settings, len(self.log.columns), find_device(device)
        self.arrays["layers"] = layers = lay_out(
            stack(columns, settings.hidden, settings.layers, settings.dimensions)
        )
        pairs = np.stack(
            [self.features(examples.transitions)[:, :columns], self.arrivals(examples.transitions)]
        )
        every = np.tile(variants, (self.copies, 1))
        loss = GraphDrawing(layers, every, settings.sequence, pairs, examples.stretches, seed, place)
        updates = settings.updates or int(np.clip(self.log.transitions // 10, FEWEST_UPDATES, MOST_UPDATES))
        schedule = Schedule(
            updates, settings.batch_size, settings.lr or usual_lr(layers), settings.decay, None
        )
        first = first_weights(layers, len(every), np.random.default_rng(seed))
        splits = [split for split in examples.splits for _ in variants]
        best, self.notes["history"] = train(first, loss, splits, schedule, seed, progress, place)
        return best.reshape(self.copies, len(variants), -1)

    def _choose(
        self, candidates: np.ndarray, variants: np.ndarray, own: np.ndarray, held: np.ndarray, copy: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best representation's weights, rescaled to a spread of 1, and the features' scales."""
        columns, features = len(self.log.columns), self.features(own)
        states, following = self.features(held)[:, :columns], self.arrivals(held)
        reports = []
        for weights, variant in zip(candidates, variants.tolist(), strict=True):
            spread = np.sqrt(self._keys(weights, features[:SAMPLE, :columns]).var(0, dtype=float).sum())
            weights[self.arrays["layers"][-1, 0] :] /= spread or 1
            embed = partial(self._keys, weights)
            reports.append(
                dict(zip(("kappa", "beta", "zeta"), variant, strict=True))
                | {"awareness": dynamics_awareness(embed(states), embed(following))}
                | {"uniqueness": uniqueness(embed(np.unique(states, axis=0)))}
            )
        finalists = shortlist(reports)
        scales = np.ones(features.shape[1])
        scales[:columns] = self.settings.state_weight / (np.sqrt(features[:, :columns].var(0).sum()) or 1)
        keys = self._keys(candidates[finalists[0]], features, scales)
        scales[columns:] = self.weigh(np.eye(self.settings.dimensions + columns), own, keys)[-1, -1]
        for i in finalists:
            reports[i]["dtw"] = self._rollout_distance(candidates[i], scales, own, held[:ROLLOUTS], copy)
        best = min(finalists, key=lambda i: reports[i]["dtw"])
        self.notes["representations"].append(
            [report | {"chosen": i == best} for i, report in enumerate(reports)]
        )
        return candidates[best], scales

    def _rollout_distance(
        self, weights: np.ndarray, scales: np.ndarray, own: np.ndarray, starts: np.ndarray, copy: int
    ) -> float:
        """The mean DTW distance from the log of rollouts among `own`, under the logged actions."""
        keys = self._keys(weights, self.features(own), scales)
        tree = Tree.build(keys, self.choices(own), self.choice_count, 0 * own, labels=own)
        logged, ends = [starts], self.ends[copy]
        for _ in range(ROLLOUT_STEPS - 1):
            logged.append(logged[-1] + ~ends[logged[-1]])
        rollouts = [self.features(starts)[:, : len(self.log.columns)]]
        for time, transitions in enumerate(logged):
            features = self.features(transitions)
            features[:, : len(self.log.columns)] = rollouts[-1]
            keys = self._keys(weights, features, scales)
            drawn = tree.draw(keys, self.choices(transitions), 0 * starts - 1, self.settings.k, time)[0]
            rollouts.append(np.where(drawn[:, None] < 0, rollouts[-1], self.arrivals(drawn)))
        distances = []
        for rollout, path in zip(np.stack(rollouts, axis=1), np.transpose(logged), strict=True):
            true = np.vstack([rollout[0], self.arrivals(np.unique(path))])
            distances.append(dtw_distance(rollout[: len(true)], true, "rabiner-juang"))
        return float(np.mean(distances))

    def dynamics(self, slots: Slots, out: Step) -> Dynamics:
        search, runs = Search(self, slots, out), len(slots.copies)
        keys, under = (
            np.zeros((runs, len(self.arrays["tree/rotation"])), np.float32),
            np.zeros(runs, np.int64),
        )
        network = (frozen(self.arrays[name]) for name in ("weights", "layers", "scales"))
        runs_of = search.features, slots.copies, slots.choices, self.choice_count
        search.stages.append(Bound(_represent, *network, *runs_of, keys, under))
        search.draw_from(keys, under, np.full(runs, -1))
        return self.following(search)


def dynamics_awareness(here: np.ndarray, following: np.ndarray) -> float:
    """Eq. 4.8: how much nearer a state's successor is than a random state. `here` is in random order."""
    apart = np.linalg.norm(here - np.roll(here, 1, axis=0), axis=1).sum()
    return float(1 - np.linalg.norm(here - following, axis=1).sum() / apart) if apart else 0.0


def uniqueness(representations: np.ndarray) -> float:
    """Eq. 4.9, for the representations of distinct states."""
    return len(np.unique(representations.round(5), axis=0)) / len(representations)


def shortlist(reports: list[dict[str, float]]) -> list[int]:
    """The most aware of the representations that are unique enough, or else of the most unique."""
    least = min(LEAST_UNIQUENESS, max(report["uniqueness"] for report in reports))
    passed = [i for i, report in enumerate(reports) if report["uniqueness"] >= least]
    return sorted(passed, key=lambda i: -reports[i]["awareness"])[:FINALISTS]


def learn_representation(log: Log, seed: int = 0, **settings: Any) -> Callable[[np.ndarray], np.ndarray]:
    """A function from states [n, columns], in the log's own units, to points [n, dimensions]."""
    model = unfitted(log, Task.from_log(log), LaplacianKnn.kind, 1, "spread", settings)
    assert isinstance(model, LaplacianKnn)
    learn(model, seed)
    return model.embed


@kernel
def _represent(
    weights: np.ndarray,
    layers: np.ndarray,
    scales: np.ndarray,
    features: np.ndarray,
    copies: np.ndarray,
    choices: np.ndarray,
    choice_count: int,
    keys: np.ndarray,
    under: np.ndarray,
) -> None:
    """Fill each run's key, and the action of the tree that holds its copy's transitions."""
    no_luck = np.zeros(1, np.uint64)
    for run in range(len(features)):
        copy = copies[run]
        point = perceptron(weights[copy], weights[copy, :0], layers, features[run], 0.0, no_luck, run)
        for i in range(len(point)):
            keys[run, i] = point[i]
        for i in range(scales.shape[1]):
            keys[run, len(point) + i] = features[run, i] * scales[copy, i]
        under[run] = copy * choice_count + choices[run]
