"""Which columns of a table of transitions hold the state, and which the next state."""

from typing import Any

from raycal.errors import InputError
from raycal.logs.expression import columns_in
from raycal.logs.formats.raw_table import Table
from raycal.logs.names import find_all, is_usual, natural, plain, predecessor, with_role
from raycal.logs.plant.features import why_useless
from raycal.logs.roles import Roles


def paired_columns(names: list[str]) -> dict[str, str]:
    """For each column that has one, the column of its next value."""
    by_plain = {plain(name): name for name in names}
    pairs = {by_plain.get(predecessor(name) or ""): name for name in names}
    return {state: name for state, name in pairs.items() if state is not None}


def state_columns(table: Table, roles: Roles, fitted: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The columns of the state, and those of the next state if the log has them."""
    options = table.options
    unused = [n for n in table.columns if n not in {*table.roles, *roles.actions, roles.reward}]
    named = find_all(options.role.get("next_state", []), unused)
    marked = [name for name in unused if is_usual("state", predecessor(name) or "")]
    pairs = paired_columns(unused)
    rest = [name for name in unused if name not in {*named, *marked, *pairs.values()}]
    states = with_role("state", rest, options)
    if "state" not in options.role:
        # `s` beside `x` and `v` is one more variable, while `obs_0` beside them is the state.
        words = [name for name in states if len(plain(name).split("_")[0].rstrip("0123456789")) > 1]
        states = words or (states if len(states) > 1 or marked else [])
        states = list(pairs) if pairs.keys() >= set(states) else states
        if len({plain(name).rstrip("0123456789") for name in states}) == 1:
            states.sort(key=natural)
        if options.keep or not states:
            spare = [name for name in rest if name not in states]
            states += spare if options.keep else [name for name in spare if _is_reading(table, name)]
        scored = columns_in(roles.expression)
        wanted = dict.fromkeys([*(n for n in roles.needed if n not in scored), *fitted.get("columns", [])])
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
    table.roles |= dict.fromkeys(successors, "next state")
    for name in unused:
        if name not in kept and name not in successors:
            table.dropped.setdefault(name, "not part of the state")
    return kept, successors


def _is_reading(table: Table, name: str) -> bool:
    """Whether a column without a telling name can be part of the state."""
    why = why_useless(name, table.readings(name))
    if why and not why.startswith("constant"):
        table.dropped[name] = why
    return name not in table.dropped and not plain(name).startswith(("prev_", "info", "action_", "return"))
