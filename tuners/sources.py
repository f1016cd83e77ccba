"""Candidates for grid and random search, and the ask-and-tell interface. None is proposed twice."""

import math
from collections.abc import Container
from itertools import product
from random import Random

from tuners.jobs import derive_seed
from tuners.plan import Plan
from tuners.space import Choice, Params, Range, Space, canonical_json, space_size

_DEFAULT_TRIALS = 24
_GRID_POINTS = 5


class CandidateSource:
    """Proposes `count` candidates from a fixed list. An adaptive search, such as Optuna's, subclasses it."""

    def __init__(self, candidates: list[Params]) -> None:
        self.candidates, self.count = candidates, len(candidates)

    def scores_needed(self, candidate: int) -> int:
        """How many of the earliest candidates' scores it must be told before it proposes this one."""
        return 0

    def ask(self, candidate: int) -> Params:
        return self.candidates[candidate]

    def tell(self, score: float | None) -> None:
        """Take the score of the earliest candidate that has none yet; None if it diverged."""


def list_candidates(space: Space, plan: Plan) -> list[Params]:
    """The candidates of a grid or random search. A grid with too few trials is sampled at random."""
    count = count_candidates(space, plan)
    if plan.search == "grid":
        space = _grid(space, plan.trials)
        if count == space_size(space):
            rows = product(*(dimension.extremes() for dimension in space.values()))
            return [dict(zip(space, row, strict=True)) for row in rows]
    return random_candidates(space, count, plan.seed)


def count_candidates(space: Space, plan: Plan) -> int:
    """How many candidates the search will try."""
    if plan.search == "grid":
        return int(min(plan.trials or math.inf, space_size(_grid(space, plan.trials))))
    return int(min(plan.trials or _DEFAULT_TRIALS, space_size(space)))


def random_candidates(space: Space, count: int, seed: int) -> list[Params]:
    """Distinct draws. A larger `count` only appends to the list, so a search can be extended."""
    rng = Random(derive_seed(seed, "random"))
    candidates: dict[str, Params] = {}
    while len(candidates) < count:
        params = draw_unseen(space, candidates, rng)
        candidates[canonical_json(params)] = params
    return list(candidates.values())


def draw_unseen(space: Space, seen: Container[str], rng: Random) -> Params:
    """A random candidate whose `canonical_json` is not in `seen`. There must be one left."""
    while True:
        params = {name: space[name].sample(rng) for name in sorted(space)}
        if canonical_json(params) not in seen:
            return {name: params[name] for name in space}


def _grid(space: Space, trials: int | None) -> Space:
    """The space with each range cut into evenly spaced points: as many as `trials` leaves room for."""

    def discretise(points: int) -> Space:
        return {name: Choice(tuple(dimension.grid(points))) for name, dimension in space.items()}

    if trials is None:
        return discretise(_GRID_POINTS)
    points = 2
    widest = max((d.size for d in space.values() if isinstance(d, Range)), default=0)
    while points < min(widest, trials) and space_size(discretise(points + 1)) <= trials:
        points += 1
    return discretise(points)
