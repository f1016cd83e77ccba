"""A table of an agent's steps as a Log of episodes."""

from dataclasses import replace
from typing import Any

import numpy as np

from raycal.errors import InputError
from raycal.logs import cells, prepare
from raycal.logs.actions import levels, read_coded
from raycal.logs.build import side_by_side
from raycal.logs.clock import Clock
from raycal.logs.episodes import Episodes, Steps, find_episodes, from_arrival, in_order
from raycal.logs.log import Log
from raycal.logs.names import find_all, is_usual, natural, plain, predecessor, with_role
from raycal.logs.roles import Roles, usual_actions
from raycal.logs.table import Table

FLAGS = ("first", "last", "done", "terminated", "truncated")
MARKERS = ("episode", "stream", "step", "time_limit", *FLAGS)


def holds_transitions(table: Table, clock: Clock | None) -> bool:
    """Whether the table has actions, and episodes or next states. Any other is a plant log."""
    names, options = list(table.columns), table.options
    if not options.action and not usual_actions(names, options):
        if any(role in options.role for role in ("next_state", *FLAGS)) or (
            any(is_usual("state", predecessor(name) or "") for name in names) and options.predict is None
        ):
            raise InputError(f"Found no action among {', '.join(names[:20])}. Name its column with --action.")
        return False
    if "next_state" in options.role or _successors(names) or any(with_role(r, names, options) for r in FLAGS):
        return True
    rewarded = options.reward is None and bool(with_role("reward", names, options))
    if with_role("episode", names, options):
        return clock is None or (rewarded and not options.action)
    named = any(with_role(role, names, options) for role in ("step", "state"))
    return rewarded and (bool(options.time_limit) or (clock is None and named))


def read_transitions(
    table: Table, clock: Clock | None, fitted: dict[str, Any], after: float | None
) -> tuple[Log, Roles]:
    """The log with continuous actions. What `fitted` lacks is decided from the table, and entered in it."""
    options, names = table.options, list(table.columns)
    for option in ("mode", "trace", "hold"):
        if getattr(options, option):
            raise InputError(f"--{option} is for plant logs, and {table.name} holds an agent's episodes.")
    roles = Roles.find(names, options, episodic=True)
    markers = {role: name for role in MARKERS for name in with_role(role, names, options)[:1]}
    roles.others = dict.fromkeys(clock.columns if clock else [], "time") | {n: r for r, n in markers.items()}
    states, successors = _state_columns(table, roles, fitted)
    rows = clock.rows_in_range(table, after) if clock else np.arange(table.rows)
    labels = fitted.setdefault("labels", {})

    def matrix(columns: list[str], coded: bool = False) -> np.ndarray | None:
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
    found = {role: _marker(table, role, name)[rows] for role, name in markers.items()}
    limits = found.pop("time_limit", np.zeros(1))
    steps = Steps(
        states=matrix(states),  # type: ignore[arg-type]
        next_states=matrix(successors),
        actions=matrix(roles.actions, coded=True),
        rewards=None if rewards is None else rewards[:, 0],
        file=table.file_of(rows),
        times=clock.seconds[rows] if clock else None,
        **{role: found.get(role) for role in MARKERS if role != "time_limit"},
    )
    steps = in_order(steps)
    period = _even_step(steps.times)
    stated = options.time_limit or int(np.nan_to_num(limits, posinf=0).max(initial=0)) or None
    episodes = find_episodes(steps, period, stated)
    if options.time_limit is None and stated and episodes.lengths.max() > stated:
        episodes = find_episodes(steps, period, None)
    if (moved := from_arrival(steps, episodes)) is not steps:
        steps, episodes = moved, find_episodes(moved, period, stated)
    table.notes += filter(None, [episodes.note])
    log = replace(_assemble(steps, episodes, states, period, table), action_columns=tuple(roles.actions))
    fitted["columns"] = states
    if roles.target is not None:
        if roles.target not in states:
            raise InputError(f"Only an observation can be predicted, and {roles.target!r} is none.")
        rewards = log.states[log.rows + 1, states.index(roles.target)]
        log = replace(
            log, rewards=rewards, continuing=True, time_limit=None, terminated=log.terminated & False
        )
    return (log if options.period is None else _subsampled(log, options.period, options.bins)), roles


def _successors(names: list[str]) -> dict[str, str]:
    """For each column that has one, the column of its next value."""
    by_plain = {plain(name): name for name in names}
    pairs = {by_plain.get(predecessor(name) or ""): name for name in names}
    return {state: name for state, name in pairs.items() if state is not None}


