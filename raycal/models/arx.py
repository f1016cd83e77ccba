"""Models with memory, which find their own lags and dead time: a linear one, and one with a nonlinear part."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from raycal.models.dynamics import Dynamics
from raycal.models.memory.equations import Equation
from raycal.models.memory.lags import LagSearch, Term
from raycal.models.memory.nonlinear import fit_nonlinear
from raycal.models.memory.outcomes import fit_outcomes
from raycal.models.memory.signals import Series, Signals
from raycal.models.memory.stepping import Fitted, MemoryDynamics
from raycal.models.memory.valve import IDEAL, fit_valve, through
from raycal.models.model import Model, ModelSettings, OnProgress
from raycal.models.parts.saturation import state_limits

MAX_VALVES = 4  # a robot's many actions are no valves, and each would take a search
MAX_RESIDUALS = 10_000
Structure = list[tuple[list[int], list[Term]]]  # groups of outputs, each with the terms that it shares


class ArxSettings(ModelSettings):
    max_lag: int | None = Field(
        None, ge=0, le=2000, description="The oldest step that is read; None is up to 191, as the log allows."
    )
    valves: bool = Field(True, description="Look for each action's stiction, speed limit and curve.")


class NarxSettings(ArxSettings):
    units: int = Field(6, ge=1, le=64, description="Tanh units in each network.")
    horizon: int = Field(50, ge=1, le=1000, description="The steps of a simulation in training.")


class Arx(Model):
    """Each output's change is linear in the past of the readings and of the valves' flows."""

    kind = "arx"
    settings_class: ClassVar[type[ArxSettings]] = ArxSettings
    extrapolates = True

    @staticmethod
    def fit_seconds(rows: int, columns: int, copies: int) -> float:
        return copies * (0.3 + min(rows, 50_000) * columns * 3e-7)

    @cached_property
    def signals(self) -> Signals:
        return Signals(self)

    def fit(self, seed: int, progress: OnProgress, device: str) -> None:
        self.arrays["state_limits"] = state_limits(self.log)
        equations, valves, residuals, self.notes["lags"] = [], [], [], []
        with threadpool_limits(1):  # the matrices are small, and a fit must not depend on the cores
            for copy in range(self.copies):
                series, structure, own = self._identify(Series.of(self.signals, copy, self.settings.max_lag))
                rng = np.random.default_rng([seed, copy])
                equation = Equation.joined(
                    [(each[0], self._equation(series, *each, rng)) for each in structure]
                )
                equations.append(equation)
                valves.append(own)
                residuals.append(self._residuals(series, equation))
                self.notes["lags"].append(self._describe(structure))
                progress((copy + 1) / self.copies)
        fitted = Fitted.of(equations, valves, residuals)
        self.store("memory", fitted)
        self.notes["memory"] = fitted.lags
        fit_outcomes(self, self.signals, seed, device)

    def dynamics(self, copies: np.ndarray) -> Dynamics:
        return MemoryDynamics(self, self.signals, copies)

    def _identify(self, series: Series) -> tuple[Series, Structure, np.ndarray]:
        """The series with each action as the plant gets it, the lags to read of it, and the valves."""
        signals, structure = self.signals, self._structure(series)
        actions = range(len(signals.columns), series.values.shape[1])
        valves = np.tile(IDEAL, (len(actions), 1))
        if self.settings.valves and not signals.categorical and len(actions) <= MAX_VALVES:
            single = {outputs[0]: terms for outputs, terms in structure if len(outputs) == 1}
            for valve, signal in zip(valves, actions, strict=True):
                valve[:] = fit_valve(series, signal, single)
                series = series.with_signal(signal, through(valve, series, signal))
        return series, self._structure(series) if (valves != IDEAL).any() else structure, valves

    def _structure(self, series: Series) -> Structure:
        signals, search = self.signals, LagSearch(series, self.signals.outputs)
        others = [output for output in range(signals.outputs) if output not in signals.key_outputs]
        place, structure = np.arange(series.values.shape[1]), []
        searched = (place < len(signals.columns)) | (self.log.delay == 0)  # --delay settles the actions'
        for outputs in filter(None, [*([output] for output in signals.key_outputs), others]):
            structure.append((outputs, search.best_terms(outputs, searched & ~np.isin(place, outputs))))
        return structure

    def _equation(
        self, series: Series, outputs: list[int], terms: list[Term], rng: np.random.Generator
    ) -> Equation:
        rows = series.usable
        # A step that ends at a stop does not show how far the output would have gone.
        arrivals, limits = series.values[rows[:, None] + 1, outputs], self._limits[:, outputs]
        free = ((limits[0] + 1e-6 < arrivals) & (arrivals < limits[1] - 1e-6)).all(1)
        return Equation.linear(series, terms, outputs, rows[free] if free.mean() > 0.5 else rows)

    @property
    def _limits(self) -> np.ndarray:
        """[2, outputs], scaled."""
        signals, count = self.signals, self.signals.outputs
        limits = self.arrays["state_limits"][:, signals.columns[:count]]
        return (limits - signals.scaling.centre[:count]) / signals.scaling.radius[:count]

    def _residuals(self, series: Series, equation: Equation) -> np.ndarray:
        rows, count = series.sample(MAX_RESIDUALS), self.signals.outputs
        predicted = (series.values[rows, :count] + equation.changes(series, rows)).clip(*self._limits)
        residuals = series.values[rows + 1, :count] - predicted
        return residuals - residuals.mean(0)  # an integrator would add up the least bias

    def _describe(self, structure: Structure) -> dict[str, dict[str, Any]]:
        """For each output, the first and last lag that it reads of each signal."""
        log, signals = self.log, self.signals
        names = [log.columns[column] for column in signals.columns]
        names += (
            [f"action {i + 1}" for i in range(signals.levels.shape[1])]
            if signals.categorical
            else log.action_columns
        )
        return {
            names[output]: {
                name: [term.dead_time, len(term.basis) - 1]
                for name, term in zip(names, terms, strict=True)
                if term.order
            }
            for outputs, terms in structure
            for output in outputs
            if output in signals.key_outputs
        }


class Narx(Arx):
    """The same, and small networks learn what that leaves of the key outputs."""

    kind = "narx"
    settings_class: ClassVar[type[ArxSettings]] = NarxSettings

    @staticmethod
    def fit_seconds(rows: int, columns: int, copies: int) -> float:
        return Arx.fit_seconds(rows, columns, copies) + copies * min(columns, 4) * 0.3

    def _equation(
        self, series: Series, outputs: list[int], terms: list[Term], rng: np.random.Generator
    ) -> Equation:
        settings, output, learned = self.settings, outputs[0], None
        if output in self.signals.key_outputs:
            limits = self._limits[:, output].copy()
            learned = fit_nonlinear(series, terms, output, limits, settings.units, settings.horizon, rng)
        return learned or super()._equation(series, outputs, terms, rng)
