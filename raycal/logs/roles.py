"""What the user's options make of a log's columns."""

from dataclasses import dataclass
from typing import Any, Self

from raycal.errors import InputError
from raycal.logs.expression import columns_in, spell_out
from raycal.logs.formats.raw_table import Table
from raycal.logs.names import find, find_all, is_usual, natural, with_role
from raycal.logs.options import LogOptions


@dataclass
class Roles:
    actions: list[str]
    reward: str | None  # a column
    expression: str | None
    target: str | None
    disturbances: list[str]
    modes: list[str]
    needed: list[str]  # the columns that the user named, which no rule may drop

    @classmethod
    def find(cls, names: list[str], options: LogOptions, episodic: bool = False) -> Self:
        rewards = with_role("reward" if episodic else "plant reward", names, options)
        actions = find_all(options.action, names)
        if not actions and options.predict is None and (episodic or rewards or options.reward is not None):
            actions = [n for n in usual_actions(names, options) if episodic or n.lower().startswith("act")]
        reward, expression = (rewards[0] if rewards and actions else None), None
        if options.reward is not None:
            if not actions:
                raise InputError("A reward needs actions. Name their columns with --action.")
            expression = _spelled(options.reward, names)
            used = columns_in(expression)
            is_column = len(used) == 1 and expression == f"`{used[0]}`" and used[0] not in actions
            reward, expression = (used[0], None) if is_column else (None, expression)
        target = None if options.predict is None else find(options.predict, names)
        disturbances, modes = find_all(options.disturbance, names), find_all(options.mode, names)
        for name in {*actions} & {*disturbances, *modes}:
            raise InputError(f"{name!r} cannot be an action and also a disturbance or a mode.")
        if target in modes:
            raise InputError(f"{target!r} cannot be both predicted and encoded as a mode.")
        needed = [*actions, *disturbances, *modes, *columns_in(expression), *filter(None, [target, reward])]
        for name in (name for name in needed if name.casefold() in map(str.casefold, options.drop)):
            raise InputError(f"The column {name!r} is needed for the task, so --drop cannot take it.")
        needed += find_all([name for name in options.keep if "*" not in name], names)
        return cls(actions, reward, expression, target, disturbances, modes, needed)

    def observed(self, names: list[str], table: Table, fitted: dict[str, Any]) -> list[str]:
        """Of the possible observations, those that an earlier log had, or else that the options allow."""
        if "columns" in fitted:
            try:
                return [find(name, names, whole=True) for name in fitted["columns"]]
            except InputError as error:
                raise InputError(f"{table.name} lacks a column of the training log. {error}") from None
        options, known = table.options, list(dict.fromkeys([*names, *table.columns, *self.needed]))
        sensed = columns_in(self.expression)
        rewards = [n for n in names if self.actions and is_usual("plant reward", n) and n not in sensed]
        table.dropped |= {name: "another reward is used" for name in rewards if name != self.reward}
        names = [name for name in names if name not in rewards]
        kept, dropped = find_all(options.keep, known) or names, find_all(options.drop, known)
        for name in names:
            if name not in self.needed and (name in dropped or name not in kept):
                table.dropped[name] = "named by --drop" if name in dropped else "not named by --keep"
        return [name for name in names if name not in table.dropped]


def usual_actions(names: list[str], options: LogOptions) -> list[str]:
    """`action` or `action_0`, ...; else `action_x`, ...; else `a` or `a0`, ..."""
    found = with_role("action", names, options)
    spelled = [name for name in found if name.lower().startswith("act")]
    extras = ("prob", "logp", "logit", "dist", "mask", "name", "value", "mean", "std")
    named = [name for name in names if name.lower().startswith(("action_", "actions_", "action."))]
    named = [n for n in named if n not in options.drop and not any(extra in n.lower() for extra in extras)]
    return sorted(spelled, key=natural) or named or sorted(found, key=natural)


def _spelled(reward: str, names: list[str]) -> str:
    try:
        return f"`{reward if reward in names else find(reward, names)}`"
    except InputError:
        return spell_out(reward, names)
