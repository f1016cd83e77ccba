"""A folder for Ray's files that outlives a killed study only until the next one starts."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

PREFIX, LOCK = "raycal-", "lock"
MARK = "delete-when-unlocked"  # made under the lock, so that a folder being born is left alone


@contextmanager
def scratch_folder() -> Iterator[Path]:
    # Ray's sockets live here, and a socket's path holds about 100 characters at most.
    parent = Path(tempfile.gettempdir())
    parent = Path("/tmp") if os.name == "posix" and len(str(parent)) > 24 else parent
    for folder in parent.glob(f"{PREFIX}*"):
        with suppress(OSError):  # in use, or another user's
            if not folder.is_symlink() and (folder / MARK).exists():
                with FileLock(folder / LOCK, blocking=False):
                    shutil.rmtree(folder)
    with tempfile.TemporaryDirectory("", PREFIX, parent, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        with FileLock(folder / LOCK):
            (folder / MARK).touch()
            yield folder
