"""Assembling a Log of episodes from a table with a row for each step of an agent."""

from dataclasses import replace
from typing import Any

import numpy as np

from raycal.errors import InputError
from raycal.logs.actions import Labels, column_levels, read_column
from raycal.logs.build import is_chained, stack_columns
from raycal.logs.expression import columns_in, compile_reward
from raycal.logs.formats import cells
from raycal.logs.formats.raw_table import RawTable
from raycal.logs.log import Log
from raycal.logs.names import is_next_state, role_columns
from raycal.logs.outliers import Kind, OutlierFilter
from raycal.logs.roles import Roles, default_actions
from raycal.logs.time.detection import rows_in_range
from raycal.logs.time.parsing import Timestamps
from raycal.logs.transitions.episodes import Episodes, LoggedSteps, find_episodes, realign, sort_steps
from raycal.logs.transitions.states import next_value_columns, state_columns

FLAGS = ("first", "last", "done", "terminated", "truncated")
MARKERS = ("episode", "stream", "step", "time_limit", *FLAGS)


def holds_transitions(table: RawTable, timed: bool) -> bool:
    """Whether the table has actions, and episodes or next states. Any other is a plant log."""
    names, options = list(table.columns), table.options
    if not options.action and not default_actions(names, options):
        has_next = any(is_next_state(name) for name in names if name not in options.drop)
        if options.role.keys() & {"next_state", *FLAGS} or (has_next and options.predict is None):
            raise InputError(f"Found no action among {', '.join(names[:20])}. Name its column with --action.")
        return False

    def has(*roles: str) -> bool:
        return any(role_columns(role, names, options) for role in roles)

    if "next_state" in options.role or next_value_columns(names) or has(*FLAGS):
        return True
    rewarded = options.reward is None and has("reward")
    if has("episode"):
        return not timed or (rewarded and not options.action)
    return ((has("step", "state") and not timed) or bool(options.time_limit)) and rewarded


def read_transitions(
    table: RawTable, stamps: Timestamps | None, fitted: dict[str, Any], after: float | None
) -> tuple[Log, Roles]:
    """A Log with actions not yet discretised. Decisions that `fitted` lacks are added to it."""
    options, names = table.options, list(table.columns)
    for option in ("mode", "trace", "hold"):
        if getattr(options, option):
            raise InputError(f"--{option} is for plant logs, and {table.name} holds an agent's episodes.")
    roles = Roles.find(names, options, episodic=True)
    markers = {role: name for role in MARKERS for name in role_columns(role, names, options)[:1]}
    table.roles |= {name: role for role, name in markers.items()}
    states, successors = state_columns(table, roles, fitted)
    rows = rows_in_range(table, stamps, after)

    def matrix(columns: list[str], labels: Labels | None = None) -> Any:
        parts = [read_column(table, name, table.columns[name], labels) for name in columns]
        for name, values in zip(columns, parts, strict=True):
            if np.isnan(values).all():
                raise InputError(
                    f"The column {name!r} holds no numbers. Mend it, or leave it out with --drop."
                )
        return stack_columns(parts, rows) if parts else None

    rewards = matrix([roles.reward] if roles.reward else [])
    in_reward = columns_in(roles.expression)
    if roles.expression and in_reward and not {*in_reward} & {*states, *roles.actions}:
        # Arithmetic on what was logged for each step, such as `-cost`, is one more reward column.
        logged = matrix(in_reward)
        rewards = compile_reward(roles.expression, in_reward, [])(logged, logged)[:, None]
        rewards[np.isinf(rewards)] = np.nan
        table.roles |= dict.fromkeys(in_reward, "reward")
        table.dropped = {name: why for name, why in table.dropped.items() if name not in in_reward}
        roles.expression = None
    found = {role: _read_marker(table, role, name)[rows] for role, name in markers.items()}
    limits = found.pop("time_limit", np.zeros(1))
    steps = LoggedSteps(
        states=matrix(states),
        next_states=matrix(successors),
        actions=matrix(roles.actions, fitted["labels"]),
        rewards=None if rewards is None else rewards[:, 0],
        file=table.source_of[rows],
        times=stamps.seconds[rows] if stamps else None,
        **{role: found.get(role) for role in MARKERS if role != "time_limit"},
    )
    table.columns.clear()
    steps = _sorted(steps, [i for i, name in enumerate(successors) if name == states[i]])
    _mask_outliers(steps, OutlierFilter(table, names, roles.ranges), states, roles)
    period = _regular_period(steps.times)
    stated = options.time_limit or int(np.nan_to_num(limits, posinf=0).max(initial=0)) or None
    episodes = find_episodes(steps, period, stated)
    if options.time_limit is None and stated and episodes.lengths.max() > stated:
        episodes = find_episodes(steps, period, None)
    if (moved := realign(steps, episodes)) is not steps:
        steps, episodes = moved, find_episodes(moved, period, stated)
    table.note(episodes.note)
    log = replace(_assemble(steps, episodes, states, period, table), action_columns=tuple(roles.actions))
    fitted["columns"] = states
    if roles.target is not None and roles.target not in states:
        raise InputError(f"Only an observation can be predicted, and {roles.target!r} is none.")
    if options.period is not None:
        log = _downsample(log, options.period, options.bins, roles, fitted["labels"])
    if roles.target is not None:
        targets = log.states[log.rows + 1, states.index(roles.target)]
        never = np.zeros(log.episodes, bool)
        log = replace(log, rewards=targets, continuing=True, time_limit=None, terminated=never)
    return log, roles


