"""Networks that predict a step: Coblin's feed-forward and GRU models (4.4) and Jeeva's three (3.2 to 3.4)."""

from typing import ClassVar

import numpy as np

from raycal.kernels import BoundKernel
from raycal.models.delta import Delta, DeltaModel, Predictor, Query
from raycal.models.model import OnProgress
from raycal.models.networks import settings as kinds
from raycal.models.networks.dataset import Dataset
from raycal.models.networks.inference import DynamicsNetwork, burn_in, predict
from raycal.models.networks.layers import initial_weights, layer_table, stack
from raycal.models.networks.settings import Architecture, NetworkSettings
from raycal.models.parts.features import Encoder
from raycal.models.parts.ridge import ridge
from raycal.streams import Streams

MAX_TARGETS = 50_000_000  # numbers in all copies' training targets
DEFAULT_EPOCHS, MIN_UPDATES, MAX_UPDATES = 40, 200, 4000
INITIAL_LOG_STD = -5.0  # of a Bayesian weight


class Mlp(DeltaModel):
    kind = "mlp"
    settings_class: ClassVar[type[NetworkSettings]] = NetworkSettings

    @staticmethod
    def fit_seconds(rows: int, columns: int, copies: int) -> float:
        return min(rows, 16_000) * copies * (45 + columns) * 1.6e-6

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.settings.model_dump(include=set(Architecture._fields)))

    def fit(self, seed: int, progress: OnProgress, device: str) -> None:
        from raycal.models.networks.loss import TransitionLoss
        from raycal.models.networks.training import TrainingJob, find_device, train

        settings, architecture, device = self.settings, self.architecture, find_device(device)
        self.fit_parts(seed, by_arrival=settings.outcomes == "auto")
        most = MAX_TARGETS // (max(self.copies, 5) * max(len(self.log.columns), 20))
        dataset = Dataset.of(self, most, settings.validation, seed)
        inputs = self.features.inputs(dataset.transitions)
        linear, units, targets = self._fit_linear(inputs, dataset)
        layers, heads = self._layer_table(inputs.shape[1])
        initial = initial_weights(layers, self.copies * architecture.members, np.random.default_rng(seed))
        size = initial.shape[1]
        if architecture.kl_weight is not None:
            initial = np.hstack([initial, np.full_like(initial, INITIAL_LOG_STD)])
        network = DynamicsNetwork(initial, initial, layers, heads, linear, units)

        per_epoch = np.mean([len(own) for own, _ in dataset.splits]) / settings.batch_size
        usual = np.clip(DEFAULT_EPOCHS * per_epoch, MIN_UPDATES, MAX_UPDATES)
        updates = int(np.ceil(settings.epochs * per_epoch if settings.epochs else usual))
        loss = TransitionLoss(architecture, network, dataset, inputs, targets, seed, device)
        splits = [split for split in dataset.splits for _ in range(architecture.members)]
        job = TrainingJob(layers, initial, splits, updates)
        best, self.notes["history"] = train(job, loss, settings, seed, progress, device)
        best = best.reshape(self.copies, architecture.members, -1)
        weights, variances = best[..., :size].copy(), np.exp(2 * best[..., size:])
        self.store("network", network._replace(weights=weights, variances=variances))

    def _fit_linear(self, inputs: np.ndarray, dataset: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each copy's linear fit, its residuals' spread, and the scaled residuals that the heads learn."""
        deltas = self.targets(dataset.transitions)
        deltas[:, [self.log.columns.index(name) for name in self.log.disturbances]] = 0  # they are replayed
        linear = np.zeros((self.copies, inputs.shape[1] + 1, deltas.shape[1]), np.float32)
        units = np.zeros((self.copies, deltas.shape[1]), np.float32)
        targets = np.zeros((self.copies, len(inputs), deltas.shape[1] + 1), np.float32)
        targets[..., -1] = self.log.terminal[dataset.transitions]
        for copy, (own, _) in enumerate(dataset.splits):
            if self.settings.linear:
                linear[copy, :-1] = ridge(inputs[own], deltas[own])
            residuals = deltas - inputs @ linear[copy, :-1]
            linear[copy, -1], spread = residuals[own].mean(0, dtype=float), residuals[own].std(0, dtype=float)
            live = spread > 1e-4 * deltas[own].std(0, dtype=float)
            units[copy, live] = spread[live]
            np.divide(residuals - linear[copy, -1], units[copy], out=targets[copy, :, :-1], where=live)
        return linear, units, targets

    def _layer_table(self, inputs: int) -> tuple[np.ndarray, np.ndarray]:
        """The layers, and where each head begins among them. A head that no step would read has none."""
        settings, architecture, columns = self.settings, self.architecture, len(self.log.columns)
        shapes, memory = [], architecture.memory
        for depth in range(architecture.memory_layers):
            shapes += [(memory if depth else inputs, 3 * memory), (memory, 3 * memory)]
        arrival, each = self.notes["by_arrival"], 1 + architecture.gaussian
        heads = [len(shapes)]
        for needed, hidden, outputs in (
            (True, settings.hidden or (64 if columns <= 32 else 128), each * columns),
            (np.ptp(self.reward_targets) and not arrival["reward"], settings.reward_hidden, each),
            (self.log.terminated.any() and not arrival["termination"], settings.termination_hidden, 1),
        ):
            shapes += stack(inputs + memory, hidden, settings.layers, outputs) if needed else []
            heads.append(len(shapes))
        return layer_table(shapes), np.array(heads)

    def predictor(self, copies: np.ndarray) -> Predictor:
        return _NetworkPredictor(self, copies)


class Ensemble(Mlp):
    kind, settings_class = "ensemble", kinds.EnsembleSettings


class Dropout(Mlp):
    kind, settings_class = "dropout", kinds.DropoutSettings


class Bayesian(Mlp):
    kind, settings_class = "bayesian", kinds.BayesianSettings


class Gru(Mlp):
    kind, settings_class = "gru", kinds.GruSettings


class _NetworkPredictor(Predictor):
    def __init__(self, model: Mlp, copies: np.ndarray) -> None:
        super().__init__(model, copies)
        self._model, self._copies, self._network = model, copies, model.stored("network", DynamicsNetwork)
        self._shape = shape = model.architecture
        self._memories = np.zeros((len(copies), shape.memory_layers, shape.memory), np.float32)
        runs = copies, self._memories, self.delta
        self._predict = BoundKernel(predict, self._network, shape.dropout, runs)

    def __call__(self, query: Query, random: Streams) -> Delta:
        self._predict(query.features, query.choices, random.state)
        return self.delta

    def reset(self, runs: np.ndarray, transitions: np.ndarray) -> None:
        """A GRU burns in on the logged steps that led there."""
        if not self._shape.memory_layers:
            return
        self._memories[runs] = 0
        for run, transition in zip(runs, transitions, strict=True):
            inputs = self._model.features.inputs(self._model.preceding(transition, self._shape.burn_in))
            burn_in(self._network, self._copies[run], inputs, self._memories[run])

    def start_after(self, states: np.ndarray, actions: np.ndarray) -> None:
        if self._shape.memory_layers:
            encoded = Encoder(self._model, len(states))(states, actions)
            inputs = self._model.features.with_one_hot(*encoded)[-1 - self._shape.burn_in : -1]
            for copy, memory in zip(self._copies, self._memories, strict=True):
                burn_in(self._network, copy, inputs, memory)
