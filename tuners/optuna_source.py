"""Optuna as a source of candidates, and a finished search as an Optuna study."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from tuners.jobs import derive_seed
from tuners.plan import Plan
from tuners.ranking import RankedCandidate
from tuners.sources import count_candidates, draw_unseen
from tuners.space import Choice, Dimension, Params, Space, canonical_json

_RANDOM_START = 8
_ATTEMPTS = 3  # at a candidate that is new, before a random one is taken
_MEMORY = 150  # the sampler sees this many of the best candidates, and as many of the latest


class OptunaSource:
    """Each candidate is proposed from the scores of all but the last few, whatever else has finished."""

    def __init__(self, space: Space, plan: Plan, known: Mapping[int, Params]) -> None:
        self.space, self.plan, self.known = space, plan, known
        self.count = count_candidates(space, plan)
        self.distributions = _distributions(space)
        self.asked: list[Params] = []
        self.scores: list[float] = []
        self.seen = {canonical_json(params) for params in known.values()}

    def waits_for(self, candidate: int) -> int:
        return 0 if candidate < _RANDOM_START else max(candidate - self.plan.window + 1, 1)

    def ask(self, candidate: int) -> Params:
        with _quiet():
            self.asked.append(self.known[candidate] if candidate in self.known else self._propose(candidate))
        self.seen.add(canonical_json(self.asked[-1]))
        return self.asked[-1]

    def tell(self, score: float | None) -> None:
        self.scores.append(-math.inf if score is None else score)

    def _propose(self, candidate: int) -> Params:
        """Seeded by the candidate's number and from a new study, so that a resumed search can skip it."""
        seed = derive_seed(self.plan.seed, "optuna", candidate)
        if candidate >= _RANDOM_START:
            study = optuna.create_study(direction="maximize", sampler=self._sampler(seed))
            study.add_trials(self._history())
            for _ in range(_ATTEMPTS):
                proposed = study.ask(self.distributions).params
                params = {name: _from_optuna(d, proposed.get(name)) for name, d in self.space.items()}
                if canonical_json(params) not in self.seen:
                    return params
        return draw_unseen(self.space, self.seen, Random(seed))

    def _history(self) -> Iterator[FrozenTrial]:
        values = _squash(self.scores)
        best = sorted(range(len(values)), key=values.__getitem__)[-_MEMORY:]
        for candidate in sorted({*best, *range(len(self.asked))[-_MEMORY:]}):
            told = candidate < len(values)
            yield optuna.trial.create_trial(
                state=TrialState.COMPLETE if told else TrialState.RUNNING,
                value=values[candidate] if told else None,
                params=_to_optuna(self.asked[candidate], self.distributions),
                distributions=self.distributions,
            )

    def _sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        if self.plan.sampler == "gp":
            return optuna.samplers.GPSampler(seed=seed, n_startup_trials=1)
        return optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=1, multivariate=True, constant_liar=True
        )


def save_study(
    ranking: Sequence[RankedCandidate],
    space: Space,
    path: Path,
    name: str = "search",
    *,
    negate: bool = False,
) -> None:
    """Replace the SQLite file at `path` by a study with a trial per candidate; one that diverged is failed.

    `negate` turns scores back into the errors that they stand for, in a study that minimises.
    """
    distributions = _distributions(space)
    with _quiet():
        # In memory: SQLite would sync the disk for every trial, and report a full one in its own way.
        storage = optuna.storages.RDBStorage("sqlite:///:memory:")
        study = optuna.create_study(
            storage=storage, study_name=name, direction="minimize" if negate else "maximize"
        )
        for ranked in sorted(ranking, key=lambda ranked: ranked.candidate):
            score = ranked.score
            trial = optuna.trial.create_trial(
                state=TrialState.FAIL if score is None else TrialState.COMPLETE,
                value=-score if negate and score is not None else score,
                params=_to_optuna(ranked.params, distributions),
                distributions=distributions,
                user_attrs={key: getattr(ranked, key) for key in ("candidate", "rank", "runs", "diverged")},
            )
            study.add_trial(trial)
        with storage.engine.connect() as database:
            content = database.connection.serialize()
        storage.engine.dispose()
    partial = path.with_name(f".{path.name}.part")
    partial.write_bytes(content)
    partial.replace(path)


def _squash(scores: list[float]) -> list[float]:
    """In the same order, but finite, and with no blow-up so large that it dwarfs the rest.

    Optuna would ignore a failed trial, and go back to where it diverged.
    """
    finite = sorted(filter(math.isfinite, scores)) or [0.0]
    middle = finite[len(finite) // 2]
    scale = finite[-1] - middle or finite[-1] - finite[0] or 1.0

    def tame(score: float) -> float:
        above = (score - middle) / scale
        return above if above >= 0 else 3 * math.tanh(above / 3)

    return [tame(score) for score in scores]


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
    return canonical_json(value) if isinstance(value, list | dict) else value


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