def _sorted(steps: LoggedSteps, unpaired: list[int]) -> LoggedSteps:
    """The steps in order. The `unpaired` state columns get their next value from the following step."""
    steps = sort_steps(steps)
    if not unpaired or steps.next_states is None:
        return steps
    states, next_states = (np.delete(x, unpaired, axis=1) for x in (steps.states, steps.next_states))
    ends = steps.flagged("last", "done", "terminated", "truncated")
    rows = np.flatnonzero(is_chained(states, next_states) & ~ends[:-1])[:, None]
    steps.next_states[rows, unpaired] = steps.states[rows + 1, unpaired]
    return steps


def _mask_outliers(steps: LoggedSteps, outliers: OutlierFilter, columns: list[str], roles: Roles) -> None:
    """Make outliers missing, in place. Holding one instead would invent a transition."""
    # A state may well jump as an episode ends or begins: in a crash, or to a fixed start.
    ends = steps.flagged("last", "done", "terminated", "truncated")
    if steps.episode is not None:
        ends[:-1] |= np.diff(steps.episode) != 0
    starts = steps.flagged("first") | np.append(False, ends[:-1])
    parts: list[tuple[np.ndarray | None, list[str], Kind, np.ndarray | None]] = [
        (steps.states, columns, "sensor", starts | (ends & (steps.next_states is None))),
        (steps.next_states, columns, "sensor", steps.flagged("done", "terminated")),
        (steps.actions, roles.actions, "action", None),
        (
            None if steps.rewards is None else steps.rewards[:, None],
            [roles.reward or "reward"],
            "reward",
            None,
        ),
    ]
    for values, names, kind, may_jump in parts:
        if values is not None:
            extremes = zip(np.fmin.reduce(values).tolist(), np.fmax.reduce(values).tolist(), strict=True)
            for name, column, limits in zip(names, values.T, extremes, strict=True):
                column[outliers.find(name, column, kind, may_jump=may_jump, extremes=limits)] = np.nan
    outliers.add_notes()


def _read_marker(table: RawTable, role: str, name: str) -> np.ndarray:
    values = table.columns[name]
    if role in ("episode", "stream"):
        codes = cells.factorise(values)[0]
        # A spreadsheet may name an episode only in its first row.
        return codes[np.maximum.accumulate(np.where(codes >= 0, np.arange(len(codes)), 0))]
    numbers = table.numbers(name)
    if role not in FLAGS:
        return numbers
    if cells.is_text(values):
        codes, words = cells.factorise(values)
        letters = [{"t": 1, "y": 1, "f": 0, "n": 0}.get(word.lower(), np.nan) for word in words]
        numbers = np.where(np.isnan(numbers), np.array([*letters, 0])[codes], numbers)
    else:
        numbers = np.nan_to_num(numbers)
    odd = np.flatnonzero((numbers != 0) & (numbers != 1))
    if len(odd):
        raise InputError(
            f"{name!r} is {values[odd[0]].as_py()!r} at {table.locate(odd[0])}, but a flag must be true or "
            f"false, 1 or 0. If the column is no flag, leave it out with --drop."
        )
    return numbers == 1


