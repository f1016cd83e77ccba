"""A table of an agent's steps as a Log of episodes."""

from dataclasses import replace
from typing import Any

import numpy as np

from raycal.errors import InputError
from raycal.logs.actions import levels, read_coded
from raycal.logs.build import side_by_side
from raycal.logs.expression import columns_in, compile_reward
from raycal.logs.formats import cells
from raycal.logs.formats.raw_table import Table
from raycal.logs.log import Log
from raycal.logs.names import is_usual, predecessor, with_role
from raycal.logs.roles import Roles, usual_actions
from raycal.logs.time.detection import rows_in_range
from raycal.logs.time.parsing import Stamps
from raycal.logs.transitions.episodes import Episodes, Steps, find_episodes, from_arrival, in_order
from raycal.logs.transitions.states import paired_columns, state_columns

FLAGS = ("first", "last", "done", "terminated", "truncated")
MARKERS = ("episode", "stream", "step", "time_limit", *FLAGS)


def holds_transitions(table: Table, stamps: Stamps | None) -> bool:
    """Whether the table has actions, and episodes or next states. Any other is a plant log."""
    names, options = list(table.columns), table.options
    if not options.action and not usual_actions(names, options):
        has_next = any(
            is_usual("state", predecessor(name) or "") for name in names if name not in options.drop
        )
        if options.role.keys() & {"next_state", *FLAGS} or (has_next and options.predict is None):
            raise InputError(f"Found no action among {', '.join(names[:20])}. Name its column with --action.")
        return False
    if (
        "next_state" in options.role
        or paired_columns(names)
        or any(with_role(r, names, options) for r in FLAGS)
    ):
        return True
    rewarded = options.reward is None and bool(with_role("reward", names, options))
    if with_role("episode", names, options):
        return stamps is None or (rewarded and not options.action)
    named = any(with_role(role, names, options) for role in ("step", "state"))
    return rewarded and (bool(options.time_limit) or (stamps is None and named))


def read_transitions(
    table: Table, stamps: Stamps | None, fitted: dict[str, Any], after: float | None
) -> tuple[Log, Roles]:
    """The log with continuous actions. What `fitted` lacks is decided from the table, and entered in it."""
    options, names = table.options, list(table.columns)
    for option in ("mode", "trace", "hold"):
        if getattr(options, option):
            raise InputError(f"--{option} is for plant logs, and {table.name} holds an agent's episodes.")
    roles = Roles.find(names, options, episodic=True)
    markers = {role: name for role in MARKERS for name in with_role(role, names, options)[:1]}
    table.roles |= {name: role for role, name in markers.items()}
    states, successors = state_columns(table, roles, fitted)
    rows = rows_in_range(table, stamps, after)
    labels = fitted.setdefault("labels", {})

    def matrix(columns: list[str], coded: bool = False) -> Any:
        parts = [
            read_coded(table, n, table.columns[n], labels) if coded else table.readings(n) for n in columns
        ]
        for name, values in zip(columns, parts, strict=True):
            if np.isnan(values).all():
                raise InputError(
                    f"The column {name!r} holds no numbers. Mend it, or leave it out with --drop."
                )
        return side_by_side(parts, rows) if parts else None

    rewards = matrix([roles.reward] if roles.reward else [])
    scored = columns_in(roles.expression)
    if roles.expression and scored and not {*scored} & {*states, *roles.actions}:
        # Arithmetic on what was logged for each step, such as `-cost`, is one more reward column.
        logged = matrix(scored)
        rewards = compile_reward(roles.expression, scored, [])(logged, logged)[:, None]
        rewards[np.isinf(rewards)] = np.nan
        table.roles |= dict.fromkeys(scored, "reward")
        table.dropped = {name: why for name, why in table.dropped.items() if name not in scored}
        roles.expression = None
    found = {role: _marker(table, role, name)[rows] for role, name in markers.items()}
    limits = found.pop("time_limit", np.zeros(1))
    steps = Steps(
        states=matrix(states),
        next_states=matrix(successors),
        actions=matrix(roles.actions, coded=True),
        rewards=None if rewards is None else rewards[:, 0],
        file=table.file_of[rows],
        times=stamps.seconds[rows] if stamps else None,
        **{role: found.get(role) for role in MARKERS if role != "time_limit"},
    )
    table.columns.clear()
    steps = in_order(steps)
    period = _even_step(steps.times)
    stated = options.time_limit or int(np.nan_to_num(limits, posinf=0).max(initial=0)) or None
    episodes = find_episodes(steps, period, stated)
    if options.time_limit is None and stated and episodes.lengths.max() > stated:
        episodes = find_episodes(steps, period, None)
    if (moved := from_arrival(steps, episodes)) is not steps:
        steps, episodes = moved, find_episodes(moved, period, stated)
    table.note(episodes.note)
    log = replace(_assemble(steps, episodes, states, period, table), action_columns=tuple(roles.actions))
    fitted["columns"] = states
    if roles.target is not None and roles.target not in states:
        raise InputError(f"Only an observation can be predicted, and {roles.target!r} is none.")
    if options.period is not None:
        log = _subsampled(log, options.period, options.bins)
    if roles.target is not None:
        targets = log.states[log.rows + 1, states.index(roles.target)]
        log = replace(
            log, rewards=targets, continuing=True, time_limit=None, terminated=log.terminated & False
        )
    return log, roles


