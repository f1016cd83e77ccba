"""The user's own agent: a function `train(env, params, seed, steps)`."""

from __future__ import annotations

import ast
import dis
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import chdir, nullcontext
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from raycal import plugins
from raycal.agents.agent import refuse_gamma
from raycal.agents.external import External
from raycal.errors import InputError

if TYPE_CHECKING:
    from raycal.agents.learner import Params
    from raycal.agents.scored import ScoredEnv
    from raycal.task import Task

ARGUMENTS = ("env", "params", "seed", "steps")


class OwnAgent(External):
    scaled = False

    def __init__(self, spec: str) -> None:
        self.name, self._spec, self._folder = spec, plugins.pin(spec), Path.cwd()
        function = plugins.load(self._spec)
        _require_train(spec, function)
        # A worker cannot import a notebook or the running script, so such a function travels with the agent.
        self._carried = function if self._spec.startswith("__main__:") else None

    @property
    def fingerprint(self) -> str:
        if self._carried:
            return sha256(repr(list(_definitions(self._carried, set()))).encode()).hexdigest()
        source, _, function = self._spec.rpartition(":")
        path = source if source.endswith(".py") else inspect.getfile(import_module(source))
        contents = sorted(file.read_bytes() for file in _sources(Path(path), set()))
        return sha256(b"\0".join([function.encode(), *contents])).hexdigest()

    def check(self, task: Task, params: Mapping[str, Any]) -> Params:
        refuse_gamma(task, params)
        return self.deployable(params)

    def trainer(self, task: Task, params: Params, steps: int, device: str) -> Callable[[ScoredEnv, int], Any]:
        function = self._carried or plugins.load(self._spec, refresh=False)

        def train(env: ScoredEnv, seed: int) -> None:
            # A relative path, such as that of saved weights, means what it meant where the study began.
            with chdir(self._folder) if self._folder.is_dir() else nullcontext():
                function(env, params, seed, steps)

        return train


def _require_train(spec: str, function: Callable[..., Any]) -> None:
    signature = inspect.signature(function)
    names = tuple(signature.parameters)
    if (
        inspect.isclass(function)
        or inspect.isgeneratorfunction(function)
        or inspect.iscoroutinefunction(function)
    ):
        raise InputError(
            f"Calling {spec} would not train anything. Name a function train(env, params, seed, steps), "
            "or an algorithm of Stable-Baselines3 as sb3:PPO."
        )
    try:
        signature.bind(*ARGUMENTS)
        fits = all(
            name == ours or name not in ARGUMENTS for name, ours in zip(names, ARGUMENTS, strict=False)
        )
    except TypeError:
        fits = False
    if not fits:
        raise InputError(f"{spec} must take (env, params, seed, steps), and takes {signature}.")


def _definitions(value: Any, seen: set[int]) -> Iterator[Any]:
    """What a function of `__main__` is made of: its code, and the functions, classes and constants it names.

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
        script = vars(sys.modules["__main__"])
        named = [each.argval for each in dis.get_instructions(value) if each.opname == "LOAD_GLOBAL"]
        parts = value.co_code, value.co_names, value.co_consts, [script.get(name) for name in named]
    elif id(value) not in seen and getattr(value, "__module__", None) == "__main__":
        seen.add(id(value))
        if isinstance(value, FunctionType):
            parts = value.__code__, value.__defaults__, value.__kwdefaults__
        elif isinstance(value, type):
            parts = [each for name, each in vars(value).items() if name[0] != "_" or callable(each)]
        else:
            parts = type(value), getattr(value, "__dict__", None)
    for part in parts:
        yield from _definitions(part, seen)


def _sources(file: Path, seen: set[Path]) -> Iterator[Path]:
    """The file, and those of the same project that it imports, directly or not."""
    if file in seen or file.suffix != ".py" or not file.is_file():
        return
    seen.add(file)
    yield file
    root = next((folder for folder in file.parents if not (folder / "__init__.py").is_file()), file.parent)
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
            for alias in node.names:
                place = file.parents[level - 1] if level else root
                for part in filter(None, f"{module}.{alias.name}".split(".")):
                    place /= part
                    yield from _sources(place / "__init__.py", seen)
                    yield from _sources(place.with_suffix(".py"), seen)