def _regular_period(times: np.ndarray | None) -> float | None:
    """The time between steps if it is regular, and None for a wall clock that says nothing about them."""
    if times is None or len(times) < 2:
        return None
    steps = np.diff(times)
    step = float(np.median(steps))
    return float(f"{step:.6g}") if step > 0 and np.mean(np.abs(steps - step) < step / 20) > 0.75 else None


def _assemble(
    steps: LoggedSteps, episodes: Episodes, columns: list[str], period: float | None, table: RawTable
) -> Log:
    last, times = episodes.stops - 1, steps.times
    has_action = np.ones(len(steps), bool)
    if steps.next_states is not None:
        added, finals = episodes.stops, steps.next_states[last]
    else:
        # Nothing shows where an episode's last step led. If it terminated, its reward must not be lost.
        repeated = episodes.terminated & ~episodes.has_final
        has_action[last[~repeated]] = False
        added, finals = episodes.stops[repeated], steps.states[last[repeated]]
        if repeated.any():
            table.note("The log lacks terminal states, so a terminating step stays in its own state.")
    bounds = np.append(0, episodes.stops + np.searchsorted(added, episodes.stops, side="right"))
    log = Log(
        states=np.insert(steps.states, added, finals, axis=0),
        columns=tuple(columns),
        bounds=bounds,
        terminated=episodes.terminated,
        resets=episodes.resets,
        continuing=episodes.time_limit is None,
        time_limit=episodes.time_limit,
        actions=None if steps.actions is None else steps.actions[has_action],
        rewards=None if steps.rewards is None else steps.rewards[has_action],
        times=None if times is None else np.insert(times, added, times[added - 1] + (period or 0)),
        period=period,
    )
    known = ~np.isnan(log.states).any(axis=1)
    valid = known[log.rows] & known[log.rows + 1]
    for values in (log.actions, log.rewards):
        if values is not None and len(valid):
            valid &= ~np.isnan(values.reshape(len(valid), -1)).any(axis=1)
    if not valid.any() or valid.mean() < 0.5:
        fix = "Mend them, or --drop a column"
        if len(table.files) > 1:
            fix = "If the files are different logs, name only one"
        raise InputError(
            f"Only {valid.sum():,} rows of {table.name} are whole transitions, with no value missing. {fix}."
        )
    if not valid.all():
        table.note(f"{np.sum(~valid):,} transitions lack a value, and are left out.")
    return log if valid.all() and log.lengths.all() else log.select(valid)


def _downsample(log: Log, period: float, bins: int | None, roles: Roles, labels: Labels) -> Log:
    """Merge several steps into one: sum rewards, average continuous actions, keep the first discrete one."""
    stride = round(period / log.period) if log.period else 0
    if not stride or not np.isclose(stride * (log.period or 0), period, rtol=0.01):
        step = f"{log.period:g}s" if log.period else "which is uneven"
        raise InputError(f"For a log of episodes, --period must be a multiple of its own step, {step}.")
    first = np.flatnonzero((log.rows - log.bounds[log.episode]) % stride == 0)
    rows = np.union1d(log.rows[first], log.bounds[1:] - 1)
    actions = None if log.actions is None else log.actions[first]
    if log.actions is not None:
        levels = column_levels(
            dict(zip(roles.actions, log.actions.T, strict=True)), bins, roles.ranges, labels
        )
        means = np.add.reduceat(log.actions, first) / np.diff(first, append=log.transitions)[:, None]
        actions = np.where([name in levels for name in roles.actions], log.actions[first], means).astype(
            np.float32
        )
    return replace(
        log,
        states=log.states[rows],
        bounds=np.searchsorted(rows, log.bounds),
        time_limit=log.time_limit and -(-log.time_limit // stride),
        actions=actions,
        rewards=None if log.rewards is None else np.add.reduceat(log.rewards, first),
        times=None if log.times is None else log.times[rows],
        period=period,
    )
