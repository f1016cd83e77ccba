"""Expanding the paths, globs and zip archives that a user gives into files, and opening those."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import zipfile
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any

import pyarrow as pa

from raycal.errors import InputError
from raycal.logs.names import natural_key

DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: io.BufferedReader(pa.input_stream(path, compression="zstd")),
}
_NOT_DATA = re.compile(
    r"^([._~]|(licen[cs]e|readme|notice|notes|changelog)\b)|metadata\.json$", re.IGNORECASE
)


def uncompressed(file: str) -> PurePath:
    """The file's name without a suffix such as `.gz`."""
    path = PurePath(file)
    return PurePath(path.stem if path.suffix.lower() in DECOMPRESSORS else path.name)


@dataclass(frozen=True)
class LogFile:
    path: Path
    member: str | None = None  # within a zip archive

    def __str__(self) -> str:
        return str(self.path / self.member if self.member else self.path)

    @property
    def suffix(self) -> str:
        """The suffix that names the format, under any compression."""
        return uncompressed(str(self).lower()).suffix

    @property
    def compressed(self) -> bool:
        return self.member is not None or self.path.suffix.lower() in DECOMPRESSORS

    def open(self) -> IO[bytes]:
        if self.member is not None:
            with zipfile.ZipFile(self.path) as archive:
                return archive.open(self.member)
        return DECOMPRESSORS[self.path.suffix.lower()](self.path) if self.compressed else self.path.open("rb")

    def seekable(self) -> Any:
        """A path or buffer, for libraries that need random access."""
        if not self.compressed:
            return str(self.path)
        with self.open() as stream:
            return io.BytesIO(stream.read())


def list_files(sources: Iterable[str | os.PathLike[str]], suffixes: Collection[str]) -> list[LogFile]:
    """The files of each source in natural order. Folders and archives give only those of a known format."""
    files: list[LogFile] = []
    for source in sources:
        source = getattr(getattr(source, "storage", None), "data_path", source)  # of a MinariDataset
        if not isinstance(source, str | os.PathLike) or not str(source):
            raise InputError(f"A log is a file, a folder, a glob or a DataFrame, not {source!r:.60}.")
        path = Path(os.path.expanduser(source))  # noqa: PTH111 (pathlib raises for an unknown user)
        minari = Path(os.path.expanduser(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")), path)  # noqa: PTH111
        if os.path.exists(path):  # noqa: PTH110 (pathlib raises for a name that is too long)
            found = _files_in(path, suffixes)
        elif os.path.exists(minari / "data" / "metadata.json"):  # noqa: PTH110
            found = _files_in(minari, suffixes)
        else:
            matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
            if not matches:
                raise InputError(f"There is no file or folder {source}.")
            found = [file for m in matches if not _NOT_DATA.search(m.name) for file in _files_in(m, suffixes)]
        if not found:
            raise InputError(f"{source} holds no log. raycal reads {', '.join(filter(None, suffixes))}.")
        files += sorted(found, key=lambda file: natural_key(str(file)))
    return list(dict.fromkeys(files))


def _files_in(path: Path, suffixes: Collection[str]) -> list[LogFile]:
    def is_data(file: LogFile, inner: PurePath) -> bool:
        known = file.suffix in suffixes or (file.suffix == ".zip" and not file.member)
        return known and not any(_NOT_DATA.search(part) for part in inner.parts)

    if path.is_dir():
        inside = [item for item in path.rglob("*") if is_data(LogFile(item), item.relative_to(path))]
        return [file for item in inside if item.is_file() for file in _files_in(item, suffixes)]
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Save the log to a file first.")
    if path.suffix.lower() != ".zip":
        return [LogFile(path)]
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    return [LogFile(path, name) for name in members if is_data(LogFile(path, name), PurePath(name))]
