"""Users' own code, named as `file.py:name` or `module:name`."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any
from zlib import crc32

from raycal.errors import InputError, unknown

MOVED: dict[Path, Path] = {}  # on another node: a folder of the submitting machine -> its copy here
_IMPORTED: dict[str, bytes] = {}  # a module's name -> the source that it ran


def is_plugin(spec: str) -> bool:
    """Whether `spec` names code, and not, say, the Gymnasium id `ale_py:ALE/Pong-v5`."""
    source, _, name = spec.rpartition(":")
    return bool(source) and name.isidentifier()


def pin(spec: str) -> str:
    """The same function, named so that `load` finds it from any working folder, such as a Ray worker's."""
    if not is_plugin(spec):
        raise InputError(f"Cannot load {spec!r}. Write it as file.py:name or module:name.")
    source, _, name = spec.rpartition(":")
    if source.endswith(".py"):
        return f"{Path(source).expanduser().resolve()}:{name}"
    local = Path.cwd().joinpath(*source.split("."))
    for path in (local / "__init__.py", Path(f"{local}.py")):
        if path.is_file():
            return f"{path}:{name}"
    return spec


def load(spec: str, refresh: bool = True) -> Callable[..., Any]:
    """The function or class that `spec` names. A file may import the files beside it.

    With `refresh`, a file that was edited since its import, as beside a notebook, is imported again.
    Other processes may be unable to unpickle the result: send them `pin(spec)`, and load it there.
    """
    source, _, name = pin(spec).rpartition(":")
    copies = (
        new / Path(source).relative_to(old) for old, new in MOVED.items() if Path(source).is_relative_to(old)
    )
    source = next((str(copy) for copy in copies if copy.is_file()), source)
    if source.endswith(".py") and not Path(source).is_file():
        raise InputError(f"Cannot load {spec!r}: there is no file {source}.")
    try:
        module = _import_file(Path(source), refresh) if source.endswith(".py") else import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(f"Importing {source} failed with {type(error).__name__}: {error}") from error
    found = getattr(module, name, None)
    if not callable(found):
        functions = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise unknown(f"function of {Path(source).name}", name, functions)
    return found


def _import_file(path: Path, refresh: bool) -> ModuleType:
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    if root != path.parent:
        return import_module(".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"))

    # Two folders may each hold an agent.py.
    name = f"{path.stem.replace('.', '_')}_{crc32(bytes(path)):08x}"
    if name not in sys.modules or (refresh and _IMPORTED.get(name) != path.read_bytes()):
        _IMPORTED[name] = path.read_bytes()
        found = spec_from_file_location(name, path)
        assert found and found.loader
        sys.modules[name] = module_from_spec(found)
        try:
            found.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
