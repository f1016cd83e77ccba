"""The two ways in which raycal fails on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the cause and the fix; a command exits with status 2."""


class StudyError(RuntimeError):
    """A study that started and could not give a result; a command exits with status 1."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the closest one as a hint."""
    names = {option.casefold(): option for option in known}
    close = get_close_matches(name.casefold(), names, n=1, cutoff=0.5)
    close = close or [key for key in names if name.casefold() in key or key in name.casefold()]
    hint = f" Did you mean '{names[close[0]]}'?" if close else ""
    listed = ", ".join(list(names.values())[:20]) + (", ..." if len(names) > 20 else "")
    return InputError(f"Unknown {what} '{name}'.{hint} Choose from: {listed or 'nothing'}.")
