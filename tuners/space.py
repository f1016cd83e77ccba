"""Search spaces: parsing them from text or plain values, sampling them, and writing them back."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

import yaml

from tuners.errors import SetupError

Params = dict[str, Any]

_CALL = re.compile(r"([\w.]+)\s*\((.*)\)", re.DOTALL)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(inf|nan)", re.IGNORECASE)
_KEYWORDS = {"true": True, "True": True, "false": False, "False": False, "null": None, "None": None}
_SYNTAX = "Write one value, a,b,c, uniform(a,b), loguniform(a,b) or randint(a,b)."
_PERTURBATION_FACTORS = (0.8, 1.25)


@dataclass(frozen=True)
class Choice:
    """A categorical hyperparameter. One value alone is a fixed hyperparameter."""

    values: tuple[Any, ...]

    @property
    def size(self) -> float:
        return len(self.values)

    def extremes(self) -> list[Any]:
        """The values to validate: if the objective takes these, it should take every other."""
        return list(self.values)

    def grid(self, points: int) -> list[Any]:
        return list(self.values)

    def sample(self, rng: Random) -> Any:
        return rng.choice(self.values)

    def perturb(self, value: Any, rng: Random) -> Any:
        """A neighbour of `value` in the list."""
        at = self.values.index(value)
        return self.values[rng.choice([i for i in (at - 1, at + 1) if 0 <= i < self.size] or [at])]

    def to_data(self) -> Any:
        only = self.values[0]
        return only if self.size == 1 and not isinstance(only, list | str) else list(self.values)


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, both included."""

    kind: str  # uniform, loguniform or randint
    low: float
    high: float

    @property
    def size(self) -> float:
        return self.high - self.low + 1 if self.kind == "randint" else math.inf

    def extremes(self) -> list[Any]:
        return [self.low, self.high]

    def grid(self, points: int) -> list[Any]:
        """Evenly spaced values, the ends among them."""
        return list(dict.fromkeys(self._at(i / (points - 1)) for i in range(points)))

    def sample(self, rng: Random) -> Any:
        if self.kind == "randint":
            return rng.randint(int(self.low), int(self.high))
        return self._at(rng.random())

    def perturb(self, value: Any, rng: Random) -> Any:
        """A value near `value`, within the bounds."""
        if self.kind == "loguniform":
            return self.clip(value * rng.choice(_PERTURBATION_FACTORS))
        # A factor could never move a value off zero, or across it.
        step = max((self.high - self.low) / 10, 1 if self.kind == "randint" else 0)
        return self.clip(value + rng.choice((-step, step)))

    def clip(self, value: float) -> Any:
        """The nearest value in range, without the digits that would only clutter a table."""
        if self.kind == "randint":
            value = round(value)
        else:
            scale = value if self.kind == "loguniform" else self.high - self.low
            value = round(value, 5 - math.floor(math.log10(scale)))
        return min(max(value, self.low), self.high)

    def to_data(self) -> Any:
        return f"{self.kind}({self.low!r},{self.high!r})"

    def _at(self, share: float) -> Any:
        if self.kind == "loguniform":
            return self.clip(self.low * (self.high / self.low) ** share)
        return self.clip(self.low + (self.high - self.low) * share)


Dimension = Choice | Range
Space = dict[str, Dimension]


def parse_space(specs: Mapping[str, Any]) -> Space:
    return {name: parse_dimension(name, spec) for name, spec in specs.items()}


def parse_dimension(name: str, spec: Any) -> Dimension:
    """Text as on a command line, a list of choices, or one value (a tuple or a dict is one value)."""
    if isinstance(spec, Choice | Range):
        return spec
    try:
        return _dimension(spec)
    except SetupError as error:
        raise SetupError(f"The hyperparameter {name!r} cannot be {spec!r}. {error}") from None


def space_to_data(space: Space) -> dict[str, Any]:
    """Plain data for JSON or YAML, which `parse_space` reads back."""
    return {name: dimension.to_data() for name, dimension in space.items()}


def space_size(space: Space) -> float:
    """How many different candidates there are; infinite with a range of real numbers."""
    return math.prod(dimension.size for dimension in space.values())


def canonical_json(value: Any) -> str:
    """Text that is equal for equal values or candidates, to use as a key."""
    return json.dumps(value, sort_keys=True)


def _dimension(spec: Any) -> Dimension:
    if isinstance(spec, str):
        if call := _CALL.fullmatch(spec.strip()):
            return _range(call[1], _to_plain_data(_split(call[2])))
        spec = _split(spec)
    elif hasattr(spec, "tolist"):
        spec = spec.tolist()
    values = _to_plain_data(list(spec) if isinstance(spec, list | range) else [spec])
    if not values:
        raise SetupError(f"It has no values. {_SYNTAX}")
    return Choice(tuple({canonical_json(value): value for value in values}.values()))


def _range(kind: str, ends: list[Any]) -> Range:
    if kind not in ("uniform", "loguniform", "randint"):
        raise SetupError(f"There is no range called {kind!r}. {_SYNTAX}")
    if len(ends) != 2 or any(type(end) not in (int, float) for end in ends):
        raise SetupError(f"Give {kind} two numbers: its lowest and its highest value.")
    low, high = ends
    if low >= high:
        raise SetupError("The first number must be less than the second.")
    if kind == "loguniform" and low <= 0:
        raise SetupError("A log range must start above 0. Raise its start, or use uniform.")
    if kind != "randint":
        return Range(kind, float(low), float(high))
    if low % 1 or high % 1:
        raise SetupError("The ends of randint must be whole numbers. Use uniform for fractions.")
    return Range(kind, int(low), int(high))


def _split(text: str) -> list[Any]:
    if "(" in text or ")" in text:
        raise SetupError(f"Lists take square brackets, as in [64,64],[128,128]. {_SYNTAX}")
    try:
        # The base loader leaves every scalar as text: YAML's own types read "no" as false and 1e-3 as text.
        return list(yaml.load(f"[{text}]", yaml.BaseLoader))
    except yaml.YAMLError:
        raise SetupError(f"Check its brackets, quotes and commas. {_SYNTAX}") from None


def _to_plain_data(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_to_plain_data(item) for item in value]
    if isinstance(value, Mapping):
        if any(":" in str(key) for key in value):
            raise SetupError("Put a space after each colon, as in {size: 64}.")
        return {str(key): _to_plain_data(item) for key, item in value.items()}
    if isinstance(value, str):
        value = _parse_scalar(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise SetupError("Numbers must be finite.")
    if value is not None and not isinstance(value, str | int | float):
        raise SetupError("Values must be numbers, text, true, false, null, or lists and dicts of those.")
    return value


def _parse_scalar(text: str) -> Any:
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    return _KEYWORDS.get(text, text)
