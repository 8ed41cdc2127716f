"""The settings that every agent has."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from relive.core.registry import Registry
from relive.core.schedules import Scheduled
from relive.core.settings import (
    ANY_CASE,
    Count,
    Formerly,
    Fraction,
    NonNegative,
    Number,
    Positive,
    PositiveCount,
    Section,
)
from relive.nets.centring import CentreConfig
from relive.nets.planes import PlanesConfig

Activation = Annotated[Literal["relu", "tanh"], ANY_CASE]
_Beta = Annotated[Number, Field(ge=0, lt=1)]
Width = Annotated[PositiveCount, Field(le=2**16)]
Widths = list[Width]
BatchSize = Annotated[PositiveCount, Field(le=2**24)]


class AgentConfig(Section):
    """The `agent` section. Each algorithm adds its own keys in a subclass."""

    live_keys: ClassVar[tuple[str, ...]] = ()
    """Probabilities that `relive control` can change while a run trains."""
    resumable_keys: ClassVar[tuple[str, ...]] = (
        "learning_rate",
        "max_grad_norm",
        "adam_betas",
        "weight_decay",
        "fused",
    )
    """Keys that may change on resume, as the live ones may, because nothing stored depends on them."""
    network_keys: ClassVar[tuple[str, ...]] = (
        "hidden",
        "activation",
        "convolutions",
        "filters",
        "features",
        "planes",
        "centre",
        "subtract_background",
    )
    """Keys that give stored weights their meaning. A policy that is exported or inherited keeps them."""
    search_space: ClassVar[Mapping[str, Any]] = {
        "agent.learning_rate": {"low": 1e-4, "high": 1e-2, "log": True},
        "agent.hidden": [[32, 32], [64, 64], [128, 128], [256, 256]],
        "agent.gamma": [0.9, 0.95, 0.98, 0.99, 0.995],
    }
    """What `relive tune` searches by default, written as `tune.space` is. Keys that a config lacks are passed over."""

    name: str = ""
    """The algorithm, such as `dqn`, `ppo` or `sac`. `relive list` shows them all. `auto`, or no name, has a new run
    choose it and its settings for the env."""
    gamma: Fraction = 0.99
    """The discount factor of future rewards. The replay buffer uses it too."""
    learning_rate: Scheduled = 3e-4
    """Adam's step size."""
    max_grad_norm: Positive | None = 10.0
    """The norm that gradients are clipped to. With `null` they are not clipped."""
    adam_betas: tuple[_Beta, _Beta] = (0.9, 0.999)
    """The decay rates of Adam's running means of the gradient and of its square."""
    weight_decay: NonNegative = 0.0
    """Each gradient step shrinks every weight by this factor times the learning rate, as in AdamW."""
    hidden: Widths = Field(default=[64, 64])
    """The widths of the hidden layers, which follow the encoder."""
    activation: Activation = "relu"
    """The activation function of the hidden layers."""
    convolutions: bool = True
    """Give images and boards a convolutional network. Without it they are flattened."""
    filters: Annotated[list[tuple[Width, Width, Width]] | None, Field(min_length=1), Formerly(None)] = None
    """The convolutions, each as [filters, size, stride]. By default the Atari network's for a large image, and 16 and
    32 filters of size 3 for a board."""
    features: Annotated[Annotated[Count, Field(le=2**16)] | None, Formerly(None)] = None
    """The width of the dense layer after the convolutions; 0 for none. By default 512 for a large image, else 128."""
    planes: Annotated[list[PlanesConfig], Formerly([])] = Field(default_factory=list)
    """Arrays whose values are categories, to encode with a one-hot plane for each value."""
    centre: Annotated[CentreConfig | None, Formerly(None)] = None
    """Centre a binary or one-hot board on the player's cell, and use no convolutions for it."""
    channels: Annotated[Literal["auto", "first", "last", "shorter"], ANY_CASE, Formerly("shorter")] = "auto"
    """Whether the channel axis of an image or a board is `first` or `last`. `auto` guesses from the shape."""
    encoder: str | None = None
    """Your own observation encoder: `module:Net` or `file.py:Net`, built as `Net(observation_space,
    **encoder_kwargs)`."""
    encoder_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the class in `agent.encoder`."""
    normalize_observations: bool | str = "auto"
    """Standardise observations by running statistics: `true`, `false`, or `auto` for only those that turn out very
    large or very small. A .json or .npz file with `mean` and `std` gives fixed statistics instead."""
    subtract_background: Annotated[bool, Formerly(False)] = False
    """Subtract the mean of the run's first images from every image, so that small moving objects stand out."""
    normalize_rewards: Annotated[bool, Formerly(False)] = True
    """Rescale rewards or value targets, so that their size does not affect learning. Reported returns stay raw."""
    action_range: Annotated[list[Number] | None, Formerly([-1.0, 1.0])] = None
    """The lowest and highest useful value of a continuous action that the action space does not bound."""
    reward_scale: Number = 1.0
    """Multiplies rewards for learning. Reported returns stay raw."""
    reward_clip: Positive | None = None
    """Clips rewards to plus or minus this for learning, after `reward_scale`."""
    fused: bool = True
    """Run networks and losses in compiled code on a CPU, where that computes the same as PyTorch."""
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


POLICY_CFG_REGISTRY: Registry[AgentConfig] = Registry("agent config", AgentConfig)
"""The config classes that `register_policy_cfg` has registered, by `agent.name`."""
