"""Digests of source code, by which a cache or a resumed study notices that it has changed."""

import ast
import dis
import inspect
import site
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from raycal import plugins


def source_digest(files: Iterable[Path], name: str = "") -> str:
    """Of a name and the files' contents, wherever the files lie."""
    return sha256(b"\0".join([name.encode(), *sorted(file.read_bytes() for file in files)])).hexdigest()


def code_digest(code: str | Callable[..., Any]) -> str:
    """Of a `file.py:name` or `module:name` with the project's files that it imports, or of a function."""
    if isinstance(code, str) and code.startswith("__main__:"):
        code = plugins.load(code)
    if not isinstance(code, str):
        home = getattr(code, "func", code).__module__
        return sha256(repr(list(_definitions(code, home, {}, set()))).encode()).hexdigest()
    source, _, function = plugins.pin(code).rpartition(":")
    path = source if source.endswith(".py") else inspect.getfile(import_module(source))
    return source_digest(_sources(Path(path), set()), function)


def _definitions(value: Any, home: str, script: dict[str, Any], seen: set[int]) -> Iterator[Any]:
    """A function's code, and what it names of its `home` module, whose globals are `script`.

    Not the whole script, whose other lines may extend the study. No line numbers, since cells move.
    """
    parts: Iterable[Any] = ()
    if isinstance(value, str | bytes | int | float | None):
        yield value
    elif isinstance(value, list | tuple):
        parts = value
    elif isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif isinstance(value, CodeType):
        uses = [(each.opname, each.argval) for each in dis.get_instructions(value)]
        # A global that the code itself sets is its state, and no part of what it is.
        named = [name for use, name in uses if use == "LOAD_GLOBAL" and ("STORE_GLOBAL", name) not in uses]
        parts = value.co_code, value.co_names, value.co_consts, [script.get(name) for name in named]
    elif isinstance(value, partial):
        parts = value.func, value.args, value.keywords
    elif id(value) not in seen and getattr(value, "__module__", None) == home:
        seen.add(id(value))
        if isinstance(value, FunctionType):
            script, enclosed = value.__globals__, [cell.cell_contents for cell in value.__closure__ or ()]
            parts = value.__code__, value.__defaults__, value.__kwdefaults__, enclosed
        elif isinstance(value, type):
            parts = [each for name, each in vars(value).items() if name[0] != "_" or callable(each)]
        else:
            parts = type(value), getattr(value, "__dict__", None)
    for part in parts:
        yield from _definitions(part, home, script, seen)


def _sources(file: Path, seen: set[Path]) -> Iterator[Path]:
    """The file, and those of the same project that it imports, directly or not."""
    if file in seen or file.suffix != ".py" or not file.is_file():
        return
    seen.add(file)
    yield file
    root = next((folder for folder in file.parents if not (folder / "__init__.py").is_file()), file.parent)
    installed = str(root) in site.getsitepackages()  # its neighbours there are libraries
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:  # importing it will say so, if it comes to that
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
            for alias in node.names:
                place = file.parents[level - 1] if level else root
                parts = list(filter(None, f"{module}.{alias.name}".split(".")))
                if installed and not level and parts[0] != file.relative_to(root).parts[0]:
                    continue
                for part in parts:
                    place /= part
                    yield from _sources(place / "__init__.py", seen)
                    yield from _sources(place.with_suffix(".py"), seen)
