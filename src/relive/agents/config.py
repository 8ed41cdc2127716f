"""The settings that every agent has."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from relive.core.schedules import Scheduled
from relive.core.settings import ANY_CASE, Formerly, Fraction, Number, Positive, PositiveCount, Section

Activation = Annotated[Literal["relu", "tanh"], ANY_CASE]
Width = Annotated[PositiveCount, Field(le=2**16)]
Widths = list[Width]
BatchSize = Annotated[PositiveCount, Field(le=2**24)]


class AgentConfig(Section):
    """The `agent` section. Each algorithm adds its own keys in a subclass."""

    name: str = ""
    """The algorithm."""
    gamma: Fraction = 0.99
    """The discount, for the buffer too."""
    learning_rate: Scheduled = 3e-4
    """Adam's step size."""
    max_grad_norm: Positive | None = 10.0
    """Gradients are scaled down to this norm."""
    hidden: Widths = Field(default=[64, 64])
    """The widths of the layers after the encoder."""
    activation: Activation = "relu"
    """Between those layers."""
    convolutions: bool = True
    """Give images and boards a convolutional network. Without it they are flattened."""
    channels: Annotated[Literal["auto", "first", "last", "shorter"], ANY_CASE, Formerly("shorter")] = "auto"
    """Which end of an image's or a board's shape counts its channels. `auto` guesses from the shape."""
    encoder: str | None = None
    """`module:Net` or `file.py:Net`, built as `Net(observation_space, **encoder_kwargs)`."""
    encoder_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Passed to the encoder."""
    normalize_observations: bool | str = "auto"
    """Standardise observations by running statistics: `true`, `false`, or `auto` for only those that turn out very
    large or very small. A .json or .npz file with `mean` and `std` gives fixed statistics instead."""
    normalize_rewards: Annotated[bool, Formerly(False)] = True
    """Learn alike from rewards of any size. Reported returns stay raw."""
    action_range: Annotated[list[Number] | None, Formerly([-1.0, 1.0])] = None
    """The lowest and highest useful value of a continuous action that the action space does not bound."""
    reward_scale: Number = 1.0
    """Multiplies rewards for learning. Reported returns stay raw."""
    reward_clip: Positive | None = None
    """Bounds the size of the scaled rewards."""
    fused: bool = True
    """Use the compiled CPU path where it computes the same as autograd."""
    replay: dict[str, Any] = Field(default_factory=dict, exclude=True)
    """The `replay` section, for an agent built without a trainer."""

    @field_validator("action_range")
    @classmethod
    def _is_a_range(cls, ends: list[float] | None) -> list[float] | None:
        if ends is not None and not (len(ends) == 2 and ends[0] < ends[1]):
            raise ValueError("expected [lowest, highest]")
        return ends

    @property
    def learns_observation_statistics(self) -> bool:
        return self.normalize_observations in (True, "auto")

    @property
    def observation_statistics_file(self) -> str | None:
        setting = self.normalize_observations
        return setting if isinstance(setting, str) and setting != "auto" else None
