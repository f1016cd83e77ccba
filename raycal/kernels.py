"""Compiling with numba, and keeping what was compiled for exactly this source."""

from collections.abc import Callable
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import CompileResultCacheImpl, FunctionCache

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


@cache
def _digest() -> str:
    sources = (path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")))
    compiled = (text for text in sources if b"@kernel" in text or b"@intrinsic" in text)
    return sha256(b"".join(compiled)).hexdigest()[:12]


class _Files(CompileResultCacheImpl):
    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}.{_digest()}"


class _Cache(FunctionCache):
    _impl_class = _Files
