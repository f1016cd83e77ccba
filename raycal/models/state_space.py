"""A model with hidden states: a few for each key output, with a nonlinear part where the log shows one.

`arx` reads many lags and needs no guess at the plant's order. This has few parameters, keeps the noise out of
its states, and so can learn a plant's curvature from a closed loop. The other outputs are as in `arx`.
"""

from typing import ClassVar

import numpy as np
from pydantic import Field

from raycal.models.arx import Arx, ArxSettings, Structure
from raycal.models.memory.equations import Equation
from raycal.models.memory.observer import Errors, fit_observer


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
        self, structures: list[Structure], rng: np.random.Generator
    ) -> tuple[Structure, dict[int, Equation]]:
        """A valve's curve may only stand in for the plant's own, so this tries both structures."""
        fits = [self._fit_structure(structure, rng) for structure in structures]
        (plain, plain_errors), (parts, errors) = fits[0], fits[-1]
        return (structures[0], plain) if plain_errors.beat(errors) else (structures[-1], parts)

    def _fit_structure(
        self, structure: Structure, rng: np.random.Generator
    ) -> tuple[dict[int, Equation], Errors]:
        """With the product of the key outputs' errors."""
        series, parts, errors = structure.series, {}, [Errors(1.0, 1.0)]
        for outputs, terms in structure.groups:
            output, fit = outputs[0], None
            if output in self.signals.key_outputs:
                delayed, limits = self.may_be_delayed(outputs), self.output_limits[output]
                fit = fit_observer(series, terms, output, delayed, limits, self.settings.units, rng)
            parts[output] = fit[0] if fit else self.linear(series, outputs, terms)
            errors += [fit[1]] if fit else []
        one_step, simulation, simulates = zip(*errors, strict=True)
        return parts, Errors(float(np.prod(one_step)), float(np.prod(simulation)), any(simulates))
