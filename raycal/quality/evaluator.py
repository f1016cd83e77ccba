"""Evaluating models on held-out data or against a true environment, with the same reference for all."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd

from raycal import plugins
from raycal.batch import World
from raycal.errors import InputError
from raycal.logs.log import Log
from raycal.logs.names import find_columns
from raycal.models.model import Model
from raycal.quality import measures, rollouts
from raycal.quality.mdp import MDP, Grid, kl_divergence
from raycal.quality.options import LOGGED_STEPS, ONLINE_STEPS, CompareOptions
from raycal.quality.result import TRUTH, YARDSTICK, ComparisonInfo
from raycal.tasks.task import Task
from raycal.testbeds.policies import BehaviourAgent, behaviour_agent_for, record_policy
from raycal.testbeds.recording import Transitions
from raycal.testbeds.world import GymWorld
from raycal.warping import PATTERNS, dtw_distance

Rows = Iterator[tuple[str, pd.DataFrame]]  # the name of a `Comparison` table, and rows for it
SHOWN_COLUMNS, MAX_MDP_COLUMNS, MAX_SAMPLE = 3, 6, 50_000


class ModelEvaluator:
    """Makes the rows of a `Comparison`'s tables. It checks the options at once, before any slow work."""

    def __init__(self, log: Log, task: Task, held: np.ndarray, options: CompareOptions) -> None:
        """`held` is bool [transitions]: the held-out ones, which no model is fitted on."""
        self.log, self.task, self.held, self.options = log, task, held, options
        self.unit = measures.unit_space(task.low, task.high)
        self.shown = _shown_columns(log, options.show)
        self.world = None if options.online is None else GymWorld(options.online, log)
        self.agent = None
        if self.world and options.policy == "learning":
            self.agent = options.agent or behaviour_agent_for(task, log)
            BehaviourAgent(task, self.agent, {}, [0])  # refuses an agent that does not suit
        elif options.agent:
            raise InputError("An agent acts only with --online and a learning --policy.")
        self.short = rollouts.short_segments(log, np.flatnonzero(held), options.horizon, options.seed)
        self.steps = options.steps or (ONLINE_STEPS if self.world else LOGGED_STEPS)
        self.long = rollouts.long_segments(log, np.flatnonzero(held), self.steps)
        self._true_series = self._join_segments(self.long.states(log))

        rule = plugins.load(options.invalid) if isinstance(options.invalid, str) else options.invalid
        if not rule and self.world and self.world.dynamics:
            rule = self.world.dynamics.invalid_rule
        self.rule = rule or measures.max_step_rule(log.select(~held))
        self._invalid_shares(rollouts.logged_transitions(log, np.arange(5)))  # refuses a broken rule

        self._sample = log.states[:: len(log.states) // MAX_SAMPLE + 1]
        points = self.unit(self._sample)
        self._origin = self._sample[np.square(points - points.mean(0)).sum(1).argmin()]
        self._map_axes = self.shown[0], self.shown[:2][-1]

        width = len(log.columns)
        self.mdp_columns = list(range(width)) if width <= MAX_MDP_COLUMNS else self.shown
        low, high = task.low[self.mdp_columns], task.high[self.mdp_columns]
        grids = options.grids or [[4 if len(low) <= 3 else 2]]
        if any(len(bins) not in (1, len(low)) for bins in grids):
            names = ", ".join(self._names(self.mdp_columns))
            raise InputError(f"A grid is one number of bins, or one for each of: {names}.")
        self.grids = {",".join(map(str, bins)): Grid.by_count(low, high, bins) for bins in grids}

    def reference_rows(self) -> Rows:
        """Rows for the real data and the yardstick, a second sample of it. `model_rows` needs this first."""
        yield "rollouts", self._series_rows(self._true_series).assign(model=TRUTH)
        if self.world:
            truth, yardstick = self._run_policy(self.world, 0), self._run_policy(self.world, 1)
        else:
            training = np.random.default_rng(self.options.seed).permutation(np.flatnonzero(~self.held))
            truth = [rollouts.logged_transitions(self.log, self.long.transitions[self.long.counted])]
            yardstick = [rollouts.logged_transitions(self.log, training[:MAX_SAMPLE])]
        self._true_mdps = self._mdps(truth)
        for name, runs in ((TRUTH, truth), (YARDSTICK, yardstick)):
            for table, rows in self._distributions(runs):
                yield table, rows.assign(model=name)

    def model_rows(
        self, model: Model, laplacian: measures.Embedding, report: Callable[[float], None]
    ) -> Rows:
        spaces = {"rmse": self.unit, "laplacian_rmse": laplacian}
        yield "errors", rollouts.short_errors(model, self.short, self.options.seed, spaces)
        series, runs = self._long_rollouts(model)
        report(0.4)
        yield "rollouts", self._series_rows(series)
        yield from self._distributions(self._run_policy(model, 0) if self.world else runs)
        report(0.6)
        unit = measures.unit_space(self.task.low[self.shown], self.task.high[self.shown])
        pair = unit(series[: len(self._true_series)]), unit(self._true_series)
        distances = [dtw_distance(*pair, pattern) for pattern in PATTERNS]
        yield "dtw", pd.DataFrame({"pattern": PATTERNS, "distance": distances})

    def info(self, compared: list[str], skipped: dict[str, str]) -> ComparisonInfo:
        return ComparisonInfo(
            log=None,
            transitions=self.log.transitions,
            held_out=int(self.held.sum()),
            columns=len(self.log.columns),
            continuing=self.log.continuing,
            online=self.world.name if self.world else None,
            agent=self.agent,
            steps=self.steps,
            runs=self.options.runs,
            horizon=len(self.short.counted),
            short_rollouts=self.short.counted.shape[1],
            seed=self.options.seed,
            shown=self._names(self.shown),
            mdp_columns=self._names(self.mdp_columns),
            map_columns=self._names(self._map_axes),
            map_origin=self._origin[list(self._map_axes)].tolist(),
            compared=compared,
            skipped=skipped,
        )

    def distance_maps(self, laplacian: measures.Embedding) -> Rows:
        for name, space in (("Euclidean", self.unit), ("Laplacian", laplacian)):
            distances, *edges = measures.distance_map(self._sample, self._origin, space, self._map_axes)
            x, y = np.meshgrid(*((edge[1:] + edge[:-1]) / 2 for edge in edges), indexing="ij")
            cells = {"space": name, "x": x.ravel(), "y": y.ravel(), "distance": distances.ravel()}
            yield "distances", pd.DataFrame(cells)

    def _long_rollouts(self, model: Model) -> tuple[np.ndarray, list[Transitions]]:
        """The first rollout's shown columns, and each rollout's transitions."""
        count, segments = 1 if self.world else self.options.runs, self.long.counted.shape[1]
        repeated = rollouts.Segments(*(np.tile(array, count) for array in self.long))
        recorded = rollouts.roll_out(model, repeated, self.options.seed)
        runs = [recorded.where(np.s_[:, run * segments : (run + 1) * segments]) for run in range(count)]
        if self.log.continuing:
            return runs[0].next_states[:, 0, self.shown], [run.where(np.s_[:, 0]) for run in runs]
        series = self._join_segments(rollouts.first_episode(runs[0])[0])
        return series, [run.where(rollouts.first_episode(run)[1] & self.long.counted) for run in runs]

    def _join_segments(self, states: np.ndarray) -> np.ndarray:
        """The shown columns along the long segments, one after another."""
        return states[..., self.shown].swapaxes(0, 1)[self.long.counted.T]

    def _series_rows(self, series: np.ndarray) -> pd.DataFrame:
        index = pd.MultiIndex.from_product([self._names(self.shown), range(1, len(series) + 1)])
        return pd.Series(series.T.ravel(), index).rename_axis(["column", "step"]).reset_index(name="value")

    def _names(self, columns: Iterable[int]) -> list[str]:
        return [self.log.columns[i] for i in columns]

    def _run_policy(self, world: World, sample: int) -> list[Transitions]:
        options = self.options
        seeds = np.random.SeedSequence([options.seed, sample]).generate_state(options.runs).tolist()
        recorded = record_policy(world, self.task, self.agent, self.steps, seeds)
        return [recorded.where(np.s_[:, run]) for run in range(options.runs)]

    def _distributions(self, runs: list[Transitions]) -> Rows:
        low, high = self.task.low, self.task.high
        edges = np.linspace(low, high, measures.BINS + 1, axis=1)
        bins = {"column": np.repeat(self.log.columns, measures.BINS), "low": edges[:, :-1].ravel()}
        shares = measures.state_histograms(np.concatenate([run.next_states for run in runs]), low, high)
        yield "histograms", pd.DataFrame(bins | {"high": edges[:, 1:].ravel(), "share": shares.ravel()})

        for number, run in enumerate(runs):
            kinds = self._invalid_shares(run) | {"outside the data": float(run.outside.mean())}
            yield "invalid", pd.DataFrame({"run": number, "kind": list(kinds), "share": list(kinds.values())})

        mdps = self._mdps(runs)
        kl = [kl_divergence(*pair) for pair in zip(self._true_mdps, mdps, strict=True)]
        yield "mdps", pd.DataFrame({"grid": list(self.grids), "size": [mdp.size for mdp in mdps], "kl": kl})

    def _invalid_shares(self, run: Transitions) -> dict[str, float]:
        values = self.log.action_values
        actions = None if self.log.actions is None else run.actions if values is None else values[run.actions]
        return measures.invalid_shares(self.rule, run.states, actions, run.next_states)

    def _mdps(self, runs: list[Transitions]) -> list[MDP]:
        recorded = Transitions(*map(np.concatenate, zip(*runs, strict=True)))
        actions = recorded.actions
        if self.log.actions is not None and actions.ndim == 2:  # the first three, each as low or high
            middle = self.log.action_bounds.mean(0)
            actions = np.packbits((actions > middle)[:, :3], axis=1)[:, 0]
        states, next_states = recorded.states[:, self.mdp_columns], recorded.next_states[:, self.mdp_columns]
        return [MDP.count(grid, states, actions, next_states) for grid in self.grids.values()]


def _shown_columns(log: Log, names: list[str]) -> list[int]:
    """The named columns, or else the target and the first ones that are many-valued and not correlated."""
    if names:
        return [log.columns.index(name) for name in find_columns(names, log.columns)]
    sample = log.states[:: len(log.states) // 5000 + 1]
    correlation = pd.DataFrame(sample).corr().abs().to_numpy()
    coarse = [len(np.unique(values)) < 20 for values in sample.T]
    shown = [] if log.target is None else [log.columns.index(log.target)]
    while len(shown) < min(SHOWN_COLUMNS, len(log.columns)):
        others = [i for i in range(len(log.columns)) if i not in shown]
        shown.append(min(others, key=lambda i: (coarse[i], (correlation[i, shown] > 0.9).any())))
    return shown
