"""The `env` section of a config."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from relive.core.settings import Count, Number, Section

Mode = Annotated[
    Literal["auto", "sync", "async", "native"],
    BeforeValidator(lambda mode: mode.lower() if isinstance(mode, str) else mode),
]


class WrapperConfig(Section):
    """A wrapper around each env. A plain string is short for its name."""

    name: str
    """A class of `gymnasium.wrappers`, `module:Name` or `file.py:Name`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments of the wrapper."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class EnvConfig(Section):
    """Which environment to run, and how."""

    id: str | None = None
    """A Gymnasium id, `module:Id-v0` to import the module first, `module:Name` of a class or factory, or
    `godot` for a game with the Godot RL Agents plugin."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments of each env. "5000 + rank" becomes an int, and "{rank}" in a string the env's number."""
    wrappers: list[WrapperConfig] = Field(default_factory=list)
    """Gymnasium wrappers to put around each env, innermost first."""
    mode: Mode = "auto"
    """Where the envs run: in this process (sync), in workers (async), the faster of those (auto), or in the env's own
    vector implementation (native)."""
    isolate: bool | Literal["auto"] = "auto"
    """Whether every env, including those for evaluation, gets its own process. With `auto`, they do if a test shows
    that copies interfere with each other."""
    info_keys: list[str] = Field(default_factory=list)
    """Entries of `info` to store with each step, as extras."""
    step_timeout: Annotated[Number, Field(gt=0)] | None = None
    """Seconds that a step or reset may take before its worker counts as hung. Setting it makes `mode: auto` use
    workers."""
    max_restarts: Count = 3
    """How many dead or hung workers are replaced, in total, before the run stops."""

    @field_validator("kwargs", "wrappers", "info_keys", mode="before")
    @classmethod
    def _empty_section(cls, value: Any, info: Any) -> Any:
        if value is None:
            return {} if info.field_name == "kwargs" else []
        return value
