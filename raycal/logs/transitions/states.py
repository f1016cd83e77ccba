"""Which columns of a table of transitions hold the state, and which the next state."""

from typing import Any

from raycal.errors import InputError
from raycal.logs.expression import columns_in
from raycal.logs.formats.raw_table import RawTable
from raycal.logs.names import (
    find_columns,
    is_next_state,
    is_setpoint_name,
    natural_key,
    role_columns,
    snake_case,
    strip_next,
)
from raycal.logs.plant.features import drop_reason
from raycal.logs.roles import Roles
from raycal.logs.schedules import is_schedule


def next_value_columns(names: list[str]) -> dict[str, str]:
    """For each column that has one, the column of its next value."""
    by_name = {snake_case(name): name for name in names}
    pairs = {by_name.get(strip_next(name) or ""): name for name in names}
    return {state: name for state, name in pairs.items() if state is not None}


def state_columns(table: RawTable, roles: Roles, fitted: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The columns of the state, and those of the next state if the log has them.

    A setpoint without a column for its next value stands for itself among the latter.
    """
    options = table.options
    unused = [n for n in table.columns if n not in {*table.roles, *roles.actions, roles.reward}]
    named = find_columns(options.role.get("next_state", []), unused)
    marked = list(filter(is_next_state, unused))
    pairs = next_value_columns(unused)
    rest = [name for name in unused if name not in {*named, *marked, *pairs.values()}]
    states = role_columns("state", rest, options)
    if "state" not in options.role:
        # `s` beside `x` and `v` is one more variable, while `obs_0` beside them is the state.
        words = [name for name in states if len(snake_case(name).split("_")[0].rstrip("0123456789")) > 1]
        states = words or (states if len(states) > 1 or marked else [])
        states = list(pairs) if pairs.keys() >= set(states) else states
        if len({snake_case(name).rstrip("0123456789") for name in states}) == 1:
            states.sort(key=natural_key)
        if options.keep or not states:
            spare = [name for name in rest if name not in states]
            states += spare if options.keep else [name for name in spare if _is_reading(table, name, roles)]
        required = [name for name in roles.required if name not in columns_in(roles.expression)]
        wanted = dict.fromkeys([*required, *fitted.get("columns", [])])
        states += [name for name in wanted if name in rest and name not in states]
    successors = named or [pairs[name] for name in states if name in pairs] or sorted(marked, key=natural_key)
    setpoints = _setpoint_columns(table, roles, rest, states)
    own = states if len(successors) == len(states) else [name for name in states if name not in setpoints]
    states = [
        *states,
        *(name for name in dict.fromkeys([*roles.loops, *setpoints]) if name in rest and name not in states),
    ]
    kept = roles.observed(states, table, fitted)
    pairs = {name: name for name in setpoints} | pairs
    if len(successors) == len(own) and {*states} <= {*own, *pairs}:
        pairs |= dict(zip(own, successors, strict=True))
    elif successors and (named or any(name not in pairs for name in kept)):
        raise InputError(
            f"The state has {len(states)} columns ({', '.join(states[:8])}), but the next state has "
            f"{len(successors)} ({', '.join(successors[:8])}). Name them with --role state=... and "
            "--role next_state=..."
        )
    if not kept:
        raise InputError(f"Found no state in {table.name}. Name its columns with --role state=PATTERN.")
    successors = [pairs[name] for name in kept] if successors else []
    table.roles |= {name: "next state" for name in successors if name not in kept}
    for name in unused:
        if name not in kept and name not in successors:
            table.dropped.setdefault(name, "not part of the state")
    return kept, successors


def _setpoint_columns(table: RawTable, roles: Roles, rest: list[str], states: list[str]) -> list[str]:
    """The declared setpoints, and the likely ones among the columns that the reward uses beside the state."""
    used = columns_in(roles.expression)
    likely = [
        name
        for name in (used if {*used} & {*states} else [])
        if name in rest
        and (name in roles.disturbances or is_setpoint_name(name) or is_schedule(table.readings(name)))
    ]
    return [name for name in [*roles.loops.values(), *likely] if isinstance(name, str) and name in rest]


def _is_reading(table: RawTable, name: str, roles: Roles) -> bool:
    """Whether a column without a conventional name can be part of the state."""
    reason = drop_reason(name, table.readings(name), bool(roles.actions) and roles.target is None)
    if reason and not reason.startswith("constant"):
        table.dropped[name] = reason
    is_bookkeeping = snake_case(name).startswith(("prev_", "info", "action_", "return"))
    return name not in table.dropped and not is_bookkeeping
