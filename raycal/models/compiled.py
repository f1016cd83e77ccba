"""Calling numba kernels at the least cost, since a single run's step is over in a microsecond or two."""

from typing import Any

import numpy as np
from numba import typeof


class Bound:
    """A kernel with the arguments of all its calls. Numba then finds their types once, and not every time."""

    def __init__(self, kernel: Any, *arguments: Any) -> None:
        self.__setstate__((kernel, arguments, tuple(map(typeof, arguments))))

    def __getstate__(self) -> tuple:
        """With the types, since a copy's arrays are writable and would be compiled for again."""
        return self._state

    def __setstate__(self, state: tuple) -> None:
        kernel, self._arguments, types = self._state = state
        self._compiled = kernel.compile(types) if hasattr(kernel, "compile") else kernel  # NUMBA_DISABLE_JIT

    def __call__(self) -> Any:
        return self._compiled(*self._arguments)


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view, as Ray's object store gives, so that one compiled kernel serves both."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
