"""The linear model with memory, which finds its own lags and dead time."""

from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from raycal.models.dynamics import Dynamics
from raycal.models.memory.equations import Equation
from raycal.models.memory.lags import LagSearch, Term, lags_of
from raycal.models.memory.outcomes import fit_outcomes
from raycal.models.memory.signals import Series, Signals
from raycal.models.memory.stepping import Fitted, Memory, MemoryDynamics, Noise, follow
from raycal.models.memory.valve import IDEAL, fit_valve, through
from raycal.models.model import Model, ModelSettings, OnProgress
from raycal.models.parts.saturation import state_limits

MAX_VALVES = 4  # a robot's many actions are no valves, and each would take a search
MAX_RESIDUALS = 10_000


class ArxSettings(ModelSettings):
    max_lag: int | None = Field(
        None, ge=0, le=2000, description="The oldest step that is read; None is up to 191, as the log allows."
    )
    valves: bool = Field(True, description="Look for each action's stiction, speed limit and curve.")


class Structure(NamedTuple):
    """How one copy reads its rows."""

    valves: np.ndarray  # [action signals, a valve's numbers]
    series: Series  # with each action as it comes through its valve
    groups: list[tuple[list[int], list[Term]]]  # outputs, and the terms that they share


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

    def dynamics(self, copies: np.ndarray) -> Dynamics:
        return MemoryDynamics(self, self.signals, copies)

    def fit(self, seed: int, progress: OnProgress, device: str) -> None:
        self.arrays["state_limits"] = state_limits(self.log)
        equations, valves, residuals = [], [], []
        self.notes |= {"lags": [], "memory": 1}
        with threadpool_limits(1):  # the matrices are small, and a fit must not depend on the cores
            for copy in range(self.copies):
                series = Series.of(self.signals, copy, self.settings.max_lag)
                structure, parts = self.fit_copy(
                    self._structures(series), np.random.default_rng([seed, copy])
                )
                equations.append(
                    Equation.joined([(outputs, parts[outputs[0]]) for outputs, _ in structure.groups])
                )
                valves.append(structure.valves)
                residuals.append(self._residuals(series, equations[-1], structure.valves))
                self.notes["lags"].append(self._describe(structure))
                self.notes["memory"] = max(
                    self.notes["memory"], *(lags_of(terms) for _, terms in structure.groups)
                )
                progress((copy + 1) / self.copies)
        self.store("equations", Fitted.of(equations, valves, self.output_limits, self.signals.idle))
        self.store(
            "noise", Noise(np.concatenate(residuals, dtype=np.float32), np.cumsum([0, *map(len, residuals)]))
        )
        fit_outcomes(self, self.signals, seed, device)

    def fit_copy(
        self, structures: list[Structure], rng: np.random.Generator
    ) -> tuple[Structure, dict[int, Equation]]:
        """One of the structures, and the equation of each of its groups, by the group's first output."""
        structure = structures[-1]
        return structure, {
            outputs[0]: self.linear(structure.series, outputs, terms) for outputs, terms in structure.groups
        }

    def linear(self, series: Series, outputs: list[int], terms: list[Term]) -> Equation:
        rows, (low, high) = series.rows(lags_of(terms)), self.output_limits[outputs].T
        # A reading at a stop does not show how far the output would have gone.
        values = series.values[:, outputs]
        stops = np.append(0, ((values < low + 1e-6) | (values > high - 1e-6)).any(1).cumsum())
        free = stops[rows + 2] == stops[rows + 1 - max(1, len(terms[outputs[0]].basis))]
        return Equation.arx(series, terms, outputs, rows[free] if free.mean() > 0.5 else rows)

    def may_be_delayed(self, outputs: list[int]) -> np.ndarray:
        """bool [signals]. An output's own past has no dead time, and --delay settles the actions'."""
        place = np.arange(len(self.signals.scaling.centre))
        return ~np.isin(place, outputs) & ((place < len(self.signals.columns)) | (self.log.delay == 0))

    @property
    def output_limits(self) -> np.ndarray:
        """[outputs, 2], scaled."""
        signals, count = self.signals, self.signals.outputs
        limits = self.arrays["state_limits"][:, signals.columns[:count]]
        return ((limits - signals.scaling.centre[:count]) / signals.scaling.radius[:count]).T

    def _structures(self, series: Series) -> list[Structure]:
        """The one with ideal valves, and then one with those that the log shows, if it does."""
        actions = range(len(self.signals.columns), series.values.shape[1])
        plain = Structure(np.tile(IDEAL, (len(actions), 1)), series, self._groups(series))
        if not self.settings.valves or self.signals.categorical or len(actions) > MAX_VALVES:
            return [plain]
        valves, single = plain.valves.copy(), {own[0]: terms for own, terms in plain.groups if len(own) == 1}
        for valve, signal in zip(valves, actions, strict=True):
            valve[:] = fit_valve(series, signal, single)
            series = series.with_signal(signal, through(valve, series, signal))
        return (
            [plain, Structure(valves, series, self._groups(series))] if (valves != IDEAL).any() else [plain]
        )

    def _groups(self, series: Series) -> list[tuple[list[int], list[Term]]]:
        key, search = self.signals.key_outputs, LagSearch(series, self.signals.outputs)
        groups = [*([output] for output in key), [i for i in range(self.signals.outputs) if i not in key]]
        return [(own, search.best_terms(own, self.may_be_delayed(own))) for own in groups if own]

    def _residuals(self, series: Series, equation: Equation, valves: np.ndarray) -> np.ndarray:
        fitted = Fitted.of([equation], [valves], self.output_limits, self.signals.idle)
        memory = Memory.empty(fitted, np.zeros(1, np.int64), series.values.shape[1])
        rows = series.rows(series.lags.max(), MAX_RESIDUALS)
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
