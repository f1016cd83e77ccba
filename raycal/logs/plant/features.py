"""Feature selection, and the features derived from sensors: modes and memory traces (Coblin 6.2.1)."""

import re
from collections.abc import Collection

import numpy as np

from raycal.logs.formats.cells import has_nan
from raycal.logs.names import is_setpoint_name, snake_case, without_unit
from raycal.logs.schedules import is_schedule

COUNTER = "a counter or clock"
MAX_STAIRS = 50
_COUNTER_NAME = re.compile(
    r"count|total|cum|time|zeit|date|datum|record|hours|seconds|sekunden|stunden|index|^id$"
)
_CALENDAR_NAME = re.compile(
    r"(year|month|week|day|weekday|hour|minute|second)(_?of_?(day|week|year))?|step|row|unnamed_0|index_level_0"
)


def drop_reason(name: str, values: np.ndarray, control: bool) -> str | None:
    """Why a column says nothing about the state (missing, constant or a counter), or None to keep it."""
    if has_nan(values):
        missing = np.isnan(values)
        if missing.mean() > 0.5:
            return "no readings" if missing.all() else f"mostly missing ({missing.mean():.0%})"
        values = values[~missing]
    # Most sensors show at once that they rise and fall.
    head = np.diff(values[:2000])
    is_calendar = _CALENDAR_NAME.fullmatch(snake_case(without_unit(name)))
    if not is_calendar and min(np.sum(head > 0), np.sum(head < 0)) > 50:
        return None
    if values.min() == values.max():
        return f"constant ({values[0]:g})"
    is_counter = is_calendar or (
        _is_counter(name, values) and not (control and _may_be_setpoint(name, values))
    )
    return COUNTER if is_counter else None


def _may_be_setpoint(name: str, values: np.ndarray) -> bool:
    """Whether a rising column is named as a setpoint, or is a staircase of few levels, each held long."""
    if is_setpoint_name(name):
        return is_schedule(values)
    stairs = int(np.count_nonzero(np.diff(values)))
    is_named_counter = _COUNTER_NAME.search(snake_case(name)) or values[0] > 1e8
    return not is_named_counter and stairs <= min(MAX_STAIRS, len(values) / 20) and is_schedule(values)


def _is_counter(name: str, values: np.ndarray) -> bool:
    """Whether a column grows like a counter, apart from rare resets, and not like a heating curve."""
    steps = np.diff(values)
    rises, falls = steps[steps > 0], int(np.sum(steps < 0))
    if len(rises) < 50 * falls:
        return False
    # Unix times are too large for float32 to show their steps.
    if _COUNTER_NAME.search(snake_case(name)) or values[0] > 1e8:
        return True
    regular = len(rises) >= max(5, len(steps) / 2) and np.ptp(rises) <= 0.02 * rises.mean()
    integers = len(rises) >= 20 and np.array_equal(values, np.rint(values))
    if falls:
        return bool(integers and (regular or len(rises) >= 1000 * falls))
    # A quantised heating curve levels off, while a meter keeps rising.
    still_rising = values[-1] - values[len(values) * 2 // 3] > 0.1 * (values[-1] - values[0])
    return bool(regular or (len(rises) >= 20 and still_rising) or (integers and len(rises) >= 200))


def sparse_columns(missing: dict[str, np.ndarray], required: Collection[str]) -> dict[str, str]:
    """The columns to drop, worst first, so that at least half of the rows have every reading."""
    dropped = {}
    lacking = np.sum(list(missing.values()), axis=0, dtype=np.int32)
    for name in sorted(missing.keys() - required, key=lambda name: (-missing[name].sum(), name)):
        if np.mean(lacking > 0) <= 0.5:
            break
        lacking -= missing[name]
        dropped[name] = f"missing in {missing[name].mean():.0%} of rows, which with others leaves too few"
    return dropped


def find_sentinel(values: np.ndarray, extremes: tuple[float, float]) -> float | None:
    """One of the `extremes`, such as -9999, that probably marks a missing reading, if there is one."""
    for extreme in extremes:
        if re.fullmatch(r"-?(9{3,}\.?9*|8{3,}\.?8*|3276[78])|-99(\.9+)?", f"{extreme:g}"):
            others = values[(values != extreme) & ~np.isnan(values)]
            if len(others) and np.abs(others - extreme).min() > np.ptp(others):
                return float(f"{extreme:g}")
    return None


def mode_labels(name: str, codes: list[float], fitted: dict) -> dict[float, str]:
    words = fitted["labels"].get(name)
    return {code: words[int(code)] if words else f"{code:g}" for code in codes}


def encode_mode(
    name: str, codes: np.ndarray, labels: dict[float, str], first: np.ndarray
) -> dict[str, np.ndarray]:
    """A one-hot column for each mode, and the steps since the mode or the episode began."""
    columns = {f"{name} = {labels[code]}": (codes == np.float32(code)).astype(np.float32) for code in labels}
    step = np.arange(len(codes))
    began = np.maximum.accumulate(np.where(first | (np.diff(codes, prepend=np.nan) != 0), step, 0))
    return columns | {f"{name} age": (step - began).astype(np.float32)}


def memory_trace(values: np.ndarray, decay: float, first: np.ndarray) -> np.ndarray:
    """The exponential moving average z = decay z + (1 - decay) x, restarted where `first` is true."""
    from scipy.signal import lfilter

    values = np.nan_to_num(values.astype(float))
    trace = lfilter([1 - decay], [1, -decay], values)
    # What the filter carried into an episode fades at the same rate, so it can be taken out afterwards.
    step = np.arange(len(values))
    began = np.maximum.accumulate(np.where(first, step, 0))
    return (trace + (values - trace)[began] * decay ** (step - began)).astype(np.float32)
