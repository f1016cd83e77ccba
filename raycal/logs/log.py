"""The Log: the in-memory form of every plant log or set of transitions, which all other layers read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from raycal.logs.expression import columns_in, compile_reward, qualify_columns
from raycal.logs.names import traced_column

RewardFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Episodes of finite states in the log's own units, with or without actions and rewards.

    `states` holds the episodes one after another, each with its final state, so transition t
    leads from row `rows[t]` to the row after it. Every episode has at least one transition.
    """

    states: np.ndarray  # float32 [rows, columns]
    columns: tuple[str, ...]
    bounds: np.ndarray  # int64 [episodes + 1]; episode e is states[bounds[e]:bounds[e + 1]]
    terminated: np.ndarray  # bool [episodes]; the others were truncated
    resets: np.ndarray  # bool [episodes]; False where an episode begins at a gap or a cut, not at a start
    continuing: bool  # a process that never ends, such as a plant: episodes are only stretches between gaps
    time_limit: int | None = None  # steps; None exactly when continuing

    actions: np.ndarray | None = None  # int64 [transitions] or float32 [transitions, action columns]
    # Where resampling averaged the actions: their values at each step's start, beside the readings.
    sampled_actions: np.ndarray | None = field(default=None, kw_only=True)
    action_columns: tuple[str, ...] = ()
    action_values: np.ndarray | None = None  # float32 [choices, action columns]: what a discrete action means
    action_ranges: dict[str, list[float]] = field(default_factory=dict, kw_only=True)  # declared [low, high]
    # Among continuous actions, the columns that take only a few values, such as on and off. Ascending.
    action_levels: dict[str, list[float]] = field(default_factory=dict, kw_only=True)
    delay: int = 0  # `actions[t]` acts in transition t, and was chosen this many steps earlier
    rewards: np.ndarray | None = None  # float32 [transitions]; for prediction, the target's next reading
    reward_expression: str | None = None
    disturbances: tuple[str, ...] = ()  # the columns that the agent cannot influence
    # Each controlled measurement and its setpoint: a number, or a column that is among the disturbances.
    loops: dict[str, str | float] = field(default_factory=dict, kw_only=True)
    other_setpoints: tuple[str, ...] = field(default=(), kw_only=True)  # setpoint columns that `loops` lacks
    target: str | None = None  # the column to predict

    times: np.ndarray | None = None  # float64 [rows], in seconds
    dated: bool = False  # whether `times` counts from 1970 and not from an arbitrary zero
    period: float | None = None  # seconds per step

    # Plain JSON data: how to prepare a later log alike, and what reading found.
    preparation: dict[str, Any] = field(default_factory=dict)
    reading: dict[str, Any] = field(default_factory=dict)

    @property
    def episodes(self) -> int:
        return len(self.bounds) - 1

    @property
    def transitions(self) -> int:
        return len(self.states) - self.episodes

    @property
    def discrete(self) -> bool:
        return self.action_values is not None

    @cached_property
    def lengths(self) -> np.ndarray:
        """Transitions in each episode."""
        return np.diff(self.bounds) - 1

    @cached_property
    def episode(self) -> np.ndarray:
        """Each transition's episode."""
        return np.repeat(np.arange(self.episodes), self.lengths)

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of `states` at which each transition begins."""
        return np.arange(self.transitions) + self.episode

    @cached_property
    def terminal(self) -> np.ndarray:
        """Whether each transition terminates its episode."""
        terminal = np.zeros(self.transitions, bool)
        terminal[np.cumsum(self.lengths) - 1] = self.terminated
        return terminal

    @cached_property
    def truncated(self) -> np.ndarray:
        """Whether each transition is the last of an episode that does not terminate."""
        return (np.diff(self.rows, append=-1) != 1) & ~self.terminal

    @property
    def taken_values(self) -> np.ndarray:
        """float32 [transitions, action columns]: the actions in the log's own units, discrete or not."""
        assert self.actions is not None
        return self.actions if self.action_values is None else self.action_values[self.actions]

    @cached_property
    def setpoints(self) -> tuple[str, ...]:
        """The setpoint columns and their traces. They move the controller, and are no input to the plant."""
        names = {*self.loops.values(), *self.other_setpoints}
        return tuple(name for name in self.columns if name in names or traced_column(name) in names)

    @cached_property
    def reward_column(self) -> str | None:
        """The observation that was also named as the reward, if there is one."""
        roles = self.reading.get("roles", {})
        return next((name for name in self.columns if roles.get(name) == "reward"), None)

    @property
    def scored_columns(self) -> list[int]:
        """The readings that the reward is about, where it names them."""
        named = {self.target, self.reward_column, *self.loops, *columns_in(self.reward_expression)} - set(
            self.disturbances
        )
        return [i for i, name in enumerate(self.columns) if name in named]

    @cached_property
    def action_bounds(self) -> np.ndarray:
        """float32 [2, action columns]: the lowest and highest action, as declared or else as logged."""
        values = self.actions if self.action_values is None else self.action_values
        assert values is not None
        bounds = np.array([values.min(0), values.max(0)], np.float32)
        for name, limits in (self.action_levels | self.action_ranges).items():
            bounds[:, self.action_columns.index(name)] = limits[0], limits[-1]
        return bounds

    @cached_property
    def _level_tables(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """For each action with levels: its column, its levels, and the midpoints between them."""
        tables = {name: np.array(levels, np.float32) for name, levels in self.action_levels.items()}
        return [(self.action_columns.index(name), v, (v[1:] + v[:-1]) / 2) for name, v in tables.items()]

    def feasible(self, actions: np.ndarray) -> np.ndarray:
        """Continuous actions [n, action columns], clipped to `action_bounds` and snapped to their levels."""
        bounds = self.action_bounds
        actions = np.minimum(np.maximum(actions, bounds[0]), bounds[1])
        for column, levels, midpoints in self._level_tables:
            actions[..., column] = levels[midpoints.searchsorted(actions[..., column], "right")]
        return actions

    def reward_function(self) -> RewardFunction | None:
        """The reward expression as (next states [n, columns], action values [n, action columns]) -> [n]."""
        if self.reward_expression is None:
            return None
        expression = qualify_columns(self.reward_expression, self.columns + self.action_columns)
        return compile_reward(expression, self.columns, self.action_columns)

    def select(self, keep: np.ndarray) -> Log:
        """The log of the transitions where `keep` is true. A cut truncates its episode."""
        kept = np.flatnonzero(keep)
        rows = self.rows[kept]
        first = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
        after = np.append(first[1:], len(kept))
        state_rows = np.insert(rows, after, rows[after - 1] + 1)
        episode = self.episode[kept[first]]
        return replace(
            self,
            states=self.states[state_rows],
            bounds=np.append(first + np.arange(len(first)), len(state_rows)),
            terminated=self.terminal[kept[after - 1]],
            resets=self.resets[episode] & (rows[first] == self.bounds[episode]),
            actions=None if self.actions is None else self.actions[kept],
            sampled_actions=None if self.sampled_actions is None else self.sampled_actions[kept],
            rewards=None if self.rewards is None else self.rewards[kept],
            times=None if self.times is None else self.times[state_rows],
        )

    def pack(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The log as plain arrays and JSON data."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        return arrays, {name: value for name, value in values.items() if name not in arrays}

    @classmethod
    def unpack(cls, arrays: dict[str, np.ndarray], data: dict[str, Any]) -> Log:
        values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in data.items()}
        values.update(arrays)
        return cls(**values)

    def __repr__(self) -> str:
        return (
            f"Log({self.transitions:,} transitions, {self.episodes:,} episodes, {len(self.columns)} columns)"
        )


def steps_left(ends: np.ndarray) -> np.ndarray:
    """For each transition: how many there are from it to the next of `ends`, both included."""
    last = np.flatnonzero(ends)
    return np.repeat(last + 1, np.diff(last, prepend=-1)) - np.arange(len(ends))
