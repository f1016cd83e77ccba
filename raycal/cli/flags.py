"""Flags made from a class of settings, so that each setting is declared once."""

from collections.abc import Callable, Iterable
from functools import wraps
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from raycal.settings import Settings

Callback = Callable[..., Any]


def flags(settings: type[Settings], skip: Iterable[str] = ()) -> Callable[[Callback], Callback]:
    """Add a flag per field. The callback gets only the flags that were given, as text for pydantic."""
    own = vars(settings).get("__annotations__", {})
    names = sorted(settings.model_fields.keys() - set(skip), key=list(settings.model_fields).index)
    fields = {name: settings.model_fields[name] for name in sorted(names, key=lambda name: name not in own)}

    def decorate(callback: Callback) -> Callback:
        @wraps(callback)
        def given_only(**values: Any) -> Any:
            return callback(**{k: v for k, v in values.items() if k not in fields or v is not None})

        for name, field in reversed(fields.items()):
            _option(name, field)(given_only)
        return given_only

    return decorate


def _option(name: str, field: FieldInfo) -> Callable[[Callback], Callback]:
    extra: dict[str, Any] = field.json_schema_extra if isinstance(field.json_schema_extra, dict) else {}
    flag = extra.get("flag", name).replace("_", "-")
    members = _members(field.annotation)
    origins = {get_origin(member) or member for member in members}
    choices = [str(choice) for m in members if get_origin(m) is Literal for choice in get_args(m)]
    text = field.description or ""
    if isinstance(field.default, str | int | float) and not isinstance(field.default, bool):
        text += f"  [default: {field.default}]"

    if origins == {bool}:
        return click.option(f"--{flag}/--no-{flag}", name, default=None, help=text)
    if dict in origins and not extra.get("unsplit"):  # such a field splits NAME=VALUE itself
        return click.option(
            f"--{flag}", name, multiple=True, callback=_pairs, metavar="NAME=VALUE", help=text
        )
    metavar = extra.get("metavar") or "|".join(choices) or ("NUMBER" if origins <= {int, float} else "TEXT")
    if origins & {list, tuple, dict}:
        return click.option(f"--{flag}", name, multiple=True, callback=_items, metavar=metavar, help=text)
    return click.option(f"--{flag}", name, metavar=metavar, help=text)


def _members(annotation: Any) -> list[Any]:
    """The types that a field may hold, apart from None."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return _members(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [member for argument in get_args(annotation) for member in _members(argument)]
    return [] if annotation is type(None) else [annotation]


def _items(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    return list(values) or None


def _pairs(
    _context: click.Context, _option: click.Parameter, values: tuple[str, ...]
) -> dict[str, str] | None:
    pairs = {}
    for pair in values:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals and value):
            raise click.BadParameter(f"write {pair!r} as NAME=VALUE.")
        if name in pairs:
            raise click.BadParameter(f"{name!r} is given twice. Give it once, with its values as a,b,c.")
        pairs[name] = value
    return pairs or None
