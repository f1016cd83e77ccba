"""The short way to write a kind of model: fit one copy on arrays, and predict from arrays."""

from typing import NamedTuple

import numpy as np

from raycal.errors import InputError
from raycal.models.delta import Delta, DeltaModel, Predictor, Query
from raycal.models.model import Arrays, OnProgress
from raycal.models.storage import under
from raycal.streams import Streams

SAMPLE = 13  # rows on which a fit's predictions are checked


class TrainingData(NamedTuple):
    """One copy's transitions, in random order. All are float64."""

    states: np.ndarray  # [n, columns], scaled
    actions: np.ndarray  # [n, width]: one-hot if discrete, scaled if continuous, and of width 0 for none
    changes: np.ndarray  # [n, columns]: from the state to the next, in the log's own units
    rewards: np.ndarray  # [n]


class RegressionModel(DeltaModel):
    """Write `fit_copy` and `predict`. docs/architecture.md has an example."""

    def fit_copy(self, data: TrainingData, rng: np.random.Generator) -> Arrays:
        """All that one copy learns, as named numeric arrays."""
        raise NotImplementedError

    def predict(
        self, learned: Arrays, states: np.ndarray, actions: np.ndarray, random: Streams
    ) -> tuple[np.ndarray, np.ndarray]:
        """The changes and rewards of the runs in one copy. Every array is as in `TrainingData`."""
        raise NotImplementedError

    def fit(self, seed: int, progress: OnProgress, device: str) -> None:
        training, columns = self.fit_parts(seed), len(self.log.columns)
        for copy in range(self.copies):
            own = training[self.blocks[training] != copy]
            inputs, targets = self.features.inputs(own).astype(float), self.targets(own).astype(float)
            data = TrainingData(inputs[:, :columns], inputs[:, columns:], targets[:, :-1], targets[:, -1])
            learned = self._checked(self.fit_copy(data, np.random.default_rng([seed, copy])), data)
            self.arrays |= {f"copy{copy}/{name}": array for name, array in learned.items()}
            progress((copy + 1) / self.copies)

    def _checked(self, learned: Arrays, data: TrainingData) -> Arrays:
        """An author's mistake would otherwise pass for steps that leave the data."""
        if not isinstance(learned, dict) or any(np.asarray(a).dtype == object for a in learned.values()):
            raise InputError(f"{self.kind}'s fit_copy must return a dict of numeric arrays.")
        learned = {name: np.asarray(array) for name, array in learned.items()}
        states, actions, *wanted = (array[:SAMPLE] for array in data)
        given = self.predict(learned, states, actions, Streams(range(len(states)), "check"))
        shapes, needed = ([np.shape(array) for array in arrays] for arrays in (given, wanted))
        if shapes != needed or not all(np.isfinite(array).all() for array in given):
            raise InputError(
                f"{self.kind}'s predict must return finite changes and rewards. On logged rows it should "
                f"give the shapes {needed}, and gave {shapes if shapes != needed else 'NaN or infinity'}."
            )
        return learned

    def predictor(self, copies: np.ndarray) -> Predictor:
        return _CopyByCopy(self, copies)


class _CopyByCopy(Predictor):
    def __init__(self, model: RegressionModel, copies: np.ndarray) -> None:
        super().__init__(model, copies)
        self._model = model
        self._groups = [(np.flatnonzero(copies == c), under(model.arrays, f"copy{c}/")) for c in set(copies)]

    def __call__(self, query: Query, random: Streams) -> Delta:
        model, values, columns = self._model, self.delta.values, query.states.shape[1]
        inputs = model.features.with_one_hot(query.features, query.choices).astype(float)
        for runs, learned in self._groups:
            with random.of_runs(runs) as own:
                scaled, actions = inputs[runs, :columns], inputs[runs, columns:]
                values[runs, :-1], values[runs, -1] = model.predict(learned, scaled, actions, own)
        self.delta.terminated[:] = model.log.terminal[query.near.drawn]  # unless the arrival decides
        return self.delta
