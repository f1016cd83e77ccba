"""Optuna as a source of candidates, and a finished search as an Optuna study."""

import math
import shutil
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from tuners.jobs import derive_seed
from tuners.plan import Plan
from tuners.ranking import Standing
from tuners.sources import count_candidates, draw_unseen
from tuners.space import Choice, Dimension, Params, Space, identity

_RANDOM_START = 8
_ATTEMPTS = 3  # at a candidate that is new, before a random one is taken


class OptunaSource:
    """Each candidate is proposed from the scores of all but the last few, whatever else has finished."""

    def __init__(self, space: Space, plan: Plan, known: Mapping[int, Params]) -> None:
        self.space, self.plan, self.known = space, plan, known
        self.count = count_candidates(space, plan)
        self.distributions = _distributions(space)
        self.seen: set[str] = set()
        self.trials: list[optuna.Trial] = []
        with _quiet():
            self.study = optuna.create_study(direction="maximize")

    def waits_for(self, candidate: int) -> int:
        return 0 if candidate < _RANDOM_START else max(candidate - self.plan.window + 1, 0)

    def ask(self, candidate: int) -> Params:
        with _quiet():
            params = self.known[candidate] if candidate in self.known else self._propose(candidate)
            self.study.sampler = optuna.samplers.RandomSampler()
            self.study.enqueue_trial(_to_optuna(params, self.distributions))
            self.trials.append(self.study.ask(self.distributions))
        self.seen.add(identity(params))
        return params

    def tell(self, candidate: int, score: float | None) -> None:
        # Optuna ignores a failed trial, and would go back to where it diverged.
        with _quiet():
            self.study.tell(self.trials[candidate], -math.inf if score is None else score)

    def _propose(self, candidate: int) -> Params:
        """Seeded by the candidate's number and leaving no trace, so that a resumed search can skip it."""
        # On resuming, a later candidate may have finished while this one had not.
        seen = self.seen | {identity(params) for params in self.known.values()}
        for attempt in range(_ATTEMPTS if candidate >= _RANDOM_START else 0):
            self.study.sampler = self._sampler(derive_seed(self.plan.seed, "optuna", candidate, attempt))
            trial = self.study.ask(self.distributions)
            self.study.tell(trial, state=TrialState.FAIL)
            params = {name: _from_optuna(d, trial.params.get(name)) for name, d in self.space.items()}
            if identity(params) not in seen:
                return params
        return draw_unseen(self.space, seen, Random(derive_seed(self.plan.seed, "optuna", candidate)))

    def _sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        if self.plan.sampler == "gp":
            return optuna.samplers.GPSampler(seed=seed, n_startup_trials=1)
        return optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=1, multivariate=True, constant_liar=True
        )


def save_study(
    standings: Sequence[Standing], space: Space, path: Path, name: str = "search", *, negate: bool = False
) -> None:
    """Replace the SQLite file at `path` by a study with a trial per candidate; one that diverged is failed.

    `negate` turns scores back into the errors that they stand for, in a study that minimises.
    """
    distributions = _distributions(space)
    with _quiet(), TemporaryDirectory() as folder:
        # Built elsewhere, since `path` may hold characters that mean something in a URL.
        storage = optuna.storages.RDBStorage(f"sqlite:///{folder}/study.db")
        study = optuna.create_study(
            storage=storage, study_name=name, direction="minimize" if negate else "maximize"
        )
        for standing in sorted(standings, key=lambda standing: standing.candidate):
            score = standing.score
            trial = optuna.trial.create_trial(
                state=TrialState.FAIL if score is None else TrialState.COMPLETE,
                value=-score if negate and score is not None else score,
                params=_to_optuna(standing.params, distributions),
                distributions=distributions,
                user_attrs={key: getattr(standing, key) for key in ("candidate", "rank", "runs", "diverged")},
            )
            study.add_trial(trial)
        storage.engine.dispose()
        Path(shutil.copyfile(f"{folder}/study.db", path.with_name(f".{path.name}.part"))).replace(path)


def _distributions(space: Space) -> dict[str, BaseDistribution]:
    return {name: _distribution(space[name]) for name in sorted(space) if space[name].size > 1}


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution([_label(value) for value in dimension.values])
    if dimension.kind == "randint":
        return IntDistribution(int(dimension.low), int(dimension.high))
    return FloatDistribution(dimension.low, dimension.high, log=dimension.kind == "loguniform")


def _label(value: Any) -> Any:
    """Optuna's choices must be scalars."""
    return identity(value) if isinstance(value, list | dict) else value


def _to_optuna(params: Params, distributions: Mapping[str, BaseDistribution]) -> Params:
    return {name: _label(params[name]) for name in distributions}


def _from_optuna(dimension: Dimension, value: Any) -> Any:
    if isinstance(dimension, Choice):
        return next((choice for choice in dimension.values if _label(choice) == value), dimension.values[0])
    return dimension.clip(value)


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
