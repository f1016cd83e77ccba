"""A historian's quality columns, and the readings that they call bad."""

import re
from collections import Counter
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Self

import numpy as np
import pyarrow as pa

from raycal.logs.formats import cells
from raycal.logs.formats.raw_table import Table
from raycal.logs.names import find_all, named_in, plain, without_unit

OPC_GOOD = 192  # also the two bits of an OPC code that say good, uncertain or bad
MOST_CODES = 32
_NAME = re.compile(
    r"(?P<sensor>.*?)_?(opc_?)?(quality|qualität|q?status|dataintegrity|(?P<truth>validity|(?<![^_])(is_?)?"
    r"(good|valid)))(_?code|_?text)?(_\d+)?"
)
# As a word, or as OPC UA runs it together with the cause: BadSensorFailure.
_GOOD, _BAD = (
    re.compile(f"(?i:{words})(?![a-zäöü])")
    for words in ("good|gut|valid|gültig", "bad|schlecht|invalid|ungültig")
)


def match_quality_name(name: str) -> re.Match[str] | None:
    return _NAME.fullmatch(plain(name[:200]))


def quality_names(table: Table, names: Collection[str]) -> list[str]:
    """The columns that the user calls qualities, or else those named so that have no other use."""
    options = table.options
    if "quality" in options.role:
        return find_all(options.role["quality"], names, whole=True)
    used = named_in(options) + options.mode
    return [
        name
        for name in filter(match_quality_name, names)
        if not any(fnmatchcase(name.casefold(), own.casefold()) or plain(name) == plain(own) for own in used)
        and not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", options.reward or "", re.IGNORECASE)
    ]


class Qualities:
    def __init__(self, table: Table, judged: dict[str, list[str]]) -> None:
        """`judged` gives each quality column the columns that it speaks of."""
        self.judged = judged
        if table.options.bad_quality and not judged:
            table.note("--bad-quality found no quality column. Name it with --role quality=COLUMN.")
        self._codes = {name: _Codes(table, name) for name in judged}
        self._unclear: Counter[tuple[str, str]] = Counter()
        self._removed: Counter[str] = Counter()

    @classmethod
    def of_wide_form(cls, table: Table, names: list[str]) -> Self:
        """Here `Pump status` may be a sensor, so a quality must also hold what a quality holds."""
        given = "quality" in table.options.role
        found = [name for name in quality_names(table, names) if given or _holds_qualities(table, name)]
        sensors = [name for name in names if name not in found]
        stems = {name: re.sub(r"_?(valuey?|wert|pv)$", "", plain(without_unit(name))) for name in sensors}
        judged: dict[str, list[str]] = {}
        for name in found:
            stem = match["sensor"] if (match := match_quality_name(name)) else ""
            owners = [s for s in sensors if stem and stem in (stems[s], plain(s), plain(without_unit(s)))]
            if not owners and (given or not stem):
                before = [s for s in names[: names.index(name)] if s in stems][-1:]
                owners = sensors if len(found) == 1 else before
            judged |= {name: owners} if owners else {}
        return cls(table, judged)

    def without_bad(self, column: str, readings: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The readings from these rows of a column, with NaN for each bad one."""
        judges = [self._codes[name] for name, columns in self.judged.items() if column in columns]
        for codes in judges:
            bad = codes.bad[codes.index[rows]] & ~np.isnan(readings)
            self._removed[codes.name] += int(bad.sum())
            readings = np.where(bad, np.float32("nan"), readings)
        for codes in judges:
            counts = np.bincount(codes.index[rows][~np.isnan(readings)], minlength=len(codes.labels))
            for code in np.flatnonzero(codes.unclear & (counts > 0)):
                self._unclear[codes.name, codes.labels[code]] += int(counts[code])
        return readings

    def notes(self) -> list[str]:
        removed = [
            f"{name!r} marks {count:,} readings as bad, so they count as missing. If it is not the "
            "historian's quality of a reading, --drop it."
            for name, count in (+self._removed).most_common(1)
        ]
        return removed + [
            f"{name!r} is {code!r} for {count:,} of the readings in use. If that marks bad ones, "
            f"give --bad-quality {code!r}."
            for (name, code), count in self._unclear.most_common(3)
        ]


class _Codes:
    """A quality column as each row's index among its labels, and what each label means."""

    def __init__(self, table: Table, name: str) -> None:
        index, labels = cells.to_labels(table.columns[name])
        self.name, self.labels = name, ["", *labels]
        self.index = (index + 1).astype(np.min_scalar_type(len(labels)))
        words = [label.casefold() for label in self.labels]
        numbers = cells.to_numbers(pa.array(self.labels), name, ".")
        good, bad = (np.array([bool(word.match(label)) for label in self.labels]) for word in (_GOOD, _BAD))
        if OPC_GOOD in numbers:
            bits = np.floor(numbers % 256 / 64)
            good, bad = good | (bits == 3), bad | (bits == 0)
        elif (match := match_quality_name(name)) and match["truth"]:
            good, bad = good | (numbers == 1), bad | (numbers == 0)
        named = [code.casefold() for code in table.options.bad_quality]
        self.bad = bad | [any(fnmatchcase(word, code) for code in named) for word in words]
        # Other codes differ between makers: 0 is good in one and bad in the next. The usual one is good.
        if not good.any():
            good[np.bincount(self.index).argmax()] = True
        good[0] = True
        self.unclear = ~good & ~self.bad


def _holds_qualities(table: Table, name: str) -> bool:
    index, words = cells.to_labels(table.columns[name])
    if not 0 < len(words) <= MOST_CODES:
        return False
    # A measured quality may pass through 192, but does not rest there.
    coded = str(OPC_GOOD) in words and np.mean(index[index >= 0] == words.index(str(OPC_GOOD))) >= 0.25
    return bool(coded) or any(map(_GOOD.match, words)) or all(map(_BAD.match, words))
