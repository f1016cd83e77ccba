"""Column names: recognising a role by its conventional name, and matching the names that a user types."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import chain

from raycal.errors import InputError, unknown
from raycal.logs.options import SECONDS, LogOptions

_UNIT = "|".join(SECONDS)
_STATE = r"(states?|obs|observations?)"
_ROLE_PATTERNS = {
    "time": r"((date|local|utc|unix|epoch|elapsed|sample|event|log|sim|wall)_?)?"
    rf"(time(_?stamp)?|(t_?)?stamp|ts|t|zeit(stempel)?|uhrzeit|temps|heure|hora|tijd|elapsed|unix|seconds|secs?)"
    rf"(_(utc|local|unix|(in_)?({_UNIT})))?",
    "date": r"date|datum|fecha",
    "tag": r"(tag|sensor|signal|variable|point|channel|metric|parameter|item|field)(_?(name|id|path))?"
    r"|(var_?)?name|path|messstelle|messpunkt|datenpunkt",
    "value": r"((tag|var|int|float|real|double|numeric|ip_trend)_?)?val(ue)?|reading|wert|messwert",
    "unit": r"(eng(ineering)?_?)?units?|uom|einheit",
    "state": rf"((current|cur)_)?({_STATE}(_.+|\d+)?|[so](_?\d+|_t)?)",
    "action": r"(actions?|act)(_?\d+)?|a(_?\d+|_t)?",
    "reward": r"(next_)?rewards?|rews?|r(_t)?",
    # In a plant log, `R` and `A` are sensors.
    "plant reward": r"rewards?",
    "episode": r"(episodes?|ep|eps(?=_id)|traj|trajectory|rollout)(_?(id|index|idx|number|num|no))?",
    "stream": r"env_?(id|index|idx)",  # which of several parallel environments
    "step": r"(time_?)?steps?(_?(id|index|idx|number))?|transition_number|frame_index",
    "first": r"episode_starts?|is_first|first",
    "done": r"(is_|next_)?dones?|terminals?",
    "terminated": r"(is_|next_)?terminateds?|terminations?|is_terminal",
    "truncated": r"(is_|next_)?truncateds?|truncations?|time_?outs?|(infos?_)?time_?limit_truncated",
    "last": r"episode_(terminals|ends?)|is_last",
    "time_limit": r"time_limit",
}
_NEXT = re.compile(r"^(next|new)_?|^n(?=s_\d+$)|_(next|prime|tp1)(?=_|\d|$)")
_SETPOINT = r"set_?point|soll(wert)?|consigne|(?<![a-z])(sp|setpt|stpt|target)(?![a-z])"
_BRACKETED = re.compile(r"\s*[\[(][^\[\]()]*[^\[\]()\d][^\[\]()]*[\])]$")


def without_unit(name: str) -> str:
    return _BRACKETED.sub("", name[:200]) or name


def snake_case(name: str) -> str:
    """A name in lower case with its words joined by `_`: `Next State[0]` is `next_state_0`."""
    return re.sub(r"[\W_]+", "_", name.replace("'", "_next").casefold()).strip("_")


def natural_key(name: str) -> list[tuple[int, str]]:
    """A sort key that puts obs_2 before obs_10."""
    return [(int(digits or -1), text) for digits, text in re.findall(r"(\d{1,30})|(\D+)", name.casefold())]


def name_suggests(role: str, name: str) -> bool:
    """Whether this is a conventional name for the role, such as `obs_3` for "state"."""
    return re.fullmatch(_ROLE_PATTERNS[role], snake_case(without_unit(name))) is not None


def _words(name: str) -> str:
    return snake_case(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", without_unit(name)))


def is_setpoint_name(name: str) -> bool:
    """Whether this is a conventional name for a setpoint, such as `SP`, `TempSP` or `TIC101.SP`."""
    return re.search(_SETPOINT, _words(name)) is not None


def loop_name(name: str) -> str:
    """What the names of a measurement and its setpoint share: `tic101` for `TIC101.PV` and `TIC101.SP`."""
    return re.sub(rf"{_SETPOINT}|ist(wert)?$|(?<![a-z])pv(?![a-z])|_", "", _words(name))


def strip_next(name: str) -> str | None:
    """The name without its mark for a next value: `obs_0` for `next_obs_0`. None if it has no such mark."""
    stem, marks = _NEXT.subn("", snake_case(name), count=1)
    return stem if marks else None


def is_next_state(name: str) -> bool:
    return name_suggests("state", strip_next(name) or "")


def trace_name(column: str, decay: float) -> str:
    return f"{column} trace {decay:g}"


def traced_column(name: str) -> str | None:
    """The column of which this is a memory trace, if it is one."""
    match = re.fullmatch(r"(.+) trace [\d.e-]+", name)
    return match[1] if match else None


def find_column(name: str, columns: Collection[str], strict: bool = False) -> str:
    """The one column that a user means. Case, spacing and the unit matter only to tell columns apart.

    Unless `strict`, a tag's path and attribute may be left out too: `TT101` finds `Line2/TT101.PV`.
    """
    for form in (str, lambda text: "".join(text.casefold().split())):
        for stem in (str, without_unit):
            found = [column for column in columns if form(stem(column)) == form(name.strip())]
            if found:
                return _single_match(name, found)
    tag = re.compile(rf"(^|[\\/.:\]]){re.escape(name.strip())}(\.\w+)?$", re.IGNORECASE)
    if not strict and name.strip() and (found := [c for c in columns if tag.search(without_unit(c))]):
        return _single_match(name, found)
    error = unknown("column", name, columns)
    raise InputError(f"{error} For several columns, give the option once for each.") if "," in name else error


def _single_match(name: str, found: list[str]) -> str:
    if len(found) > 1:
        raise InputError(f"{name!r} could be {found[0]!r} or {found[1]!r}. Give the name in full.")
    return found[0]


def find_columns(names: Iterable[str], columns: Collection[str], strict: bool = False) -> list[str]:
    """The columns that match names, patterns with `*`, or a vector's name: `obs` finds `obs_0`, `obs_1`."""
    found: list[str] = []
    for name in names:
        glob = ".*".join(map(re.escape, re.split(r"\*+", name)))
        pattern = glob if "*" in name else rf"{glob}_\d+"
        matches = [column for column in columns if re.fullmatch(pattern, column, re.IGNORECASE)]
        found += matches if matches and name not in columns else [find_column(name, columns, strict)]
    return list(dict.fromkeys(found))


