"""The `curriculum` of a config, and the stage that a run is in."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, model_validator

from relive.core.settings import Number, PositiveCount, Section


class StageConfig(Section):
    """One stage before the last. It ends at the first of its limits that is reached."""

    kwargs: dict[str, Any]
    """Entries that replace those of `env.kwargs` during this stage."""
    until_return: Number | None = None
    """The mean return, of this stage's training episodes or of an evaluation, at which the stage ends."""
    until_steps: PositiveCount | None = None
    """The env steps at which the stage ends, counted from the start of the run."""
    until_share: Annotated[Number, Field(gt=0, lt=1)] | None = None
    """The share of the run's budget, in steps or in time, at which the stage ends."""

    @model_validator(mode="before")
    @classmethod
    def _is_no_index(cls, value: Any) -> Any:
        if isinstance(value, dict) and any(str(key).isdecimal() for key in value):
            raise ValueError("expected the whole list of stages, since one stage cannot be set by its index")
        return value

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        if self.until_return is None and self.until_steps is None and self.until_share is None:
            raise ValueError(
                "expected until_return, until_steps or until_share. The last stage has no entry: its arguments "
                "go in env.kwargs"
            )
        return self

    def describe_end(self) -> str:
        limits = [
            self.until_return is not None and f"a mean return of {self.until_return:g}",
            self.until_steps and f"step {self.until_steps:,}",
            self.until_share and f"{100 * self.until_share:g}% of the budget",
        ]
        return " or ".join(limit for limit in limits if limit)


def in_order(stages: list[StageConfig]) -> list[StageConfig]:
    """Refuse a limit that has passed before its stage can begin."""
    for key in ("until_steps", "until_share"):
        limits = [limit for stage in stages if (limit := getattr(stage, key)) is not None]
        if any(later <= earlier for earlier, later in pairwise(limits)):
            raise ValueError(f"expected {key} to grow from stage to stage, since it counts from the start of the run")
    return stages


class Stage(BaseModel, frozen=True):
    """The stage that a run is in, as checkpoints and policy files keep it."""

    number: int
    """Counted from 1."""
    count: int | None
    """Of the config's stages, with the last. None if `Trainer.set_env_kwargs` began the stage."""
    kwargs: dict[str, Any]
    """Entries that replace those of `env.kwargs`."""

    @property
    def is_early(self) -> bool:
        """Whether another stage is known to follow."""
        return self.count is not None and self.number < self.count

    def __str__(self) -> str:
        of_count = "" if self.count is None else f" of {self.count}"
        return f"stage {self.number}{of_count} ({_shown(self.kwargs) or 'env.kwargs unchanged'})"


def _shown(kwargs: Mapping[str, Any]) -> str:
    texts = (f"{key}={' '.join(repr(value).split())}" for key, value in kwargs.items())
    return ", ".join(text if len(text) <= 60 else f"{text[:59]}…" for text in texts)
