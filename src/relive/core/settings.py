"""Building blocks of the typed config."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Section(BaseModel):
    """A part of the config. Unknown keys, NaN and infinities are refused."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, validate_assignment=True, use_attribute_docstrings=True
    )


@dataclass(frozen=True)
class Formerly:
    """Marks a key that a later release added: `Annotated[bool, Formerly(False)]`.

    `value` is how runs behaved before the key existed, and so what a stored config without it means.
    """

    value: Any


def former_values(section: type[BaseModel]) -> dict[str, Any]:
    """Return the value that each added key has in a stored config that lacks it."""
    return {
        key: mark.value
        for key, field in section.model_fields.items()
        for mark in field.metadata
        if isinstance(mark, Formerly)
    }


def _refuse_yes_or_no(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


Number = Annotated[float, BeforeValidator(_refuse_yes_or_no)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[int, BeforeValidator(_refuse_yes_or_no), Field(ge=0)]
PositiveCount = Annotated[int, BeforeValidator(_refuse_yes_or_no), Field(ge=1)]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
ANY_CASE = BeforeValidator(lambda name: name.lower() if isinstance(name, str) else name)