def matching_columns(names: Iterable[str], columns: Collection[str]) -> list[str]:
    """As `find_columns`, but a name that matches no column is passed over."""
    found = []
    for name in names:
        with suppress(InputError):
            found += find_columns([name], columns)
    return found


def named_columns(options: LogOptions) -> list[str]:
    """The column names and patterns that occur in the options, as the user typed them."""
    named = [*options.keep, *options.drop, *options.action, *options.disturbance, options.predict]
    named += [*options.setpoint, *options.setpoint.values()]
    return [name for name in chain(named, *options.role.values()) if name]


def role_columns(role: str, columns: Collection[str], options: LogOptions) -> list[str]:
    """The columns that the user gave this role, or else those with a conventional name for it."""
    if role in options.role:
        return find_columns(options.role[role], columns, strict=True)
    taken = [] if role in ("state", "action") else [name.casefold() for name in named_columns(options)]
    return [name for name in columns if name_suggests(role, name) and name.casefold() not in taken]


def needs_precision(name: str, options: LogOptions) -> bool:
    """Whether a column may hold times, ids or mixed values, which float32 would spoil."""
    given = {snake_case(given) for names in options.role.values() for given in names}
    named = snake_case(name) in given or snake_case(without_unit(name)) in given
    return named or any(name_suggests(r, name) for r in ("time", "date", "episode", "step", "tag", "value"))


def is_unnamed(name: str) -> bool:
    """Whether this is the placeholder that `unique_names` gives a column without a name."""
    return re.fullmatch(r"column \d+", name) is not None


def unique_names(names: Iterable[object]) -> list[str]:
    """Names without padding, with a placeholder for an empty one and a number on a repeated one."""
    found: dict[str, None] = {}
    for position, raw in enumerate(names, 1):
        name = re.sub(r"[\x00-\x1f\x7f-\x9f\xa0]+", " ", str(raw)).replace("`", "'").strip(" \ufeff")
        name = name or f"column {position}"
        while name in found:
            name = f"{name} #{position}"
        found[name] = None
    return list(found)
