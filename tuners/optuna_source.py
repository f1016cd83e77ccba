"""Optuna as a source of candidates, and a finished search as an Optuna study."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from tuners.jobs import derive_seed
from tuners.plan import Plan
from tuners.ranking import RankedCandidate
from tuners.sources import CandidateSource, count_candidates, draw_unseen
from tuners.space import Choice, Dimension, Params, Space, canonical_json

_STARTUP_TRIALS = 8  # random candidates before the sampler's first
_ATTEMPTS = 3  # to get a new candidate from the sampler, before a random one is taken
_HISTORY_SIZE = 150  # the sampler sees this many of the best candidates, and as many of the latest


class OptunaSource(CandidateSource):
    """Each candidate is proposed from the scores of all but the last few, whatever else has finished."""

    def __init__(self, space: Space, plan: Plan, known: Mapping[int, Params]) -> None:
        """`known` holds the candidates of an earlier attempt, by number."""
        super().__init__([])
        self.space, self.plan, self.known = space, plan, known
        self.count = count_candidates(space, plan)
        self.distributions = to_distributions(space)
        self.scores: list[float] = []
        self.seen = {canonical_json(params) for params in known.values()}

    def scores_needed(self, candidate: int) -> int:
        return 0 if candidate < _STARTUP_TRIALS else max(candidate - self.plan.window + 1, 1)

    def ask(self, candidate: int) -> Params:
        with quiet_optuna():
            params = self.known[candidate] if candidate in self.known else self._propose(candidate)
        self.candidates.append(params)
        self.seen.add(canonical_json(params))
        return params

    def tell(self, score: float | None) -> None:
        self.scores.append(-math.inf if score is None else score)

    def _propose(self, candidate: int) -> Params:
        """Seeded by the candidate's number and from a new study, so that a resumed search can skip it."""
        seed = derive_seed(self.plan.seed, "optuna", candidate)
        if candidate >= _STARTUP_TRIALS:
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
        best = sorted(range(len(values)), key=values.__getitem__)[-_HISTORY_SIZE:]
        for candidate in sorted({*best, *range(len(self.candidates))[-_HISTORY_SIZE:]}):
            value = values[candidate] if candidate < len(values) else None
            state = TrialState.RUNNING if value is None else TrialState.COMPLETE
            yield to_trial(self.candidates[candidate], self.distributions, value, state=state)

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
    distributions = to_distributions(space)
    with quiet_optuna():
        # In memory: SQLite would sync the disk for every trial, and report a full one in its own way.
        storage = optuna.storages.RDBStorage("sqlite:///:memory:")
        direction: Literal["minimize", "maximize"] = "minimize" if negate else "maximize"
        study = optuna.create_study(storage=storage, study_name=name, direction=direction)
        for ranked in sorted(ranking, key=lambda ranked: ranked.candidate):
            value = -ranked.score if negate and ranked.score is not None else ranked.score
            notes = {key: getattr(ranked, key) for key in ("candidate", "rank", "runs", "diverged")}
            state = TrialState.FAIL if value is None else TrialState.COMPLETE
            study.add_trial(to_trial(ranked.params, distributions, value, state=state, user_attrs=notes))
        with storage.engine.connect() as database:
            content = database.connection.serialize()
        storage.engine.dispose()
    partial = path.with_name(f".{path.name}.part")
    partial.write_bytes(content)
    partial.replace(path)


def to_trial(params: Params, distributions: dict, value: float | None, **options: Any) -> FrozenTrial:
    """A candidate as an Optuna trial, without its fixed hyperparameters. `options` go to `create_trial`."""
    labels = {name: _label(params[name]) for name in distributions}
    return optuna.trial.create_trial(value=value, params=labels, distributions=distributions, **options)


def _squash(scores: list[float]) -> list[float]:
    """Rescale the scores, in the same order, so that all are finite and no blow-up dwarfs the rest.

    Divergence must be a low score: Optuna ignores a failed trial, and would propose its region again.
    """
    finite = sorted(filter(math.isfinite, scores)) or [0.0]
    median = finite[len(finite) // 2]
    scale = finite[-1] - median or finite[-1] - finite[0] or 1.0
    scaled = [(score - median) / scale for score in scores]
    return [value if value >= 0 else 3 * math.tanh(value / 3) for value in scaled]


def to_distributions(space: Space) -> dict[str, BaseDistribution]:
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


def _from_optuna(dimension: Dimension, value: Any) -> Any:
    if isinstance(dimension, Choice):
        return next((choice for choice in dimension.values if _label(choice) == value), dimension.values[0])
    return dimension.clip(value)


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
