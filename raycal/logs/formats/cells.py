"""Parsing a column's cells as numbers, booleans, labels, vectors or missing values."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raycal.errors import InputError
from raycal.logs.options import SECONDS

DECIMAL_MARKS = {"point": ".", "comma": ","}
TRUE = ["true", "yes", "on", "wahr", "vrai", "ja"]
FALSE = ["false", "no", "off", "falsch", "faux", "nein"]
NA_VALUES = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
NA_VALUES |= {"bad", "bad input", "i/o timeout", "no data"}  # as historians write it
MAX_VECTOR_WIDTH = 4096
_SPACES = "'\u2019 \xa0\u202f"
_MINUS = "-\u2212"
# A number with each decimal mark; the other mark may group thousands.
_UNSIGNED = {
    mark: rf"(([1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    for mark, other in (".,", ",.")
}
# Spreadsheets also write a negative number as (12.5) or 12.5-.
NUMBER = {mark: rf"^([{_MINUS}+]?{n}( ?%)?|\({n}\)|{n}-)$" for mark, n in _UNSIGNED.items()}
_NUMBER_REGEX = {mark: re.compile(pattern, re.ASCII) for mark, pattern in NUMBER.items()}
_WITH_UNIT = r"^(?P<number>[-+]?[\d.,]*\d)(?P<unit>(?: ?°| \pL)[\pL/²³]{0,7})$"
_WRAPPER = r"^(np\.)?(array|tensor)\(|np\.[a-z]+\d*\(|,?\s*dtype=[\w.]+|[\[\](){}]"


def is_text(values: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(values.type) or pa.types.is_large_string(values.type))


def is_number(cell: str) -> bool:
    return bool(_NUMBER_REGEX["."].match(cell) or _NUMBER_REGEX[","].match(cell))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that more of the cells require, or None if they leave it open."""
    votes = sum(bool(_NUMBER_REGEX["."].match(cell)) - bool(_NUMBER_REGEX[","].match(cell)) for cell in cells)
    return None if not votes else "." if votes > 0 else ","


def to_numbers(values: pa.Array, name: str, mark: str | None) -> np.ndarray:
    """A column as floats, with NaN where a cell is no number. `mark` is used if both decimal marks fit."""
    kind = values.type
    if pa.types.is_floating(kind) and kind.bit_width >= 32:
        return values.to_numpy(zero_copy_only=False)
    if not is_text(values):
        numeric = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
        if not any(test(kind) for test in numeric):
            return np.full(len(values), np.nan)
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

    encoded = pc.dictionary_encode(values.fill_null(""))
    cells = _without_unit(_normalise(encoded.dictionary))
    fits = {mark: pc.match_substring_regex(cells, pattern) for mark, pattern in NUMBER.items()}
    margin = fits["."].true_count - fits[","].true_count
    mark = ("." if margin > 0 else ",") if margin else mark
    if mark is None:
        ambiguous = cells.filter(pc.and_(fits["."], pc.match_substring(cells, ",")))
        if len(ambiguous):
            raise InputError(
                f"In the column {name!r}, {ambiguous[0].as_py()!r} may have a decimal comma or a comma "
                "between thousands. Say which with --decimal comma or --decimal point."
            )
        mark = "."
    has_comma = pc.invert(fits["."]) if mark == "." else fits[","]
    digits = pc.if_else(pc.or_(*fits.values()), cells, "nan")
    with_point = pc.replace_substring(pc.replace_substring(digits, ".", ""), ",", ".")
    digits = pc.if_else(has_comma, with_point, digits)
    digits = pc.replace_substring_regex(digits, rf"^[({_MINUS[::-1]}]|[,%){_SPACES}]|-$", "")
    negative = pc.match_substring_regex(cells, rf"^[{_MINUS}(]|-$").to_numpy(zero_copy_only=False)
    numbers = digits.cast(pa.float64()).to_numpy() * np.where(negative, -1, 1)
    words = pc.utf8_lower(cells)
    for number, spellings in enumerate((FALSE, TRUE)):
        numbers[pc.is_in(words, pa.array(spellings)).to_numpy(zero_copy_only=False)] = number
    return numbers[encoded.indices.to_numpy()]


