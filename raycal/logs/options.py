"""The options for reading a log. Each field is also a flag and a key of the study file."""

import re
from datetime import date, timedelta
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from raycal.errors import unknown
from raycal.settings import Settings

PLANT_ROLES = ("time", "date", "tag", "value", "quality")
TRANSITION_ROLES = ("state", "next_state", "episode", "step", "first", "done", "terminated", "truncated")
ROLES = PLANT_ROLES + TRANSITION_ROLES
SECONDS = {
    spelling: seconds
    for spellings, seconds in {
        "ns": 1e-9,
        "us µs": 1e-6,
        "ms msec millis milliseconds": 1e-3,
        "s sec secs second seconds": 1.0,
        "m min mins minute minutes": 60.0,
        "h hr hrs hour hours": 3600.0,
        "d day days": 86400.0,
    }.items()
    for spelling in spellings.split()
}


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _text(value: Any) -> Any:
    """YAML turns `2017-07-01` and a tag named `101` into a date and a number."""
    return str(value) if isinstance(value, date) or type(value) in (int, float) else value


def _seconds(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d*\.?\d+(?:e-?\d+)?)\s*([a-zµ]*)\s*", value.lower())
    if not match or (match[2] or "s") not in SECONDS:
        raise ValueError(f"{value!r} is not a duration. Write it like 500ms, 10s, 5min, 1h or 1d.")
    return float(match[1]) * SECONDS[match[2] or "s"]


def _pairs(value: Any) -> Any:
    """A mapping from `NAME=VALUE`, or from a list of those. A name may hold `=` itself."""
    if isinstance(value, dict):
        return value
    pairs = {}
    for item in _listed(value):
        name, _, setting = (part.strip() for part in str(item).rpartition("="))
        if not (name and setting):
            raise ValueError(
                f"Write {item!r} with its column, as in --setpoint Temp=SP or --range Valve=0:100."
            )
        if name in pairs:
            raise ValueError(f"{name!r} is given twice. Give each column one setpoint or range.")
        pairs[name] = setting
    return pairs


def _interval(value: Any) -> Any:
    try:
        low, high = map(float, value.split(":") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        # YAML 1.1 reads 10:50 as the number 650.
        raise ValueError(
            f"{value!r} is not a range. Write it like '0:100', in quotes, or [0, 100]."
        ) from None
    if not -1e37 < low < high < 1e37:
        raise ValueError(f"A range needs a finite low end below its high end, unlike {low:g}:{high:g}.")
    return [low, high]


Text = Annotated[str, BeforeValidator(_text)]
Names = Annotated[list[Text], BeforeValidator(_listed)]
Seconds = Annotated[float, Field(gt=0), BeforeValidator(_seconds)]
Decays = Annotated[list[Annotated[float, Field(gt=0, lt=1)]], BeforeValidator(_listed)]
Setpoints = Annotated[dict[Text, Text], BeforeValidator(_pairs)]
Ranges = Annotated[dict[Text, Annotated[list[float], BeforeValidator(_interval)]], BeforeValidator(_pairs)]


class LogOptions(Settings):
    noun: ClassVar[str] = "option"

    predict: Text | None = Field(default=None, description="The sensor to predict; without it, control.")
    action: Names = Field(default=[], description="A column that the agent sets.")
    reward: Text | None = Field(
        default=None, description="A reward column, or an expression such as '-abs(`Temp [C]` - 40)'."
    )
    disturbance: Names = Field(default=[], description="A column that the agent cannot influence.")
    setpoint: Setpoints = Field(
        default={},
        description="A measurement and its target, a column or a number: Temp=SP or Temp=40. "
        "Without --reward, the reward is minus the absolute error.",
        json_schema_extra={"metavar": "COLUMN=TARGET", "unsplit": True},
    )
    range: Ranges = Field(
        default={},
        description="What an action may be, such as Valve=0:100; by default, what the log shows.",
        json_schema_extra={"metavar": "COLUMN=LOW:HIGH", "unsplit": True},
    )
    delay: int = Field(default=0, ge=0, description="Extra steps until an action acts on the plant.")
    bins: int | None = Field(
        default=None, ge=0, le=1024, description="Put each action into this many bins; 0 keeps it continuous."
    )
    time_limit: int | None = Field(
        default=None, ge=1, description="The most steps of an episode; by default, as in the log."
    )

    period: Seconds | None = Field(default=None, description="Resample to this step, such as 10s.")
    hold: Seconds | None = Field(
        default=None, description="The age up to which a reading stands in for missing ones, such as 1h."
    )
    start: Text | None = Field(default=None, description="The first time to use, such as 2017-07-01.")
    end: Text | None = Field(default=None, description="The last time to use; a date includes its whole day.")

    keep: Names = Field(default=[], description="Observe only these columns; * matches any text.")
    drop: Names = Field(default=[], description="Leave out these columns; * matches any text.")
    missing: Names = Field(default=[], description="A value that marks a missing reading, such as -9999.")
    keep_outliers: Names = Field(
        default=[], description="A column whose isolated, far-out readings are real; * matches any text."
    )
    bad_quality: Names = Field(
        default=[], description="A code in a quality column that marks a bad reading; * matches any text."
    )
    fill: Literal["hold", "zero"] = Field(
        default="hold", description="Fill a missing reading with the last one, or with zero."
    )
    mode: Names = Field(default=[], description="A column of operating modes, to encode with their age.")
    trace: Decays = Field(
        default=[], description="Add each sensor's memory trace of this decay, such as 0.9."
    )

    role: dict[str, Names] = Field(
        default={}, description=f"ROLE=COLUMN for a column with an unusual name. Roles: {', '.join(ROLES)}."
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        default=None, description="The order of day, month and year, where the log leaves it open."
    )
    decimal: Literal["point", "comma"] | None = Field(
        default=None, description="The decimal mark, where the log leaves it open."
    )
    encoding: str | None = Field(
        default=None, description="The text encoding, if it is neither Unicode nor Western European."
    )

    @field_validator("role")
    @classmethod
    def _known_roles(cls, roles: dict[str, list[str]]) -> dict[str, list[str]]:
        for role in roles:
            if role not in ROLES:
                raise unknown("role", role, ROLES)
        return roles

    @model_validator(mode="after")
    def _one_task(self) -> Self:
        if self.predict is not None and (self.action or self.reward is not None):
            raise ValueError("Give --predict for prediction, or --action and --reward for control, not both.")
        if self.predict is not None and (self.setpoint or self.range):
            raise ValueError("--setpoint and --range are for control. Leave them out with --predict.")
        if self.bins == 1:
            raise ValueError("One bin leaves the agent no choice. Give --bins 2 or more.")
        return self
