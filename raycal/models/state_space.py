"""A model with hidden states: a few for each key output, with a nonlinear part where the log shows one.

`arx` reads many lags and needs no guess at the plant's order. This has few parameters, keeps the noise out of
its states, and so can learn a plant's curvature from a closed loop. The other outputs are as in `arx`.
"""

from math import prod
from typing import ClassVar

import numpy as np
from pydantic import Field

from raycal.models.arx import Arx, ArxSettings
from raycal.models.memory.equations import Equation
from raycal.models.memory.observer import Errors, fit_observer
from raycal.models.memory.signals import Series
from raycal.models.memory.structure import Structure, through_valves

VALVE_GAIN = 0.5


class StateSpaceSettings(ArxSettings):
    units: int = Field(
        4, ge=0, le=64, description="Nonlinear units for each output; 0 keeps the model linear."
    )


class StateSpaceModel(Arx):
    kind = "state-space"
    settings_class: ClassVar[type[ArxSettings]] = StateSpaceSettings

    @staticmethod
    def fit_seconds(rows: int, columns: int, copies: int) -> float:
        return Arx.fit_seconds(rows, columns, copies) + copies * min(columns, 4) * 0.3

    def fit_copy(
        self, series: Series, structures: list[Structure], rng: np.random.Generator
    ) -> tuple[Structure, Equation]:
        """A valve's curve may only stand in for the plant's own, so this tries both structures."""
        fits = [self._fit_structure(through_valves(series, own.valves), own, rng) for own in structures]
        (plain, plain_errors), (equation, errors) = fits[0], fits[-1]
        is_plain = plain_errors.beat(errors)
        if errors.simulates:  # the model misses something, and the valves saw the rows that judge them
            is_plain = errors.simulation > VALVE_GAIN * plain_errors.simulation
        return (structures[0], plain) if is_plain else (structures[-1], equation)

    def _fit_structure(
        self, series: Series, structure: Structure, rng: np.random.Generator
    ) -> tuple[Equation, Errors]:
        """With the product of the key outputs' errors."""
        parts, errors = [], [Errors(1.0, 1.0)]
        for outputs, terms in structure.groups:
            output, fit = outputs[0], None
            if output in self.signals.key_outputs:
                delayed, limits = self.signals.may_be_delayed(outputs), self.output_limits[output]
                fit = fit_observer(series, terms, output, delayed, limits, self.settings.units, rng)
                errors.append(fit[1] if fit else Errors(np.inf, np.inf))
            parts.append((outputs, fit[0] if fit else Equation.arx(series, terms, outputs)))
        one_step, simulation, simulates = zip(*errors, strict=True)
        return Equation.joined(parts), Errors(prod(one_step), prod(simulation), any(simulates))
