"""Taking the user's own Python files to workers on machines that do not have them."""

import site
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

from raycal import plugins
from raycal.files import replacing

INSTALLED_EVERYWHERE = ("raycal", "tuners")


@dataclass(frozen=True)
class Project:
    root: Path  # the folder that its imports count from, on the submitting machine
    files: dict[Path, bytes]  # by their paths below the root

    def install(self, cache: Path) -> None:
        """Make it importable here: in place if this machine has the same files, or else from a copy."""
        place = self.root
        if not all(_holds(place / path, content) for path, content in self.files.items()):
            place = cache / blake2b(repr(self).encode(), digest_size=8).hexdigest()
            for path, content in self.files.items():
                with replacing(place / path) as file:
                    file.write(content)
            plugins.MOVED[self.root] = place
        if str(place) not in sys.path:
            sys.path.insert(0, str(place))


def own_projects() -> list[Project]:
    """The user's code that this process has imported, with the Python files that it might import later."""
    imported: dict[Path, set[Path]] = {}
    for name, file in _own_modules():
        depth = name.count(".") + (file.name == "__init__.py")
        imported.setdefault(file.parents[min(depth, len(file.parents) - 1)], set()).add(file)
    sources = {root: sorted(files | set(_below(root))) for root, files in imported.items()}
    return [Project(root, {f.relative_to(root): f.read_bytes() for f in sources[root]}) for root in sources]


def _own_modules() -> Iterator[tuple[str, Path]]:
    system = [sysconfig.get_path(part) for part in ("stdlib", "platstdlib", "scripts")]
    installed = [Path(folder) for folder in (*system, *site.getsitepackages(), site.getusersitepackages())]
    for name, module in list(sys.modules.items()):
        found = getattr(module, "__dict__", {})  # a lazy module would answer `__file__` by importing
        file = Path(found.get("__file__") or "")
        name = getattr(found.get("__spec__"), "name", name)  # `python -m a.b` calls it __main__
        own = name.partition(".")[0] not in INSTALLED_EVERYWHERE
        if own and file.suffix == ".py" and not any(map(file.is_relative_to, installed)) and file.is_file():
            yield name, file.absolute()


def _below(folder: Path) -> Iterator[Path]:
    """The folder's Python files, and those of its packages."""
    yield from filter(Path.is_file, folder.glob("*.py"))
    for package in (marker.parent for marker in folder.glob("*/__init__.py")):
        if package.name not in INSTALLED_EVERYWHERE and not package.is_symlink():
            yield from _below(package)


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except OSError:
        return False
