"""What both kinds with memory first find out from a copy's rows: the valves, and which lags to read."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from raycal.logs.log import Log
from raycal.models.memory.lags import LagSearch, Term, lags_of
from raycal.models.memory.signals import Series, Signals
from raycal.models.memory.valve import IDEAL, fit_valve, through

MAX_VALVES = 4  # a robot's many actions are no valves, and each would take a search
VALVE_ROWS = 10_000


class Structure(NamedTuple):
    valves: np.ndarray  # [action signals, a valve's numbers]
    groups: list[tuple[list[int], list[Term]]]  # outputs, and the terms that they share

    @property
    def lags(self) -> int:
        return max(lags_of(terms) for _, terms in self.groups)


# The search takes most of a fit's time, and `auto` fits both kinds to one log.
_found: WeakKeyDictionary[Log, dict[tuple, list[Structure]]] = WeakKeyDictionary()


def find_structures(signals: Signals, copy: int, series: Series, valves: bool) -> list[Structure]:
    """The one with ideal valves, and then one with those that the log shows, if it does."""
    given = (
        np.packbits(signals.split.blocks == copy),
        series.lags,
        signals.scaling.centre,
        signals.scaling.radius,
    )
    key, known = (valves, *(array.tobytes() for array in given)), _found.setdefault(signals.split.log, {})
    if key not in known:
        plain = Structure(np.tile(IDEAL, (len(signals.idle), 1)), _groups(signals, series))
        known[key] = [plain, *(_with_valves(signals, series, plain) if valves else [])]
    return known[key]


def through_valves(series: Series, valves: np.ndarray) -> Series:
    """With each action as the plant gets it."""
    for signal, valve in enumerate(valves, series.values.shape[1] - len(valves)):
        if (valve != IDEAL).any():
            series = series.with_signal(signal, through(valve, series, signal))
    return series


def _with_valves(signals: Signals, series: Series, plain: Structure) -> list[Structure]:
    if signals.categorical or len(plain.valves) > MAX_VALVES:
        return []
    valves, sample = plain.valves.copy(), series.sample(VALVE_ROWS)
    alone = {outputs[0]: terms for outputs, terms in plain.groups if len(outputs) == 1}
    for i in range(len(valves)):
        valves[i] = fit_valve(through_valves(sample, valves), len(signals.columns) + i, alone)
    return (
        [Structure(valves, _groups(signals, through_valves(series, valves)))]
        if (valves != IDEAL).any()
        else []
    )


def _groups(signals: Signals, series: Series) -> list[tuple[list[int], list[Term]]]:
    key, search = signals.key_outputs, LagSearch(series, signals.outputs)
    groups = [*([output] for output in key), [i for i in range(signals.outputs) if i not in key]]
    return [(own, search.best_terms(own, signals.may_be_delayed(own))) for own in groups if own]
