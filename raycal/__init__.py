"""Tune a reinforcement-learning agent in simulators learned from your logs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raycal.errors import InputError as InputError
from raycal.errors import StudyError as StudyError

if TYPE_CHECKING:
    from raycal.logs.log import Log as Log

# Imported on first use: torch and Ray take seconds to load, and `raycal --help` needs neither.
_HOMES = {
    "Log": "raycal.logs.log",
    "read_log": "raycal.logs.read",
    "fit": "raycal.quality.selection",
    "load_model": "raycal.models.kinds",
    "collect": "raycal.testbeds.collect",
    "compare": "raycal.quality.compare",
    "Study": "raycal.study.study",
    "Result": "raycal.study.result",
}
__all__ = ["InputError", "StudyError", *_HOMES]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'raycal' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
