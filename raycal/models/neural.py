"""Networks that predict a step: Coblin's feed-forward and GRU models (4.4) and Jeeva's three (3.2 to 3.4)."""

from __future__ import annotations

from typing import ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from raycal.batch import Step
from raycal.models.compiled import Bound
from raycal.models.generalising import GENERALISING_REACH, Generalising, Prediction
from raycal.models.model import Progress
from raycal.models.networks.examples import Examples
from raycal.models.networks.layers import first_weights, lay_out, stack, usual_lr
from raycal.models.networks.stepping import Network, predict, recall
from raycal.models.ridge import ridge
from raycal.models.searching import REACH, SearchSettings
from raycal.models.simulator import Dynamics, Slots

MOST_TARGETS = 50_000_000  # numbers in all copies' training targets
USUAL_EPOCHS, FEWEST_UPDATES, MOST_UPDATES = 40, 200, 4000
FIRST_LOG_SPREAD = -5.0  # of a Bayesian weight


class NetworkSettings(SearchSettings):
    reach: float | None = Field(GENERALISING_REACH, gt=0, description=REACH)
    hidden: int | None = Field(
        None, ge=1, le=4096, description="Units a layer; None is 64, or 128 for wide states."
    )
    layers: int = Field(2, ge=0, le=10, description="Hidden layers of each head.")
    reward_hidden: int = Field(32, ge=1, le=4096, description="Units a layer in the reward head.")
    termination_hidden: int = Field(32, ge=1, le=4096, description="Units a layer in the termination head.")
    outcomes: Literal["auto", "heads"] = Field(
        "auto",
        description="'auto' takes ends and stepped rewards from the nearest logged arrival, not a head.",
    )
    linear: bool = Field(True, description="Let the network learn only what a linear fit leaves.")
    lr: float | None = Field(None, gt=0, description="Adam's rate; None is 0.01, or less for wide states.")
    decay: bool = Field(True, description="Lower the learning rate to zero along a cosine.")
    batch_size: int = Field(128, ge=1, le=65_536, description="Transitions in an update.")
    epochs: float | None = Field(
        None, gt=0, description="Passes over the log; None is 40, in 200 to 4,000 updates."
    )
    validation: float = Field(
        0.1, gt=0, le=0.5, description="The share of a copy's transitions that stops it."
    )
    patience: int | None = Field(20, ge=1, description="Stop after this many of 40 checks without a gain.")


class StochasticSettings(NetworkSettings):
    gaussian: bool = Field(True, description="Predict and draw the process's own noise, beside the mean.")


class EnsembleSettings(StochasticSettings):
    members: int = Field(5, ge=1, le=100, description="Gaussian networks in each copy.")


class DropoutSettings(StochasticSettings):
    dropout: float = Field(0.1, ge=0, lt=1, description="The chance that a unit is left out of a step.")


class BayesianSettings(StochasticSettings):
    kl_weight: float = Field(0.01, ge=0, description="The weight of the mean KL divergence from N(0, 1).")


class GruSettings(NetworkSettings):
    layers: int = Field(1, ge=0, le=10, description="Hidden layers of each head.")
    memory: int = Field(32, ge=1, le=4096, description="Units in each GRU layer.")
    memory_layers: int = Field(1, ge=1, le=10, description="GRU layers.")
    burn_in: int = Field(5, ge=0, le=1000, description="Logged steps that fill the memory before it counts.")
    sequence: int = Field(10, ge=1, le=1000, description="Steps that count in a training sequence.")


class Design(NamedTuple):
    """How a kind differs from the plain feed-forward network. Its settings fill the fields that they name."""

    gaussian: bool = False
    members: int = 1
    dropout: float = 0.0
    kl_weight: float | None = None
    memory: int = 0
    memory_layers: int = 0
    burn_in: int = 0
    sequence: int = 1


