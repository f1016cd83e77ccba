"""Resolving the options that define the task into columns: actions, reward, target and so on."""

import re
from dataclasses import dataclass
from typing import Any, Self

from raycal.errors import InputError
from raycal.logs.expression import columns_in, qualify_columns
from raycal.logs.formats.raw_table import RawTable
from raycal.logs.names import find_column, find_columns, name_suggests, natural_key, role_columns
from raycal.logs.options import LogOptions

_ABOUT_ACTION = re.compile("prob|logp|logit|dist|mask|name|value|mean|std")  # as in `action_prob`


@dataclass
class Roles:
    actions: list[str]
    reward: str | None  # a column
    expression: str | None  # or else the reward as an expression
    target: str | None  # the column to predict
    disturbances: list[str]
    modes: list[str]
    required: list[str]  # the columns that the user named, which no rule may drop
    loops: dict[str, str | float]  # as --setpoint declares them
    ranges: dict[str, list[float]]

    @classmethod
    def find(cls, names: list[str], options: LogOptions, episodic: bool = False) -> Self:
        rewards = role_columns("reward" if episodic else "plant reward", names, options)
        actions = find_columns(options.action, names)
        rewarded = rewards or options.reward is not None or options.setpoint
        if not actions and options.predict is None and (episodic or rewarded):
            actions = [n for n in default_actions(names, options) if episodic or n.lower().startswith("act")]
        reward, expression = (rewards[0] if rewards and actions else None), None
        loops, ranges = _declared_loops(names, options, actions), _declared_ranges(names, options, actions)
        if loops and options.reward is None:
            reward, expression = None, _absolute_error(loops)
        if options.reward is not None:
            if not actions:
                raise InputError("A reward needs actions. Name their columns with --action.")
            expression = _as_expression(options.reward, names)
            used = columns_in(expression)
            is_column = len(used) == 1 and expression == f"`{used[0]}`" and used[0] not in actions
            reward, expression = (used[0], None) if is_column else (None, expression)
        target = None if options.predict is None else find_column(options.predict, names)
        disturbances, modes = find_columns(options.disturbance, names), find_columns(options.mode, names)
        setpoints = [name for name in loops.values() if isinstance(name, str)]
        for name in loops.keys() & {*disturbances, *setpoints}:
            raise InputError(f"{name!r} has a setpoint, so it cannot be a disturbance or a setpoint itself.")
        for name in {*loops, *setpoints} & {*modes}:
            raise InputError(f"{name!r} is part of a loop, so --mode cannot encode it.")
        disturbances += setpoints
        for name in {*actions} & {*disturbances, *modes}:
            raise InputError(f"{name!r} cannot be an action and also a disturbance or a mode.")
        if target in modes:
            raise InputError(f"{target!r} cannot be both predicted and encoded as a mode.")
        required = [*actions, *disturbances, *modes, *columns_in(expression), *filter(None, [target, reward])]
        required += loops
        for name in (name for name in required if name.casefold() in map(str.casefold, options.drop)):
            raise InputError(f"The column {name!r} is needed for the task, so --drop cannot take it.")
        required += find_columns([name for name in options.keep if "*" not in name], names)
        return cls(actions, reward, expression, target, disturbances, modes, required, loops, ranges)

    def observed(self, names: list[str], table: RawTable, fitted: dict[str, Any]) -> list[str]:
        """The `names` to observe: those of the training log, or else those that --keep and --drop allow."""
        if "columns" in fitted:
            try:
                return [find_column(name, names, strict=True) for name in fitted["columns"]]
            except InputError as error:
                raise InputError(f"{table.name} lacks a column of the training log. {error}") from None
        options, known = table.options, list(dict.fromkeys([*names, *table.columns, *self.required]))
        rewards = {name for name in names if self.actions and name_suggests("plant reward", name)}
        rewards -= {*columns_in(self.expression)}
        table.dropped |= {n: "another reward is used" for n in names if n in rewards and n != self.reward}
        names = [name for name in names if name not in rewards]
        kept, dropped = find_columns(options.keep, known) or names, find_columns(options.drop, known)
        for name in names:
            if name not in self.required and (name in dropped or name not in kept):
                table.dropped[name] = "named by --drop" if name in dropped else "not named by --keep"
        return [name for name in names if name not in table.dropped]


def default_actions(names: list[str], options: LogOptions) -> list[str]:
    """The actions by name: `action` or `action_0`, ...; else `action_x`, ...; else `a` or `a0`, ..."""
    found = role_columns("action", names, options)
    explicit = [name for name in found if name.lower().startswith("act")]
    named = [name for name in names if name.lower().startswith(("action_", "actions_", "action."))]
    named = [name for name in named if name not in options.drop and not _ABOUT_ACTION.search(name.lower())]
    return sorted(explicit, key=natural_key) or named or sorted(found, key=natural_key)


def _declared_loops(names: list[str], options: LogOptions, actions: list[str]) -> dict[str, str | float]:
    if options.setpoint and not actions:
        raise InputError("A setpoint needs actions. Name their columns with --action.")
    loops: dict[str, str | float] = {}
    for pair in options.setpoint.items():
        measurement, setpoint = _find_loop("=".join(pair), names)
        if measurement in loops:
            raise InputError(f"{measurement!r} has two setpoints. Give --setpoint once for it.")
        for name in {measurement, setpoint} & {*actions}:
            raise InputError(
                f"{name!r} is an action, so --setpoint cannot take it. Give a measurement and its target; "
                "if the agent moves the setpoint, give the target as a number."
            )
        loops[measurement] = setpoint
    return loops


def _find_loop(text: str, names: list[str]) -> tuple[str, str | float]:
    """The measurement and setpoint in `Temp=SP`. Names may hold `=` too, so each split is tried."""
    errors = []
    for split in re.finditer("=", text):
        left, right = text[: split.start()], text[split.end() :].strip()
        is_number = right not in names and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?", right)
        try:
            return find_column(left, names), float(right) if is_number else find_column(right, names)
        except InputError as error:
            errors.append(error)
    raise InputError(f"In --setpoint {text}: {errors[-1]}")


def _absolute_error(loops: dict[str, str | float]) -> str:
    targets = {name: f"`{to}`" if isinstance(to, str) else f"{to:.12g}" for name, to in loops.items()}
    return "-" + " - ".join(f"abs(`{name}` - {target})" for name, target in targets.items())


def _declared_ranges(names: list[str], options: LogOptions, actions: list[str]) -> dict[str, list[float]]:
    ranges: dict[str, list[float]] = {}
    for pattern, limits in options.range.items():
        try:
            found = find_columns([pattern], names)
        except InputError as error:
            raise InputError(f"In --range: {error}") from None
        if not (chosen := [name for name in found if name in actions]):
            raise InputError(f"--range is for actions, and {found[0]!r} is none. Name it with --action.")
        ranges |= dict.fromkeys(chosen, limits)
    return ranges


def _as_expression(reward: str, names: list[str]) -> str:
    try:
        return f"`{reward if reward in names else find_column(reward, names)}`"
    except InputError:
        return qualify_columns(reward, names)
