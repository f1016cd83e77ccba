"""Compiling with numba: a cache for exactly this source, and calls that cost as little as they can."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit, typeof
from numba.core.caching import CompileResultCacheImpl, FunctionCache

from raycal.digests import source_digest

PACKAGE = Path(__file__).parent


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`numba.njit` with a cache.

    Numba's own checks a kernel's file alone, and so after an upgrade would go on running the old code of
    what the kernel calls in other files.
    """
    if function is None:
        return partial(kernel, **options)
    compiled: Any = njit(function, **options)
    compiled._cache = _Cache(function)
    return compiled


class BoundKernel:
    """A kernel with its first arguments fixed, like `functools.partial`, for a step that takes microseconds.

    Numba finds the arguments' types at the first call alone, so later ones must have the same types.
    """

    def __init__(self, kernel: Any, *fixed: Any) -> None:
        self.__setstate__((kernel, fixed, tuple(map(typeof, fixed))))

    def __getstate__(self) -> tuple:
        """With the types, since a copy's arrays are writable and would be compiled for again."""
        return self._kernel, self._fixed, self._types

    def __setstate__(self, state: tuple) -> None:
        self._kernel, self._fixed, self._types = state
        self._compiled: Any = None

    def __call__(self, *arguments: Any) -> Any:
        if self._compiled is None:
            types = self._types + tuple(map(typeof, arguments))
            jitted = hasattr(self._kernel, "compile")  # unless NUMBA_DISABLE_JIT is set
            self._compiled = partial(self._kernel.compile(types) if jitted else self._kernel, *self._fixed)
        return self._compiled(*arguments)


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view, as Ray's object store gives, so that one compiled kernel serves both."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@cache
def _digest() -> str:
    marks = b"@kernel", b"from numba"
    files = (path for path in PACKAGE.rglob("*.py") if any(map(path.read_bytes().__contains__, marks)))
    return source_digest(files)[:12]


class _Files(CompileResultCacheImpl):
    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}.{_digest()}"


class _Cache(FunctionCache):
    _impl_class = _Files
