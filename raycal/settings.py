"""The base of every group of settings: declared once, typed, and refused in plain words."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidationError

from raycal.errors import InputError, unknown


class Settings(BaseModel):
    """A field's description is also its help text, and the field `a_b` is the flag `--a-b`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
    noun: ClassVar[str] = "setting"

    def __init__(self, /, **values: Any) -> None:
        fields = type(self).model_fields
        for name in values:
            if name not in fields:
                raise unknown(self.noun, name, fields)
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(self._explain(error)) from None

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ")
        if not first["loc"] or first["type"] == "value_error":
            return reason
        return f"The {cls.noun} {first['loc'][0]!r} cannot be {first['input']!r}. {reason}."
