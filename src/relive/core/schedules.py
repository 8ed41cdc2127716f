"""Settings that change as training goes on."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Tag, model_validator

from relive.core.settings import ANY_CASE, Count, Number, PositiveCount, Section

UNION_TAGS = ("(number)", "(schedule)")
"""What pydantic puts into the path of an error inside a `Scheduled`."""


class Schedule(Section):
    """A setting that stays at `start` for `delay` steps, moves to `end` over `steps` more, and stays there."""

    start: Number
    """The value at the start of training."""
    end: Number
    """The final value."""
    steps: PositiveCount
    """Env steps over which the value moves from `start` to `end`."""
    delay: Count = 0
    """Env steps for which the value stays at `start`."""
    shape: Annotated[Literal["linear", "cosine", "exponential"], ANY_CASE] = "linear"
    """The curve from `start` to `end`: `linear`, `cosine` or `exponential`."""

    @model_validator(mode="after")
    def _has_a_ratio(self) -> Self:
        if self.shape == "exponential" and min(self.start, self.end) <= 0:
            raise ValueError("an exponential schedule needs a start and an end above 0")
        return self


def value_at(setting: float | Schedule, step: float) -> float:
    if type(setting) is float or not isinstance(setting, Schedule):  # `isinstance` is slow for a pydantic class.
        return setting
    done = min(max(step - setting.delay, 0) / setting.steps, 1.0)
    if setting.shape == "exponential":
        return setting.start * math.pow(setting.end / setting.start, done)
    if setting.shape == "cosine":
        done = (1 - math.cos(math.pi * done)) / 2
    return setting.start * (1 - done) + setting.end * done


def completed(setting: Any, default: Any) -> Any:
    """Return a schedule that is given in part, such as `{steps: 500}`, with the rest from the default schedule."""
    if isinstance(setting, dict) and isinstance(default, Schedule) and {"start", "end", "steps"} - setting.keys():
        return default.model_dump() | setting
    return setting


def _tag(value: Any) -> str:
    return UNION_TAGS[isinstance(value, dict | Schedule)]


def _up_to(high: float) -> AfterValidator:
    def check(setting: float | Schedule) -> float | Schedule:
        for value in (setting.start, setting.end) if isinstance(setting, Schedule) else (setting,):
            if not 0 <= value <= high:
                raise ValueError("expected values from 0 to 1" if high == 1 else "expected values of at least 0")
        return setting

    return AfterValidator(check)


_Either = Annotated[
    Annotated[Number, Tag(UNION_TAGS[0])] | Annotated[Schedule, Tag(UNION_TAGS[1])], Discriminator(_tag)
]
Scheduled = Annotated[_Either, _up_to(math.inf)]
"""The type of a config key that takes a number of at least 0, or a `Schedule`. Read it with `agent.now`."""
ScheduledChance = Annotated[_Either, _up_to(1)]