def _without_unit(cells: pa.Array) -> pa.Array:
    """Cells such as `20.5 °C` as their numbers, where most are like that and all have the same unit."""
    if not pc.match_substring_regex(cells[:20], _WITH_UNIT).true_count:
        return cells
    numbers, units = pc.extract_regex(cells, _WITH_UNIT).flatten()
    if 2 * units.null_count > len(cells) or pc.count_distinct(units).as_py() > 1:
        return cells
    unit = units.drop_null()[0].as_py().strip()
    # A timer would lose its unit, and be taken for seconds.
    return cells if unit != "m" and unit.lower() in SECONDS else pc.coalesce(numbers, cells)


def _normalise(text: pa.Array) -> pa.Array:
    """The text without padding, no-break spaces and full-width digits."""
    if pc.string_is_ascii(text).false_count:
        text = pc.replace_substring_regex(text, "[\xa0\u202f]", " ")
        wide = pc.match_substring_regex(text, "[\uff10-\uff19]")
        text = pc.if_else(wide, pc.utf8_normalize(text, "NFKC"), text)
    return pc.utf8_trim(pc.utf8_trim_whitespace(text), "\0")


def factorise(values: pa.Array) -> tuple[np.ndarray, list[str]]:
    """Each row's index among the column's labels (-1 if empty), and the labels in order of first use."""
    encoded = pc.dictionary_encode(_normalise(values.cast(pa.string())).fill_null(""))
    labels = encoded.dictionary.to_pylist()
    real = np.array([label.lower() not in ("", "nan", "null") for label in labels], bool)
    index = np.where(real, np.cumsum(real) - 1, -1)
    return index[encoded.indices.to_numpy()], [
        label for label, kept in zip(labels, real, strict=True) if kept
    ]


def is_filled(values: pa.Array) -> np.ndarray:
    """Whether each cell holds anything, be it a number or a word."""
    return factorise(values)[0] >= 0


def flatten(name: str, values: pa.Array) -> dict[str, pa.Array]:
    """A column of vectors or records as a column per component. Any other column stays as it is."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return flatten(name, values.dictionary_decode())
    if isinstance(values, pa.ExtensionArray):
        return flatten(name, values.storage)
    if pa.types.is_string_view(kind):
        return flatten(name, values.cast(pa.string()))
    if pa.types.is_struct(kind):
        parts = {f"{name}_{field.name}": part for field, part in zip(kind, values.flatten(), strict=True)}
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        parts = _components(name, values)
    elif is_text(values) and _looks_like_vectors(values):
        bare = pc.replace_substring_regex(pc.utf8_trim_whitespace(values), _WRAPPER, " ")
        cells = pc.split_pattern_regex(pc.utf8_trim(bare, " ,;\n\t"), r"[\s,;]+")
        if pc.any(pc.match_substring(values, "...")).as_py():
            raise InputError(f"The vectors in {name!r} were cut short with '...'. Save them with .tolist().")
        return _components(name, cells)
    else:
        return {name: values}
    return {key: column for part in parts.items() for key, column in flatten(*part).items()}


def _looks_like_vectors(values: pa.Array) -> bool:
    sample = [cell.strip() for cell in values[:50].to_pylist() if cell and not is_number(cell.strip())]
    vector = re.compile(r"(np\.|array|tensor|[\[({]|\s|float\d+)*[\[({]\s*[-+.\u2212]?\d")
    return 2 * sum(bool(vector.match(cell)) for cell in sample) > len(sample)


def _components(name: str, lists: pa.Array) -> dict[str, pa.Array]:
    """Lists of the usual length as columns; a list of another length counts as missing."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    width = int(np.bincount(lengths, weights=lengths > 0, minlength=1).argmax())
    flat = lists.flatten()
    refuse_images(name, width * (len(flat[0]) if len(flat) and isinstance(flat[0], pa.ListScalar) else 1))
    begins, ragged = np.cumsum(lengths) - lengths, lengths != width
    parts = [flat.take(pa.array(begins + i, mask=ragged)) for i in range(width)]
    return {name: parts[0]} if width == 1 else {f"{name}_{i}": part for i, part in enumerate(parts)}


def refuse_images(name: str, width: int) -> None:
    if width > MAX_VECTOR_WIDTH:
        raise InputError(
            f"{name!r} holds {width:,} values a step, and raycal takes up to {MAX_VECTOR_WIDTH:,}. "
            "Reduce images to a few features first."
        )


def has_nan(values: np.ndarray) -> bool:
    """Whether any value is NaN, without allocating a mask."""
    return bool(np.isnan(values.min(initial=0)))
