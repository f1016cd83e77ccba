"""Coblin's Laplacian kNN (4.5.2): states are near if the log gets from one to the other in few steps.

Each copy trains a representation for every combination of kappa, beta and zeta. Of those that keep states
apart, the three with the best dynamics awareness are rolled out, and DTW picks among them (6.2.3).
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat

from raycal.kernels import BoundKernel, kernel, read_only
from raycal.logs.log import Log
from raycal.models.dynamics import Dynamics
from raycal.models.knn import Knn, TreeDynamics
from raycal.models.model import OnProgress
from raycal.models.neighbours.kd_tree import KdTree
from raycal.models.networks.dataset import Dataset
from raycal.models.networks.layers import initial_weights, layer_table, mlp, stack
from raycal.models.networks.settings import TrainingSettings
from raycal.models.parts.features import Encoder
from raycal.models.parts.neighbour_search import KnnSettings
from raycal.models.parts.ood import QUERIES, TUNING_SAMPLE, distance_quantile, fit_action_weight
from raycal.tasks.kinds import task_for
from raycal.warping import dtw_distance

MIN_UNIQUENESS = 0.95
FINALISTS = 3
ROLLOUTS, ROLLOUT_STEPS = 12, 100
MAX_INPUTS = 20_000_000  # numbers in the training states
MAX_KEYS = 15_000_000  # numbers in each copy's tree
MIN_UPDATES, MAX_UPDATES = 150, 2000
NO_SCALES = np.zeros(0)
OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Weights = Annotated[tuple[PositiveFloat, ...], OneOrMany, Field(min_length=1)]
Discounts = Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], OneOrMany, Field(min_length=1)]


class LaplacianSettings(TrainingSettings, KnnSettings):
    dimensions: int = Field(16, ge=1, le=256, description="The width of the representation.")
    kappa: Discounts = Field((0.5, 0.9), description="How much less each further step attracts.")
    beta: Weights = Field((1.0,), description="The weight of repulsion.")
    zeta: Weights = Field((0.05, 0.2), description="How strongly representations are kept from zero.")
    state_weight: float = Field(1.0, ge=0, description="Of the scaled state in the distance; 0 is Coblin's.")
    sequence: int = Field(10, ge=1, description="The most steps between two states that attract.")
    hidden: int = Field(64, ge=1, le=4096, description="Units a layer.")
    batch_size: int = Field(128, ge=2, le=65_536, description="Pairs in an update.")
    updates: int | None = Field(None, ge=1, description="None is a tenth of the rows, in 150 to 2,000.")


class LaplacianKnn(Knn):
    kind = "laplacian-knn"
    settings_class = LaplacianSettings

    def embed(self, states: np.ndarray, copy: int = 0) -> np.ndarray:
        """The representation [n, dimensions] of states in the log's own units."""
        scaled = self.task.scaling.apply(np.array(states, np.float32, ndmin=2))
        return self._keys(self.arrays["weights"][copy], scaled)

    def _keys(self, weights: np.ndarray, features: np.ndarray, scales: np.ndarray = NO_SCALES) -> np.ndarray:
        """The representation, then the features times their `scales`."""
        layers, none = read_only(self.arrays["layers"]), np.zeros(len(features), np.int64)
        keys = np.empty((len(features), layers[-1, 2] + len(scales)), np.float32)
        network = read_only(weights[None]), layers, read_only(scales[None])
        _represent(network, none, np.ascontiguousarray(features), keys)
        return keys

    def fit(self, seed: int, progress: OnProgress, device: str) -> None:
        self.features.fit_scaling()
        settings, most = self.settings, MAX_INPUTS // max(len(self.log.columns), 40)
        dataset = Dataset.of(self, most, settings.validation, seed)
        variants = np.array(list(product(settings.kappa, settings.beta, settings.zeta)))
        trained = self._train(dataset, variants, seed, lambda share: progress(0.8 * share), device)
        self.notes["representations"], chosen = [], []
        for copy, split in enumerate(dataset.splits):
            own, held = (dataset.transitions[part] for part in split)
            chosen.append(self._choose(trained[copy], variants, own[:TUNING_SAMPLE], held[:QUERIES], copy))
            progress(0.8 + 0.2 * (copy + 1) / self.copies)
        self.arrays["weights"], self.arrays["scales"] = map(np.array, zip(*chosen, strict=True))

        # One tree holds every copy's keys, each under actions of its own.
        known = self.sample(MAX_KEYS // (settings.dimensions + len(self.log.columns)), seed)
        folds = self.folds
        owned = [known[self.blocks[known] != copy] for copy in range(self.copies)]
        keys = [self._keys(w, self.features.of(own), a) for (w, a), own in zip(chosen, owned, strict=True)]
        choices = [self.features.copy_choices(copy, own) for copy, own in enumerate(owned)]
        labels, count = np.concatenate(owned), self.copies * self.features.choice_count
        tree = KdTree.build(np.vstack(keys), np.concatenate(choices), count, folds[labels], labels=labels)
        self.store("tree", tree)
        self.notes["usual_gap"] = [
            distance_quantile(tree.draw(key[:QUERIES], choice[:QUERIES], folds[own[:QUERIES]])[1])
            for key, choice, own in zip(keys, choices, owned, strict=True)
        ]

    def _train(
        self, dataset: Dataset, variants: np.ndarray, seed: int, progress: OnProgress, device: str
    ) -> np.ndarray:
        """The weights [copies, variants, size]."""
        from raycal.models.networks.graph_drawing import GraphDrawing
        from raycal.models.networks.training import TrainingJob, find_device, train

        settings, columns, device = self.settings, len(self.log.columns), find_device(device)
        shapes = stack(columns, settings.hidden, settings.layers, settings.dimensions)
        self.arrays["layers"] = layers = layer_table(shapes)
        encode, transitions = self.features, dataset.transitions
        pairs = np.stack([encode.of(transitions)[:, :columns], encode.next_states(transitions)])
        every = np.tile(variants, (self.copies, 1))
        loss = GraphDrawing(layers, every, settings.sequence, pairs, dataset.stretches, seed, device)
        updates = settings.updates or int(np.clip(self.log.transitions // 10, MIN_UPDATES, MAX_UPDATES))
        initial = initial_weights(layers, len(every), np.random.default_rng(seed))
        splits = [split for split in dataset.splits for _ in variants]
        job = TrainingJob(layers, initial, splits, updates)
        best, self.notes["history"] = train(job, loss, settings, seed, progress, device)
        return best.reshape(self.copies, len(variants), -1)

    def _choose(
        self, candidates: np.ndarray, variants: np.ndarray, own: np.ndarray, held: np.ndarray, copy: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best representation's weights, rescaled to a spread of 1, and the features' scales."""
        columns, features = len(self.log.columns), self.features.of(own)
        states, next_states = self.features.of(held)[:, :columns], self.features.next_states(held)
        reports = []
        for weights, variant in zip(candidates, variants.tolist(), strict=True):
            spread = np.sqrt(self._keys(weights, features[:QUERIES, :columns]).var(0, dtype=float).sum())
            weights[self.arrays["layers"][-1, 0] :] /= spread or 1
            embed = partial(self._keys, weights)
            reports.append(
                dict(zip(("kappa", "beta", "zeta"), variant, strict=True))
                | {"awareness": dynamics_awareness(embed(states), embed(next_states))}
                | {"uniqueness": uniqueness(embed(np.unique(states, axis=0)))}
            )
        finalists = shortlist(reports)
        scales = np.ones(features.shape[1])
        scales[:columns] = self.settings.state_weight / (np.sqrt(features[:, :columns].var(0).sum()) or 1)
        keys = self._keys(candidates[finalists[0]], features, scales)
        scales[columns:] = fit_action_weight(self, np.eye(self.settings.dimensions + columns), own, keys)[
            -1, -1
        ]
        for i in finalists:
            reports[i]["dtw"] = self._rollout_distance(candidates[i], scales, own, held[:ROLLOUTS], copy)
        best = min(finalists, key=lambda i: reports[i]["dtw"])
        self.notes["representations"].append([own | {"chosen": i == best} for i, own in enumerate(reports)])
        return candidates[best], scales

    def _rollout_distance(
        self, weights: np.ndarray, scales: np.ndarray, own: np.ndarray, starts: np.ndarray, copy: int
    ) -> float:
        """The mean DTW distance from the log of rollouts among `own`, under the logged actions."""
        keys = self._keys(weights, self.features.of(own), scales)
        tree = KdTree.build(keys, self.features.choices(own), self.features.choice_count, 0 * own, labels=own)
        logged, ends, no_fold = [starts], self.ends[copy], np.full(len(starts), -1)
        for _ in range(ROLLOUT_STEPS - 1):
            logged.append(logged[-1] + ~ends[logged[-1]])
        rollouts = [self.features.of(starts)[:, : len(self.log.columns)]]
        for time, transitions in enumerate(logged):
            features = self.features.of(transitions)
            features[:, : len(self.log.columns)] = rollouts[-1]
            keys = self._keys(weights, features, scales)
            drawn, _ = tree.draw(keys, self.features.choices(transitions), no_fold, self.settings.k, time)
            rollouts.append(np.where(drawn[:, None] < 0, rollouts[-1], self.features.next_states(drawn)))
        distances = []
        for rollout, path in zip(np.stack(rollouts, axis=1), np.transpose(logged), strict=True):
            true = np.vstack([rollout[0], self.features.next_states(np.unique(path))])
            distances.append(dtw_distance(rollout[: len(true)], true, "rabiner-juang"))
        return float(np.mean(distances))

    def dynamics(self, copies: np.ndarray) -> Dynamics:
        return TreeDynamics(self, copies, _Embedding(self, copies), np.full(len(copies), -1))


class _Embedding:
    """Each run's key in its copy's representation, and the choice under which the tree holds that copy."""

    def __init__(self, model: LaplacianKnn, copies: np.ndarray) -> None:
        self._encode, width = Encoder(model, len(copies)), len(model.arrays["tree/rotation"])
        self._keys = np.zeros((len(copies), width), np.float32)
        self._first_choices = copies * model.features.choice_count
        network = tuple(read_only(model.arrays[name]) for name in ("weights", "layers", "scales"))
        self._represent = BoundKernel(_represent, network, copies)

    def __call__(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features, choices = self._encode(states, actions)
        self._represent(features, self._keys)
        return self._keys, self._first_choices + choices


def dynamics_awareness(here: np.ndarray, next_states: np.ndarray) -> float:
    """Eq. 4.8: how much nearer a state's successor is than a random state. `here` is in random order."""
    apart = np.linalg.norm(here - np.roll(here, 1, axis=0), axis=1).sum()
    return float(1 - np.linalg.norm(here - next_states, axis=1).sum() / apart) if apart else 0.0


def uniqueness(representations: np.ndarray) -> float:
    """Eq. 4.9, for the representations of distinct states."""
    return len(np.unique(representations.round(5), axis=0)) / len(representations)


def shortlist(reports: list[dict[str, float]]) -> list[int]:
    """The most aware of the representations that are unique enough, or else of the most unique."""
    least = min(MIN_UNIQUENESS, max(report["uniqueness"] for report in reports))
    passed = [i for i, report in enumerate(reports) if report["uniqueness"] >= least]
    return sorted(passed, key=lambda i: -reports[i]["awareness"])[:FINALISTS]


def learn_representation(log: Log, seed: int = 0, **settings: Any) -> Callable[[np.ndarray], np.ndarray]:
    """A function from states [n, columns], in the log's own units, to points [n, dimensions]."""
    model = LaplacianKnn.unfitted(log, task_for(log), 1, "spread", **settings)
    model.fit(seed, lambda share: None, "cpu")
    return model.embed


@kernel
def _represent(network: tuple, copies: np.ndarray, features: np.ndarray, keys: np.ndarray) -> None:
    weights, layers, scales = network
    no_streams = np.zeros(1, np.uint64)
    for run in range(len(features)):
        copy = copies[run]
        point = mlp(weights[copy], weights[copy, :0], layers, features[run], 0.0, no_streams, run)
        for i in range(len(point)):
            keys[run, i] = point[i]
        for i in range(scales.shape[1]):
            keys[run, len(point) + i] = features[run, i] * scales[copy, i]
