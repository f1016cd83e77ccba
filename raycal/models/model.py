"""What every calibration model is: a log cut into blocks, learned arrays, and dynamics that step on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np

from raycal.errors import InputError
from raycal.kernels import read_only
from raycal.logs.log import Log
from raycal.models.blocks import Layout, SplitLog, assign_blocks
from raycal.models.dynamics import Dynamics
from raycal.models.envs import ModelEnv, ModelVectorEnv
from raycal.models.simulator import Rules, Simulator
from raycal.models.storage import write_model
from raycal.settings import Settings
from raycal.tasks.price import NEVER, Price
from raycal.tasks.task import FORMS, Task

if TYPE_CHECKING:
    import pandas as pd

Arrays = dict[str, np.ndarray]
OnProgress = Callable[[float], None]  # called with the share of the fit that is done
Parts = TypeVar("Parts", bound=tuple)
MEAN_RUNS = 64  # over which `simulate` averages a kind that cannot leave its noise out


class ModelSettings(Settings):
    noun = "model setting"


@dataclass(eq=False, repr=False)
class Model(SplitLog):
    """A new kind sets `kind`, and writes `fit` and `dynamics`: see docs/architecture.md."""

    kind: ClassVar[str]
    forms: ClassVar[Sequence[str]] = tuple(FORMS)  # of the tasks that it can simulate
    settings_class: ClassVar[type[ModelSettings]] = ModelSettings
    plays_log: ClassVar[bool] = False  # it plays the log itself back, and so has no model error to measure
    extrapolates: ClassVar[bool] = False  # it holds far from the logged states, and can leave its noise out

    settings: Any
    arrays: Arrays = field(default_factory=dict)  # what was learned
    notes: dict[str, Any] = field(default_factory=dict)  # JSON data on the fit

    @classmethod
    def unfitted(
        cls, log: Log, task: Task, copies: int, blocks: Layout | np.ndarray, /, **settings: Any
    ) -> Self:
        """A model that has passed every check and learned nothing yet."""
        task.require_form(cls.forms, f"The model {cls.kind!r}", "Try 'knn'.")
        if log.actions is not None and log.rewards is None:
            raise InputError(
                "The log has actions and no reward. Name a column or an expression with --reward."
            )
        return cls(log, task, assign_blocks(log, copies, blocks), copies, cls.settings_class(**settings))

    @staticmethod
    def fit_seconds(rows: int, columns: int, copies: int) -> float:
        """An estimate for one core, by which `auto` keeps its budget alike on every machine."""
        return 0.0

    def fit(self, seed: int, progress: OnProgress, device: str) -> None:
        """Fill `arrays` and `notes`. Copy b must not use the transitions where `blocks == b`."""

    def dynamics(self, copies: np.ndarray) -> Dynamics:
        """The dynamics of one batch, whose run i takes place in copy `copies[i]`."""
        raise NotImplementedError

    def batch(self, copies: Sequence[int], seeds: Sequence[int]) -> Simulator:
        for copy in copies:
            if not 0 <= copy < self.copies:
                raise InputError(f"There is no copy {copy}: this model's copies are 0 to {self.copies - 1}.")
        chosen = np.array(copies, np.int64)
        return Simulator(self, self.rules, self.dynamics(chosen), chosen, seeds)

    @property
    def goes_on(self) -> bool:
        """Whether it can step from outside the data. A kind that only draws logged transitions cannot."""
        return "state_limits" in self.arrays

    @property
    def limits(self) -> np.ndarray:
        """float32 [2, columns]: how far its states can go."""
        return self.arrays.get("state_limits", np.stack([self.task.low, self.task.high]))

    def set_prices(self) -> None:
        """After the fit: what leaving the data costs in each copy."""
        patience = NEVER if self.extrapolates else self.task.outage_steps if self.goes_on else 0
        prices = [self.task.price_in(self.log, self.blocks != copy, patience) for copy in range(self.copies)]
        self.store("price", Price(*map(np.stack, zip(*prices, strict=True))))

    @cached_property
    def rules(self) -> Rules:
        task, log = self.task, self.log
        if "price/ceiling" in self.arrays:
            prices = self.stored("price", Price)
        else:  # saved in format 1, or never fitted
            prices = Price(
                *(read_only(np.stack([field] * self.copies)) for field in Price.per_step(task.forfeit_reward))
            )
        # With `reach=None` every step stands, also one past the logged range.
        inside = (
            self.limits if getattr(self.settings, "reach", True) is None else np.stack([task.low, task.high])
        )
        takes_jumps = self.extrapolates or (self.goes_on and set(log.disturbances) == set(log.setpoints))
        endless = takes_jumps and log.continuing and not task.follows_log
        return Rules(read_only(self.limits), read_only(inside), prices, endless)

    def simulate(self, table: "pd.DataFrame", warmup: int = 60) -> "pd.DataFrame":
        """The mean simulated observations for a table with the log's columns, row for row.

        It reads the first `warmup` rows whole, and after them only actions, setpoints and disturbances.
        """
        from raycal.models.simulation import mean_response

        copies = np.arange(self.copies).repeat(1 if self.extrapolates else -(-MEAN_RUNS // self.copies))
        return mean_response(self.dynamics(copies), len(copies), self.log, self.limits, table, warmup)

    def env(self, copy: int = 0) -> ModelEnv:
        """One copy as a `gymnasium.Env`, in the log's own units."""
        return ModelEnv(self._unbounded_task, self.batch, copy)

    def vector_env(self, runs: int) -> ModelVectorEnv:
        """A `gymnasium.vector.VectorEnv` whose runs take the copies in turn."""
        return ModelVectorEnv(self._unbounded_task, self.batch, [run % self.copies for run in range(runs)])

    @property
    def _unbounded_task(self) -> Task:
        """With an observation space that holds every state of this model."""
        return replace(self.task, low=self.limits[0], high=self.limits[1])

    def save(self, path: str | Path) -> None:
        """Write one file, without pickle, that `raycal.load_model` reads."""
        write_model(path, self, self.kind, self.settings.model_dump(mode="json"), self.arrays, self.notes)

    def starting_at(self, mask: np.ndarray) -> Self:
        """The same model, with runs that start at the transitions where `mask` is true."""
        return replace(self, start_mask=mask)

    def store(self, name: str, parts: Any) -> None:
        """Put a named tuple of arrays among `arrays`. Its field names become part of the saved format."""
        self.arrays |= {f"{name}/{part}": array for part, array in parts._asdict().items()}

    def stored(self, name: str, kind: type[Parts]) -> Parts:
        """What `store` put under this name, read-only."""
        return kind(*(read_only(self.arrays[f"{name}/{part}"]) for part in kind._fields))  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"Model({self.kind!r}, {self.copies} of {self.log!r})"
