"""The user's own agent: a function `train(env, params, seed, steps)`."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, nullcontext
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raycal import plugins
from raycal.agents.agent import refuse_gamma
from raycal.agents.external import External
from raycal.errors import InputError

if TYPE_CHECKING:
    from raycal.agents.learner import Params
    from raycal.agents.scored import ScoredEnv
    from raycal.task import Task


class OwnAgent(External):
    scaled = False

    def __init__(self, spec: str) -> None:
        self.name, self._spec, self._folder = spec, plugins.pin(spec), Path.cwd()
        signature = inspect.signature(plugins.load(self._spec))
        try:
            signature.bind("env", "params", "seed", "steps")
        except TypeError:
            raise InputError(f"{spec} must take (env, params, seed, steps), and takes {signature}.") from None

    @property
    def fingerprint(self) -> str:
        source, _, function = self._spec.rpartition(":")
        path = source if source.endswith(".py") else inspect.getfile(import_module(source))
        contents = sorted(file.read_bytes() for file in _sources(Path(path), set()))
        return sha256(b"\0".join([function.encode(), *contents])).hexdigest()

    def check(self, task: Task, params: Mapping[str, Any]) -> Params:
        refuse_gamma(task, params)
        return self.deployable(params)

    def trainer(self, task: Task, params: Params, steps: int, device: str) -> Callable[[ScoredEnv, int], Any]:
        function = plugins.load(self._spec)

        def train(env: ScoredEnv, seed: int) -> None:
            # A relative path, such as that of saved weights, means what it meant where the study began.
            with chdir(self._folder) if self._folder.is_dir() else nullcontext():
                function(env, params, seed, steps)

        return train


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