def _state_columns(table: Table, roles: Roles, fitted: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The columns of the state, and those of the next state if the log has them."""
    options = table.options
    unused = [n for n in table.columns if n not in {*roles.others, *roles.actions, roles.reward}]
    named = find_all(options.role.get("next_state", []), unused)
    marked = [name for name in unused if is_usual("state", predecessor(name) or "")]
    pairs = _successors(unused)
    rest = [name for name in unused if name not in {*named, *marked, *pairs.values()}]
    states = with_role("state", rest, options)
    if "state" not in options.role:
        # `s` beside `x` and `v` is one more variable, while `obs_0` beside them is the state.
        states = [n for n in states if len(plain(n).split("_")[0].rstrip("0123456789")) > 1] or (
            states if len(states) > 1 or marked else []
        )
        states = list(pairs) if pairs.keys() >= set(states) else states
        if len({plain(name).rstrip("0123456789") for name in states}) == 1:
            states.sort(key=natural)
        if options.keep or not states:
            spare = [name for name in rest if name not in states]
            states += spare if options.keep else [name for name in spare if _is_reading(table, name)]
        wanted = dict.fromkeys([*roles.needed, *fitted.get("columns", [])])
        states += [name for name in wanted if name in rest and name not in states]
    successors = named or [pairs[name] for name in states if name in pairs] or sorted(marked, key=natural)
    kept = roles.observed(states, table, fitted)
    if len(successors) == len(states):
        pairs = dict(zip(states, successors, strict=True))
    elif successors and (named or any(name not in pairs for name in kept)):
        raise InputError(
            f"The state has {len(states)} columns ({', '.join(states[:8])}), but the next state has "
            f"{len(successors)} ({', '.join(successors[:8])}). Name them with --role state=... and "
            "--role next_state=..."
        )
    if not kept:
        raise InputError(f"Found no state in {table.name}. Name its columns with --role state=PATTERN.")
    successors = [pairs[name] for name in kept] if successors else []
    roles.others |= dict.fromkeys(successors, "next state")
    for name in unused:
        if name not in kept and name not in successors:
            table.dropped.setdefault(name, "not part of the state")
    return kept, successors


def _is_reading(table: Table, name: str) -> bool:
    """Whether a column without a telling name can be part of the state."""
    why = prepare.why_useless(name, table.readings(name))
    if why and not why.startswith("constant"):
        table.dropped[name] = why
    return name not in table.dropped and not plain(name).startswith(("prev_", "info", "action_", "return"))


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
        letters = np.array([*({"t": 1, "y": 1, "f": 0, "n": 0}.get(w.lower(), np.nan) for w in words), 0])[
            codes
        ]
        numbers = np.where(np.isnan(numbers), letters, numbers)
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
    last = episodes.after - 1
    acts = np.ones(len(steps), bool)
    if steps.next_states is not None:
        added, finals = episodes.after, steps.next_states[last]
    else:
        # Nothing shows where an episode's last step led. If it terminated, its reward must not be lost.
        repeated = episodes.terminated & ~episodes.has_final
        acts[last[~repeated]] = False
        added, finals = episodes.after[repeated], steps.states[last[repeated]]
        if repeated.any():
            table.notes.append("The log lacks terminal states, so a terminating step stays in its own state.")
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
        times=None
        if steps.times is None
        else np.insert(steps.times, added, steps.times[added - 1] + (period or 0)),
        period=period,
    )
    known = ~np.isnan(log.states).any(axis=1)
    whole = known[log.rows] & known[log.rows + 1]
    for values in (log.actions, log.rewards):
        if values is not None and len(whole):
            whole &= ~np.isnan(values.reshape(len(whole), -1)).any(axis=1)
    if not whole.any() or whole.mean() < 0.5:
        raise InputError(
            f"Only {whole.sum():,} rows of {table.name} are whole transitions, with no value missing."
        )
    if not whole.all():
        table.notes.append(f"{np.sum(~whole):,} transitions lack a value, and are left out.")
    return log if whole.all() and log.lengths.all() else log.select(whole)


def _subsampled(log: Log, period: float, bins: int | None) -> Log:
    """Every few steps as one: rewards summed, continuous actions averaged, and of discrete ones the first."""
    every = round(period / log.period) if log.period else 0
    if not every or not np.isclose(every * (log.period or 0), period, rtol=0.01):
        step = f"{log.period:g}s" if log.period else "which is uneven"
        raise InputError(f"For a log of episodes, --period must be a multiple of its own step, {step}.")
    first = np.flatnonzero((log.rows - log.bounds[log.episode]) % every == 0)
    rows = np.union1d(log.rows[first], log.bounds[1:] - 1)
    actions, rewards = log.actions, log.rewards
    if actions is not None:
        means = np.add.reduceat(actions, first) / np.diff(first, append=log.transitions)[:, None]
        actions = means.astype(np.float32) if bins is not None or levels(actions) is None else actions[first]
    if rewards is not None:
        ends = np.append(first[1:], log.transitions) - 1
        rewards = rewards[ends] if actions is None else np.add.reduceat(rewards, first)
    return replace(
        log,
        states=log.states[rows],
        bounds=np.searchsorted(rows, log.bounds),
        time_limit=log.time_limit and -(-log.time_limit // every),
        actions=actions,
        rewards=rewards,
        times=None if log.times is None else log.times[rows],
        period=period,
    )
