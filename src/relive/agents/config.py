"""The settings that every agent has."""

from typing import Annotated, Any, Literal

from pydantic import Field

from relive.core.schedules import Scheduled
from relive.core.settings import ANY_CASE, Fraction, Number, Positive, PositiveCount, Section

Activation = Annotated[Literal["relu", "tanh"], ANY_CASE]
Widths = list[Annotated[PositiveCount, Field(le=2**16)]]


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
    encoder: str | None = None
    """`module:Net` or `file.py:Net`, built as `Net(observation_space, **encoder_kwargs)`."""
    encoder_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Passed to the encoder."""
    normalize_observations: bool | str = False
    """True keeps running statistics; a .json or .npz file with `mean` and `std` fixes them."""
    reward_scale: Number = 1.0
    """Multiplies rewards for learning. Reported returns stay raw."""
    reward_clip: Positive | None = None
    """Bounds the size of the scaled rewards."""
    fused: bool = True
    """Use the compiled CPU path where it computes the same as autograd."""
    replay: dict[str, Any] = Field(default_factory=dict, exclude=True)
    """The `replay` section, for an agent built without a trainer."""
