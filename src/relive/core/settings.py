"""Building blocks of the typed config."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Section(BaseModel):
    """A part of the config. Unknown keys, NaN and infinities are refused."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, validate_assignment=True, use_attribute_docstrings=True
    )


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
