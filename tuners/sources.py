"""Where candidates come from. No source proposes a candidate twice."""

import math
from collections.abc import Container, Mapping
from itertools import product
from random import Random
from typing import Protocol

from tuners.jobs import derive_seed
from tuners.plan import Plan
from tuners.space import Choice, Params, Range, Space, canonical_json, space_size

_TRIALS = 24
_GRID_POINTS = 5


class Source(Protocol):
    count: int  # how many candidates it will propose

    def waits_for(self, candidate: int) -> int:
        """How many of the earliest candidates' scores it must be told before it proposes this one."""

    def ask(self, candidate: int) -> Params: ...

    def tell(self, score: float | None) -> None:
        """The score of the earliest candidate that has none yet; None if it diverged."""


class Listed:
    """Candidates that are all known at the start."""

    def __init__(self, candidates: list[Params]) -> None:
        self.candidates = candidates
        self.count = len(candidates)

    def waits_for(self, candidate: int) -> int:
        return 0

    def ask(self, candidate: int) -> Params:
        return self.candidates[candidate]

    def tell(self, score: float | None) -> None:
        """Scores change nothing."""


def make_source(space: Space, plan: Plan, known: Mapping[int, Params]) -> Source:
    """`known` holds the candidates of an earlier attempt."""
    if plan.search == "optuna":
        from tuners.optuna_source import OptunaSource

        return OptunaSource(space, plan, known)
    if plan.search == "random":
        return Listed(random_candidates(space, count_candidates(space, plan), plan.seed))
    grid = _grid(space, plan.trials)
    if count_candidates(space, plan) < space_size(grid):
        return Listed(random_candidates(grid, count_candidates(space, plan), plan.seed))
    values = product(*(dimension.extremes() for dimension in grid.values()))
    return Listed([dict(zip(grid, row, strict=True)) for row in values])


def count_candidates(space: Space, plan: Plan) -> int:
    """How many candidates the search will try."""
    if plan.search == "grid":
        return int(min(plan.trials or math.inf, space_size(_grid(space, plan.trials))))
    return int(min(plan.trials or _TRIALS, space_size(space)))


def random_candidates(space: Space, count: int, seed: int) -> list[Params]:
    """A longer list starts with the shorter one."""
    rng = Random(derive_seed(seed, "random"))
    candidates: dict[str, Params] = {}
    while len(candidates) < count:
        params = draw_unseen(space, candidates, rng)
        candidates[canonical_json(params)] = params
    return list(candidates.values())


def draw_unseen(space: Space, seen: Container[str], rng: Random) -> Params:
    """A random candidate whose canonical_json is not in `seen`. There must be one left."""
    while True:
        params = {name: space[name].sample(rng) for name in sorted(space)}
        if canonical_json(params) not in seen:
            return {name: params[name] for name in space}


def _grid(space: Space, trials: int | None) -> Space:
    """The space with each range cut into evenly spaced points: as many as `trials` leaves room for."""

    def cut(points: int) -> Space:
        return {name: Choice(tuple(dimension.grid(points))) for name, dimension in space.items()}

    if trials is None:
        return cut(_GRID_POINTS)
    points = 2
    widest = max((d.size for d in space.values() if isinstance(d, Range)), default=0)
    while points < min(widest, trials) and space_size(cut(points + 1)) <= trials:
        points += 1
    return cut(points)
