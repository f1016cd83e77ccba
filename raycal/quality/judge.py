"""Taking every measure of one model after another, against the same truth."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from raycal import plugins
from raycal.batch import World
from raycal.errors import InputError
from raycal.logs.log import Log
from raycal.logs.names import find_all
from raycal.models.model import Model
from raycal.quality import measures
from raycal.quality.comparison import TRUTH, YARDSTICK
from raycal.quality.mdp import MDP, Grid, kl_divergence
from raycal.quality.options import LOGGED_STEPS, ONLINE_STEPS, CompareOptions
from raycal.quality.rollouts import (
    Paths,
    first_episode,
    follow,
    logged,
    long_paths,
    short_errors,
    short_paths,
)
from raycal.task import Task
from raycal.testbeds.policies import Learner, act, cheap_agent
from raycal.testbeds.recording import Transitions
from raycal.testbeds.world import GymWorld
from raycal.warping import PATTERNS, dtw_distance

Rows = Iterator[tuple[str, pd.DataFrame]]  # the name of a `Comparison` table, and rows for it
SHOWN_COLUMNS, MOST_MDP_COLUMNS, MOST_LOGGED = 3, 6, 50_000


class Judge:
    """Checks the options when it is made, before anything slow has begun."""

    def __init__(self, log: Log, task: Task, held: np.ndarray, options: CompareOptions) -> None:
        """`held` is bool [transitions]: what no model has seen."""
        self.log, self.task, self.held, self.options = log, task, held, options
        self.unit = measures.unit_space(task.low, task.high)
        self.shown = _shown_columns(log, options.show)
        self.world = None if options.online is None else GymWorld(options.online, log)
        self.agent = None
        if self.world and options.policy == "learning":
            self.agent = options.agent or cheap_agent(task, log)
            Learner(task, self.agent, {}, [0])  # refuses an agent that does not suit
        elif options.agent:
            raise InputError("An agent acts only with --online and a learning --policy.")
        self.short = short_paths(log, np.flatnonzero(held), options.horizon, options.seed)
        self.steps = options.steps or (ONLINE_STEPS if self.world else LOGGED_STEPS)
        self.long = long_paths(log, np.flatnonzero(held), self.steps)

        rule = plugins.load(options.invalid) if isinstance(options.invalid, str) else options.invalid
        dynamics = self.world and self.world.dynamics
        known = rule or (dynamics.invalid if dynamics else None)
        self.rule = known or measures.unlike_the_log(log.select(~held))
        self._invalid(logged(log, np.arange(5)))

        self._sample = log.states[:: len(log.states) // MOST_LOGGED + 1]
        points = self.unit(self._sample)
        self._origin = self._sample[np.square(points - points.mean(0)).sum(1).argmin()]
        self._map_axes = self.shown[0], self.shown[:2][-1]

        width = len(log.columns)
        self.mdp_columns = list(range(width)) if width <= MOST_MDP_COLUMNS else self.shown
        low, high = task.low[self.mdp_columns], task.high[self.mdp_columns]
        grids = options.grids or [[4 if len(low) <= 3 else 2]]
        if any(len(bins) not in (1, len(low)) for bins in grids):
            names = ", ".join(log.columns[i] for i in self.mdp_columns)
            raise InputError(f"A grid is one number of bins, or one for each of: {names}.")
        self.grids = {",".join(map(str, bins)): Grid.by_count(low, high, bins) for bins in grids}

    def truth(self) -> Rows:
        """What models are held against, and the yardstick: a second sample of it, measured like a model."""
        yield "rollouts", self._series_rows(self._logged_series).assign(model=TRUTH)
        yardstick = self._act(self.world, 1) if self.world else self._logged_runs(~self.held)
        for name, runs in ((TRUTH, self._true_runs), (YARDSTICK, yardstick)):
            for table, rows in self._distributions(runs):
                yield table, rows.assign(model=name)

    def measure(self, model: Model, laplacian: measures.Space, done: Callable[[float], None]) -> Rows:
        spaces = {"rmse": self.unit, "laplacian_rmse": laplacian}
        yield "errors", short_errors(model, self.short, self.options.seed, spaces)
        series, runs = self._follow_long(model)
        done(0.4)
        yield "rollouts", self._series_rows(series)
        yield from self._distributions(self._act(model, 0) if self.world else runs)
        done(0.6)
        unit = measures.unit_space(self.task.low[self.shown], self.task.high[self.shown])
        pair = unit(series[: len(self._logged_series)]), unit(self._logged_series)
        yield (
            "dtw",
            pd.DataFrame({"pattern": PATTERNS, "distance": [dtw_distance(*pair, p) for p in PATTERNS]}),
        )

    def about(self) -> dict[str, Any]:
        log, options = self.log, self.options
        return {
            "log": None,  # its name, where the caller knows it
            "transitions": log.transitions,
            "held_out": int(self.held.sum()),
            "columns": len(log.columns),
            "continuing": log.continuing,
            "online": self.world and self.world.name,
            "agent": self.agent,
            "steps": self.steps,
            "runs": options.runs,
            "horizon": len(self.short.counted),
            "short_rollouts": self.short.counted.shape[1],
            "seed": options.seed,
            "shown": [log.columns[i] for i in self.shown],
            "mdp_columns": [log.columns[i] for i in self.mdp_columns],
            "map_columns": [log.columns[i] for i in self._map_axes],
            "map_origin": self._origin[list(self._map_axes)].tolist(),
        }

    def distance_maps(self, laplacian: measures.Space) -> Rows:
        for name, space in (("Euclidean", self.unit), ("Laplacian", laplacian)):
            distances, *edges = measures.distance_map(self._sample, self._origin, space, self._map_axes)
            x, y = np.meshgrid(*((edge[1:] + edge[:-1]) / 2 for edge in edges), indexing="ij")
            cells = {"space": name, "x": x.ravel(), "y": y.ravel(), "distance": distances.ravel()}
            yield "distances", pd.DataFrame(cells)

    def _follow_long(self, model: Model) -> tuple[np.ndarray, list[Transitions]]:
        """The first rollout's shown columns, and each rollout's transitions."""
        count, paths = 1 if self.world else self.options.runs, self.long.counted.shape[1]
        made = follow(model, Paths(*(np.tile(array, count) for array in self.long)), self.options.seed)
        runs = [made.where(np.s_[:, run * paths : (run + 1) * paths]) for run in range(count)]
        if self.log.continuing:
            return runs[0].next_states[:, 0, self.shown], [run.where(np.s_[:, 0]) for run in runs]
        series = self._in_order(first_episode(runs[0])[0])
        return series, [run.where(first_episode(run)[1] & self.long.counted) for run in runs]

    @cached_property
    def _logged_series(self) -> np.ndarray:
        return self._in_order(self.long.states(self.log))

    def _in_order(self, states: np.ndarray) -> np.ndarray:
        """The shown columns along the long paths, one path after another."""
        return states[..., self.shown].swapaxes(0, 1)[self.long.counted.T]

    def _series_rows(self, series: np.ndarray) -> pd.DataFrame:
        frame = pd.DataFrame(
            series, columns=pd.Index([self.log.columns[i] for i in self.shown], name="column")
        )
        return (
            frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="step")).unstack().reset_index(name="value")
        )

    @cached_property
    def _true_runs(self) -> list[Transitions]:
        if self.world:
            return self._act(self.world, 0)
        return [logged(self.log, self.long.transitions[self.long.counted])]

    def _logged_runs(self, mask: np.ndarray) -> list[Transitions]:
        transitions = np.random.default_rng(self.options.seed).permutation(np.flatnonzero(mask))
        return [logged(self.log, transitions[:MOST_LOGGED])]

    def _act(self, world: World, sample: int) -> list[Transitions]:
        options = self.options
        seeds = np.random.SeedSequence([options.seed, sample]).generate_state(options.runs).tolist()
        made = act(world, self.task, self.agent, self.steps, seeds)
        return [made.where(np.s_[:, run]) for run in range(options.runs)]

    def _distributions(self, runs: list[Transitions]) -> Rows:
        made = Transitions(*map(np.concatenate, zip(*runs, strict=True)))
        low, high = self.task.low, self.task.high
        edges = np.linspace(low, high, measures.BINS + 1, axis=1)
        bins = {"column": np.repeat(self.log.columns, measures.BINS), "low": edges[:, :-1].ravel()}
        shares = measures.state_histograms(made.next_states, low, high)
        yield "histograms", pd.DataFrame(bins | {"high": edges[:, 1:].ravel(), "share": shares.ravel()})

        for number, run in enumerate(runs):
            kinds = self._invalid(run) | {"outside the data": float(run.outside.mean())}
            yield "invalid", pd.DataFrame({"run": number, "kind": list(kinds), "share": list(kinds.values())})

        mdps = self._mdps(made)
        divergences = [kl_divergence(*pair) for pair in zip(self._true_mdps, mdps, strict=True)]
        yield (
            "mdps",
            pd.DataFrame({"grid": list(self.grids), "size": [m.size for m in mdps], "kl": divergences}),
        )

    def _invalid(self, made: Transitions) -> dict[str, float]:
        values = self.log.action_values
        actions = (
            None if self.log.actions is None else made.actions if values is None else values[made.actions]
        )
        return measures.invalid_shares(self.rule, made.states, actions, made.next_states)

    @cached_property
    def _true_mdps(self) -> list[MDP]:
        return self._mdps(Transitions(*map(np.concatenate, zip(*self._true_runs, strict=True))))

    def _mdps(self, made: Transitions) -> list[MDP]:
        actions = made.actions
        if self.log.actions is not None and actions.ndim == 2:  # the first three, each as low or high
            middle = (self.log.actions.min(0) + self.log.actions.max(0)) / 2
            actions = np.packbits((actions > middle)[:, :3], axis=1)[:, 0]
        states, next_states = made.states[:, self.mdp_columns], made.next_states[:, self.mdp_columns]
        return [MDP.count(grid, states, actions, next_states) for grid in self.grids.values()]


def _shown_columns(log: Log, names: list[str]) -> list[int]:
    """The named columns, or else the target and the first ones that take many values, unlike each other."""
    if names:
        return [log.columns.index(name) for name in find_all(names, log.columns)]
    sample = log.states[:: len(log.states) // 5000 + 1]
    likeness = pd.DataFrame(sample).corr().abs().to_numpy()
    coarse = [len(np.unique(values)) < 20 for values in sample.T]
    shown = [] if log.target is None else [log.columns.index(log.target)]
    while len(shown) < min(SHOWN_COLUMNS, len(log.columns)):
        others = [i for i in range(len(log.columns)) if i not in shown]
        shown.append(min(others, key=lambda i: (coarse[i], (likeness[i, shown] > 0.9).any())))
    return shown
