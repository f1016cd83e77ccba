"""What every calibration model is: a log, its blocks, plain arrays, and dynamics that step on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from raycal.batch import Step
from raycal.errors import InputError
from raycal.logs.log import Log
from raycal.models.blocks import inner_folds, steps_left, stretch_ends
from raycal.models.compiled import frozen
from raycal.models.simulator import Dynamics, Simulator, Slots
from raycal.models.storage import write_model
from raycal.models.views import ModelEnv, ModelVectorEnv
from raycal.settings import Settings
from raycal.task import Form, Task

Arrays = dict[str, np.ndarray]
Progress = Callable[[float], None]  # called with the share of the fit that is done
Parts = TypeVar("Parts", bound=tuple)


class ModelSettings(Settings):
    noun = "model setting"


@dataclass(eq=False, repr=False)
class Model:
    """A new kind sets `kind`, and writes `learn` and `dynamics`: see docs/architecture.md."""

    kind: ClassVar[str]
    forms: ClassVar[tuple[Form, ...]] = ("discrete", "continuous", "prediction")
    settings_class: ClassVar[type[ModelSettings]] = ModelSettings

    log: Log
    task: Task
    blocks: np.ndarray  # int8 [transitions]: the copy that leaves it out, or -1 for none
    copies: int
    settings: Any
    arrays: Arrays = field(default_factory=dict)  # what was learned
    notes: dict[str, Any] = field(default_factory=dict)  # JSON data on the fit
    start_mask: np.ndarray | None = None  # bool [transitions]: where runs may start, if not as in the log

    def learn(self, seed: int, progress: Progress, device: str) -> None:
        """Fill `arrays` and `notes`. Copy b must not use the transitions where `blocks == b`."""

    def dynamics(self, slots: Slots, out: Step) -> Dynamics:
        """The dynamics of one batch of runs."""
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

    def keep(self, name: str, parts: Any) -> None:
        """Put a named tuple of arrays among `arrays`."""
        self.arrays |= {f"{name}/{part}": array for part, array in parts._asdict().items()}

    def kept(self, name: str, kind: type[Parts]) -> Parts:
        """What `keep` stored under this name, read-only."""
        return kind(*(frozen(self.arrays[f"{name}/{part}"]) for part in kind._fields))  # type: ignore[attr-defined]

    def held(self, copies: np.ndarray) -> np.ndarray:
        """The fold that each of these copies leaves out: negative for a lone copy that has the whole log."""
        return copies if self._holds_out else np.full_like(copies, -1)

    @cached_property
    def _holds_out(self) -> bool:
        return bool(self.blocks.max() >= 0)

    @property
    def folds(self) -> np.ndarray:
        """Each transition's block, or else one of a few more folds, so that a lone copy can be measured."""
        first = self.copies if self._holds_out else 0
        return np.where(self.blocks < 0, first + inner_folds(self.log), self.blocks)

    def sample(self, count: int, seed: int) -> np.ndarray:
        """Up to `count` transitions that some copy learns from, in random order."""
        known = np.flatnonzero((self.blocks < 0) | (self.copies > 1))
        return np.random.default_rng(seed).choice(known, min(count, len(known)), replace=False)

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
            own = self.roomy[copy] if self.roomy[copy].any() else self.blocks != copy
            mask = next((own & choice for choice in choices if (own & choice).any()), own)
            starts.append(np.flatnonzero(mask).astype(np.int32))
        return starts

    @cached_property
    def roomy(self) -> np.ndarray:
        """bool [copies, transitions]: a copy's own and, for prediction, only those with a whole return."""
        own = self.blocks != np.arange(self.copies)[:, None]
        if self.task.target is not None:
            for mask, ends in zip(own, self.ends, strict=True):
                left = steps_left(ends)
                mask &= (left >= self.task.horizon) | self.log.terminal[np.arange(len(left)) + left - 1]
        return own

    def playable(self, copy: int) -> np.ndarray:
        """bool [transitions]: those in the stretches that begin with a roomy one."""
        ends = self.ends[copy]
        first = np.append(True, ends[:-1] | (self.blocks[:-1] == copy))
        return self.roomy[copy, first][np.cumsum(first) - 1]

    @property
    def fewest_playable(self) -> int:
        """How long a run can be in any copy, with no row twice."""
        return min(int(self.playable(copy).sum()) for copy in range(self.copies))

    @cached_property
    def ends(self) -> np.ndarray:
        """bool [copies, transitions]: where the log stops for each copy."""
        return frozen(np.stack([stretch_ends(self.log, self.blocks, copy) for copy in range(self.copies)]))

    def __repr__(self) -> str:
        return f"Model({self.kind!r}, {self.copies} of {self.log!r})"
