"""The linear model with memory, which finds its own lags and dead time."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from raycal.models.dynamics import Dynamics
from raycal.models.memory.equations import Equation
from raycal.models.memory.outcomes import fit_outcomes
from raycal.models.memory.signals import Series, Signals
from raycal.models.memory.stepping import Fitted, Memory, MemoryDynamics, Noise, follow
from raycal.models.memory.structure import Structure, find_structures, through_valves
from raycal.models.model import Model, ModelSettings, OnProgress
from raycal.models.parts.saturation import state_limits

MAX_RESIDUALS = 10_000


class ArxSettings(ModelSettings):
    max_lag: int | None = Field(
        None, ge=0, le=2000, description="The oldest step that is read; None is up to 191, as the log allows."
    )
    valves: bool = Field(True, description="Look for each action's stiction, speed limit and curve.")


class Arx(Model):
    """Each output's change is linear in the past of the readings and of the valves' flows."""

    kind = "arx"
    settings_class: ClassVar[type[ArxSettings]] = ArxSettings
    extrapolates = True

    @staticmethod
    def fit_seconds(rows: int, columns: int, copies: int) -> float:
        return copies * (0.2 + min(rows, 50_000) * columns * 2e-7)

    @cached_property
    def signals(self) -> Signals:
        return Signals(self)

    def dynamics(self, copies: np.ndarray) -> Dynamics:
        return MemoryDynamics(self, self.signals, copies)

    def fit(self, seed: int, progress: OnProgress, device: str) -> None:
        self.arrays["state_limits"] = state_limits(self.log)
        structures, equations, residuals = [], [], []
        with threadpool_limits(1):  # the matrices are small, and a fit must not depend on the cores
            for copy in range(self.copies):
                series = Series.of(self.signals, copy, self.output_limits, self.settings.max_lag)
                found = find_structures(self.signals, copy, series, self.settings.valves)
                structure, equation = self.fit_copy(series, found, np.random.default_rng([seed, copy]))
                structures.append(structure)
                equations.append(equation)
                residuals.append(self._residuals(series, equation, structure.valves))
                progress((copy + 1) / self.copies)
        valves, starts = [own.valves for own in structures], np.cumsum([0, *map(len, residuals)])
        self.store("equations", Fitted.of(equations, valves, self.output_limits, self.signals.idle))
        self.store("noise", Noise(np.concatenate(residuals, dtype=np.float32), starts))
        self.notes["lags"] = [self._describe(own) for own in structures]
        self.notes["memory"] = max(own.lags for own in structures)
        fit_outcomes(self, self.signals, seed, device)

    def fit_copy(
        self, series: Series, structures: list[Structure], rng: np.random.Generator
    ) -> tuple[Structure, Equation]:
        """One of the structures, and its equation."""
        structure = structures[-1]
        series = through_valves(series, structure.valves)
        parts = [(outputs, Equation.arx(series, terms, outputs)) for outputs, terms in structure.groups]
        return structure, Equation.joined(parts)

    @property
    def output_limits(self) -> np.ndarray:
        """[outputs, 2], scaled."""
        signals, count = self.signals, self.signals.outputs
        limits = self.arrays["state_limits"][:, signals.columns[:count]]
        return ((limits - signals.scaling.centre[:count]) / signals.scaling.radius[:count]).T

    def _residuals(self, series: Series, equation: Equation, valves: np.ndarray) -> np.ndarray:
        fitted = Fitted.of([equation], [valves], self.output_limits, self.signals.idle)
        memory = Memory.empty(fitted, np.zeros(1, np.int64), series.values.shape[1])
        series = series.sample(MAX_RESIDUALS)
        rows = series.rows(series.lags.max(), saturated=True)
        followed = np.flatnonzero(series.logged)
        first = (series.age[followed] == 0) | ~series.logged[followed - 1]
        predicted = follow(fitted, memory, 0, np.ascontiguousarray(series.values[followed]), first)
        residuals = series.values[rows + 1, : self.signals.outputs] - predicted[followed.searchsorted(rows)]
        return residuals - residuals.mean(0)  # an integrator would add up the least bias

    def _describe(self, structure: Structure) -> dict[str, dict[str, Any]]:
        """For each key output, the first and the last lag that its linear model reads of each signal."""
        log, signals = self.log, self.signals
        choices = [f"action {i + 1}" for i in range(signals.levels.shape[1])]
        names = [
            *(log.columns[i] for i in signals.columns),
            *(choices if signals.categorical else log.action_columns),
        ]
        return {
            names[output]: {
                name: [term.dead_time, len(term.basis) - 1]
                for name, term in zip(names, terms, strict=True)
                if term.order
            }
            for outputs, terms in structure.groups
            for output in outputs
            if output in signals.key_outputs
        }
