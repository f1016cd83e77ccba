"""What every calibration model is: a log, its blocks, plain arrays, and dynamics that step on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from raycal.errors import InputError
from raycal.logs.log import Log
from raycal.models.blocks import cut_blocks, stretch_ends
from raycal.models.simulator import Dynamics, Simulator
from raycal.models.storage import write_model
from raycal.models.views import ModelEnv, ModelVectorEnv
from raycal.settings import Settings
from raycal.task import Form, Task

Arrays = dict[str, np.ndarray]
Progress = Callable[[float], None]  # called with the share of the fit that is done
INNER_BLOCKS = 5


class ModelSettings(Settings):
    noun = "model setting"


@dataclass(eq=False, repr=False)
class Model:
    """A new kind sets the three class attributes and writes `learn` and `dynamics`."""

    kind: ClassVar[str]
    forms: ClassVar[tuple[Form, ...]] = ("discrete", "continuous", "prediction")
    settings_class: ClassVar[type[ModelSettings]] = ModelSettings

    log: Log
    task: Task
    blocks: np.ndarray  # int8 [transitions]: the copy that leaves it out, or -1 when there is one copy
    copies: int
    settings: Any
    arrays: Arrays = field(default_factory=dict)  # what was learned
    notes: dict[str, Any] = field(default_factory=dict)  # JSON data on the fit
    start_mask: np.ndarray | None = None  # bool [transitions]: where runs may start, if not as in the log

    def learn(self, seed: int, progress: Progress, device: str) -> None:
        """Fill `arrays` and `notes`. Copy b must not use the transitions where `blocks == b`."""

    def dynamics(self, copies: np.ndarray) -> Dynamics:
        """The dynamics of one batch, whose run i takes place in copy `copies[i]`."""
        raise NotImplementedError

    def batch(self, copies: Sequence[int], seeds: Sequence[int]) -> Simulator:
        for copy in copies:
            if not 0 <= copy < self.copies:
                raise InputError(f"There is no copy {copy}: this model's copies are 0 to {self.copies - 1}.")
        return Simulator(self, np.array(copies, np.int64), seeds)

    def env(self, copy: int = 0) -> ModelEnv:
        """One copy as a `gymnasium.Env`, in the log's own units."""
        return ModelEnv(self, copy)

    def vector_env(self, runs: int) -> ModelVectorEnv:
        """A `gymnasium.vector.VectorEnv` whose runs take the copies in turn."""
        return ModelVectorEnv(self, [run % self.copies for run in range(runs)])

    def save(self, path: str | Path) -> None:
        """Write one file, without pickle, that `raycal.load_model` reads."""
        write_model(self, path)

    def starting_at(self, mask: np.ndarray) -> Self:
        """The same model, with runs that start at the transitions where `mask` is true."""
        return replace(self, start_mask=mask)

    def held(self, copies: np.ndarray) -> np.ndarray:
        """The block that each of these copies leaves out: a number that no block has, for a lone copy."""
        return copies if self.copies > 1 else np.full_like(copies, -2)

    @property
    def folds(self) -> np.ndarray:
        """Blocks for measuring on held-out transitions, which a lone copy has too."""
        return (
            self.blocks
            if self.copies > 1
            else cut_blocks(self.log, min(INNER_BLOCKS, len(self.blocks) // 20))
        )

    @cached_property
    def starts(self) -> list[np.ndarray]:
        """For each copy, the transitions at which its runs start."""
        log = self.log
        first = log.rows == log.bounds[log.episode]
        choices = [] if self.start_mask is None else [self.start_mask]
        if not log.continuing:
            choices += [first & log.resets[log.episode], first]
        starts = []
        for copy in range(self.copies):
            own = self.blocks != copy
            mask = next((own & choice for choice in choices if (own & choice).any()), own)
            starts.append(np.flatnonzero(mask).astype(np.int32))
        return starts

    @cached_property
    def ends(self) -> np.ndarray:
        """bool [copies, transitions]: where the log stops for each copy."""
        return frozen(np.stack([stretch_ends(self.log, self.blocks, copy) for copy in range(self.copies)]))

    def __repr__(self) -> str:
        return f"Model({self.kind!r}, {self.copies} of {self.log!r})"


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view, as Ray's object store gives, so that one compiled kernel serves both."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