def _marker(table: Table, role: str, name: str) -> np.ndarray:
    values = table.columns[name]
    if role in ("episode", "stream"):
        codes = cells.to_labels(values)[0]
        # A spreadsheet may name an episode only in its first row.
        return codes[np.maximum.accumulate(np.where(codes >= 0, np.arange(len(codes)), 0))]
    numbers = table.numbers(name)
    if role not in FLAGS:
        return numbers
    if cells.is_text(values):
        codes, words = cells.to_labels(values)
        letters = [{"t": 1, "y": 1, "f": 0, "n": 0}.get(word.lower(), np.nan) for word in words]
        numbers = np.where(np.isnan(numbers), np.array([*letters, 0])[codes], numbers)
    else:
        numbers = np.nan_to_num(numbers)
    odd = np.flatnonzero((numbers != 0) & (numbers != 1))
    if len(odd):
        raise InputError(
            f"{name!r} is {values[odd[0]].as_py()!r} at {table.place(odd[0])}, but a flag must be true or "
            f"false, 1 or 0. If the column is no flag, leave it out with --drop."
        )
    return numbers == 1


def _even_step(times: np.ndarray | None) -> float | None:
    """The time between steps, unless it is a computer's clock that merely ran along."""
    if times is None or len(times) < 2:
        return None
    steps = np.diff(times)
    step = float(np.median(steps))
    return float(f"{step:.6g}") if step > 0 and np.mean(np.abs(steps - step) < step / 20) > 0.75 else None


def _assemble(
    steps: Steps, episodes: Episodes, columns: list[str], period: float | None, table: Table
) -> Log:
    last, times = episodes.after - 1, steps.times
    acts = np.ones(len(steps), bool)
    if steps.next_states is not None:
        added, finals = episodes.after, steps.next_states[last]
    else:
        # Nothing shows where an episode's last step led. If it terminated, its reward must not be lost.
        repeated = episodes.terminated & ~episodes.has_final
        acts[last[~repeated]] = False
        added, finals = episodes.after[repeated], steps.states[last[repeated]]
        if repeated.any():
            table.note("The log lacks terminal states, so a terminating step stays in its own state.")
    bounds = np.append(0, episodes.after + np.searchsorted(added, episodes.after, side="right"))
    log = Log(
        states=np.insert(steps.states, added, finals, axis=0),
        columns=tuple(columns),
        bounds=bounds,
        terminated=episodes.terminated,
        resets=episodes.resets,
        continuing=episodes.time_limit is None,
        time_limit=episodes.time_limit,
        actions=None if steps.actions is None else steps.actions[acts],
        rewards=None if steps.rewards is None else steps.rewards[acts],
        times=None if times is None else np.insert(times, added, times[added - 1] + (period or 0)),
        period=period,
    )
    known = ~np.isnan(log.states).any(axis=1)
    whole = known[log.rows] & known[log.rows + 1]
    for values in (log.actions, log.rewards):
        if values is not None and len(whole):
            whole &= ~np.isnan(values.reshape(len(whole), -1)).any(axis=1)
    if not whole.any() or whole.mean() < 0.5:
        fix = "Mend them, or --drop a column"
        if len(table.files) > 1:
            fix = "If the files are different logs, name only one"
        raise InputError(
            f"Only {whole.sum():,} rows of {table.name} are whole transitions, with no value missing. {fix}."
        )
    if not whole.all():
        table.note(f"{np.sum(~whole):,} transitions lack a value, and are left out.")
    return log if whole.all() and log.lengths.all() else log.select(whole)


def _subsampled(log: Log, period: float, bins: int | None) -> Log:
    """Every few steps as one: rewards summed, continuous actions averaged, and of discrete ones the first."""
    every = round(period / log.period) if log.period else 0
    if not every or not np.isclose(every * (log.period or 0), period, rtol=0.01):
        step = f"{log.period:g}s" if log.period else "which is uneven"
        raise InputError(f"For a log of episodes, --period must be a multiple of its own step, {step}.")
    first = np.flatnonzero((log.rows - log.bounds[log.episode]) % every == 0)
    rows = np.union1d(log.rows[first], log.bounds[1:] - 1)
    actions = log.actions
    if actions is not None:
        means = np.add.reduceat(actions, first) / np.diff(first, append=log.transitions)[:, None]
        actions = means.astype(np.float32) if bins is not None or levels(actions) is None else actions[first]
    return replace(
        log,
        states=log.states[rows],
        bounds=np.searchsorted(rows, log.bounds),
        time_limit=log.time_limit and -(-log.time_limit // every),
        actions=actions,
        rewards=None if log.rewards is None else np.add.reduceat(log.rewards, first),
        times=None if log.times is None else log.times[rows],
        period=period,
    )