class Mlp(Generalising):
    kind = "mlp"
    settings_class: ClassVar[type[NetworkSettings]] = NetworkSettings

    @property
    def design(self) -> Design:
        return Design(**self.settings.model_dump(include=set(Design._fields)))

    def learn(self, seed: int, progress: Progress, device: str) -> None:
        from raycal.models.networks.objective import Objective
        from raycal.models.networks.training import Schedule, find_device, train

        settings, design, place = self.settings, self.design, find_device(device)
        self.survey(seed, by_arrival=settings.outcomes == "auto")
        most = MOST_TARGETS // (max(self.copies, 5) * max(len(self.log.columns), 20))
        examples = Examples.of(self, most, settings.validation, seed)
        inputs = self.inputs(examples.transitions)
        linear, units, targets = self._fit_linear(inputs, examples)
        layers, heads = self._lay_out(inputs.shape[1])
        first = first_weights(layers, self.copies * design.members, np.random.default_rng(seed))
        size = first.shape[1]
        if design.kl_weight is not None:
            first = np.hstack([first, np.full_like(first, FIRST_LOG_SPREAD)])
        network = Network(first, first, layers, heads, linear, units)

        per_epoch = np.mean([len(own) for own, _ in examples.splits]) / settings.batch_size
        usual = np.clip(USUAL_EPOCHS * per_epoch, FEWEST_UPDATES, MOST_UPDATES)
        updates = int(np.ceil(settings.epochs * per_epoch if settings.epochs else usual))
        schedule = Schedule(
            updates, settings.batch_size, settings.lr or usual_lr(layers), settings.decay, settings.patience
        )
        objective = Objective(design, network, examples, inputs, targets, seed, place)
        splits = [split for split in examples.splits for _ in range(design.members)]
        best, self.notes["history"] = train(first, objective, splits, schedule, seed, progress, place)
        best = best.reshape(self.copies, design.members, -1)
        self.keep(
            "network",
            network._replace(weights=best[..., :size].copy(), variances=np.exp(2 * best[..., size:])),
        )

    def _fit_linear(
        self, inputs: np.ndarray, examples: Examples
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each copy's linear fit, the spread of what it leaves, and that as the heads' targets."""
        wanted = self.targets(examples.transitions)
        wanted[:, [self.log.columns.index(name) for name in self.log.disturbances]] = 0  # they are replayed
        linear = np.zeros((self.copies, inputs.shape[1] + 1, wanted.shape[1]), np.float32)
        units = np.zeros((self.copies, wanted.shape[1]), np.float32)
        targets = np.zeros((self.copies, len(inputs), wanted.shape[1] + 1), np.float32)
        targets[..., -1] = self.log.terminal[examples.transitions]
        for copy, (own, _) in enumerate(examples.splits):
            if self.settings.linear:
                linear[copy, :-1] = ridge(inputs[own], wanted[own])
            left = wanted - inputs @ linear[copy, :-1]
            linear[copy, -1], spread = left[own].mean(0, dtype=float), left[own].std(0, dtype=float)
            live = spread > 1e-4 * wanted[own].std(0, dtype=float)
            units[copy, live] = spread[live]
            np.divide(left - linear[copy, -1], units[copy], out=targets[copy, :, :-1], where=live)
        return linear, units, targets

    def _lay_out(self, inputs: int) -> tuple[np.ndarray, np.ndarray]:
        """The layers, and where each head begins among them. A head that no step would read has none."""
        settings, design, columns = self.settings, self.design, len(self.log.columns)
        shapes = []
        for depth in range(design.memory_layers):
            shapes += [
                (design.memory if depth else inputs, 3 * design.memory),
                (design.memory, 3 * design.memory),
            ]
        arrival, each = self.notes["by_arrival"], 1 + design.gaussian
        heads = [len(shapes)]
        for needed, hidden, outputs in (
            (True, settings.hidden or (64 if columns <= 32 else 128), each * columns),
            (np.ptp(self.running_rewards) and not arrival["reward"], settings.reward_hidden, each),
            (self.log.terminated.any() and not arrival["termination"], settings.termination_hidden, 1),
        ):
            shapes += stack(inputs + design.memory, hidden, settings.layers, outputs) if needed else []
            heads.append(len(shapes))
        return lay_out(shapes), np.array(heads)

    def dynamics(self, slots: Slots, out: Step) -> Dynamics:
        return _Forward(self, slots, out)


class Ensemble(Mlp):
    kind, settings_class = "ensemble", EnsembleSettings


class Dropout(Mlp):
    kind, settings_class = "dropout", DropoutSettings


class Bayesian(Mlp):
    kind, settings_class = "bayesian", BayesianSettings


class Gru(Mlp):
    kind, settings_class = "gru", GruSettings


class _Forward(Prediction):
    def __init__(self, model: Mlp, slots: Slots, out: Step) -> None:
        super().__init__(model, slots, out)
        self.network, self.design = model.kept("network", Network), model.design
        self.memories = np.zeros(
            (len(slots.copies), self.design.memory_layers, self.design.memory), np.float32
        )
        inputs = self.design.dropout, self.features, self.memories
        self.stages.append(Bound(predict, self.network, *inputs, slots, self.proposals, out))
        self.conclude()

    def place(self, runs: np.ndarray, transitions: np.ndarray) -> None:
        """A GRU burns in on the steps that led there, within their episode and block."""
        super().place(runs, transitions)
        if not self.design.memory_layers:
            return
        episode, blocks = self.model.log.episode, self.model.blocks
        self.memories[runs] = 0
        for run, transition in zip(runs, transitions, strict=True):
            earlier = np.arange(max(0, transition - self.design.burn_in), transition)
            earlier = earlier[
                (episode[earlier] == episode[transition]) & (blocks[earlier] == blocks[transition])
            ]
            recall(self.network, self.slots.copies[run], self.model.inputs(earlier), self.memories[run])
