"""The `tune` section of a config."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from relive.config.values import by_dotted_key
from relive.core.settings import Count, Positive, PositiveCount, Section

MAX_TRIALS = 100_000
RANGE_KEYS = frozenset({"low", "high", "log", "factor"})
_Seed = Annotated[Count, Field(lt=2**63)]
_AS_LIST = BeforeValidator(lambda value: value if value is None or isinstance(value, list | tuple) else [value])


class TuneConfig(Section):
    """How `relive tune` searches. Training ignores this section."""

    space: dict[str, Any] = Field(default_factory=dict)
    """The keys to search, each with a list of values, a range `{low, high, log}`, or `{factor: F}` for the config's
    own value divided or multiplied by up to F. By default the agent's own search space."""
    with_agent_space: bool = False
    """Whether the agent's own search space is searched as well as `tune.space`."""
    fixed: Annotated[list[str], _AS_LIST] = Field(default_factory=list)
    """Keys of the agent's search space that keep the config's value."""
    max_seconds: Positive | None = None
    """How many seconds the whole study may take; `--minutes` sets it. Without it or `tune.trials`, ten minutes."""
    trials: Annotated[PositiveCount, Field(le=MAX_TRIALS)] | None = None
    """The most trials to start; `--trials` sets it."""
    trial_seconds: Positive | None = None
    """The most seconds that one run may take. By default about 36 whole trials fit in the study, and a finalist
    may take twice as long as a trial."""
    prune: bool = True
    """Whether a trial that is in the worse half after a quarter or a half of its budget is stopped."""
    finalists: Annotated[PositiveCount, Field(le=1_000)] = 3
    """How many of the best trials are trained again on fresh seeds."""
    seeds: Annotated[Annotated[list[_Seed], Field(min_length=1, max_length=1_000)] | None, _AS_LIST] = None
    """Those fresh seeds; `--seeds` sets them. By default the three that follow `train.seed` + 1000, or fewer in a study
    that is too short for them."""
    metric: str | None = None
    """A key of `metrics.jsonl` whose last value is a run's score. By default the score is the best policy's mean return
    over fresh episodes."""
    minimize: bool = False
    """Whether a lower `tune.metric` is better."""

    @field_validator("space")
    @classmethod
    def _by_dotted_key(cls, space: dict[str, Any]) -> dict[str, Any]:
        """Keys may be dotted, or nested as in the rest of a config. A range holds neither lists nor mappings."""
        return by_dotted_key(space, lambda part: any(isinstance(each, Mapping | list) for each in part.values()))
