"""A historian's quality codes: finding their columns, and masking the readings that they mark as bad."""

import re
from collections import Counter
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Self

import numpy as np
import pyarrow as pa

from raycal.logs.formats import cells
from raycal.logs.formats.raw_table import RawTable
from raycal.logs.names import find_columns, named_columns, snake_case, without_unit

OPC_GOOD = 192  # also the two bits of an OPC code that say good, uncertain or bad
MAX_CODES = 32
_NAME = re.compile(
    r"(?P<sensor>.*?)_?(opc_?)?(quality|qualität|q?status|dataintegrity|(?P<truth>validity|(?<![^_])(is_?)?"
    r"(good|valid)))(_?code|_?text)?(_\d+)?"
)
# As a word, or as OPC UA runs it together with the cause: BadSensorFailure.
_GOOD = re.compile("(?i:good|gut|valid|gültig)(?![a-zäöü])")
_BAD = re.compile("(?i:bad|schlecht|invalid|ungültig)(?![a-zäöü])")


def match_quality_name(name: str) -> re.Match[str] | None:
    return _NAME.fullmatch(snake_case(name[:200]))


def quality_columns(table: RawTable, names: Collection[str]) -> list[str]:
    """The columns given the quality role, or else those with such a name that no option uses otherwise."""
    options = table.options
    if "quality" in options.role:
        return find_columns(options.role["quality"], names, strict=True)
    used = named_columns(options) + options.mode
    return [
        name
        for name in filter(match_quality_name, names)
        if snake_case(name) not in map(snake_case, used)
        and not any(fnmatchcase(name.casefold(), pattern.casefold()) for pattern in used)
        and not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", options.reward or "", re.IGNORECASE)
    ]


class QualityFilter:
    """Masks readings of bad quality, and counts them for the notes."""

    def __init__(self, table: RawTable, covers: dict[str, list[str]]) -> None:
        self.covers = covers  # for each quality column, the columns that it applies to
        if table.options.bad_quality and not covers:
            table.note("--bad-quality found no quality column. Name it with --role quality=COLUMN.")
        self._codes = {name: _QualityCodes(table, name) for name in covers}
        self._ambiguous: Counter[tuple[str, str]] = Counter()
        self._removed: Counter[str] = Counter()

    @classmethod
    def for_wide_form(cls, table: RawTable, names: list[str]) -> Self:
        """Match quality columns to sensors. `Pump status` may be a sensor, so the contents count too."""
        given = "quality" in table.options.role
        found = [name for name in quality_columns(table, names) if given or _holds_quality_codes(table, name)]
        sensors = [name for name in names if name not in found]
        bare = {name: snake_case(without_unit(name)) for name in sensors}
        stems = {s: (snake_case(s), bare[s], re.sub(r"_?(valuey?|wert|pv)$", "", bare[s])) for s in sensors}
        covers: dict[str, list[str]] = {}
        for name in found:
            stem = match["sensor"] if (match := match_quality_name(name)) else ""
            owners = [sensor for sensor in sensors if stem and stem in stems[sensor]]
            if not owners and (given or not stem):
                before = [s for s in names[: names.index(name)] if s in stems][-1:]
                owners = sensors if len(found) == 1 else before
            covers |= {name: owners} if owners else {}
        return cls(table, covers)

    def mask_bad(self, column: str, readings: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The readings from these rows of a column, with NaN for each bad one."""
        applicable = [self._codes[name] for name, columns in self.covers.items() if column in columns]
        for codes in applicable:
            bad = codes.bad[codes.index[rows]] & ~np.isnan(readings)
            self._removed[codes.name] += int(bad.sum())
            readings = np.where(bad, np.float32("nan"), readings)
        for codes in applicable:
            counts = np.bincount(codes.index[rows][~np.isnan(readings)], minlength=len(codes.labels))
            for code in np.flatnonzero(codes.ambiguous & (counts > 0)):
                self._ambiguous[codes.name, codes.labels[code]] += int(counts[code])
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
            for (name, code), count in self._ambiguous.most_common(3)
        ]


class _QualityCodes:
    """A quality column as each row's index among its labels, and what each label means."""

    def __init__(self, table: RawTable, name: str) -> None:
        index, labels = cells.factorise(table.columns[name])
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
        self.ambiguous = ~good & ~self.bad


def _holds_quality_codes(table: RawTable, name: str) -> bool:
    index, words = cells.factorise(table.columns[name])
    if not 0 < len(words) <= MAX_CODES:
        return False
    # A measured quality may pass through 192, but does not rest there.
    coded = str(OPC_GOOD) in words and np.mean(index[index >= 0] == words.index(str(OPC_GOOD))) >= 0.25
    return bool(coded) or any(map(_GOOD.match, words)) or all(map(_BAD.match, words))
