"""The typed config. docs/config.md is generated from these classes."""

import os
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field, SecretStr, SerializeAsAny

from relive.agents import AgentConfig
from relive.core.settings import ANY_CASE, Count, Number, Positive, PositiveCount, Section
from relive.envs import EnvConfig
from relive.train.source_configs import HIDDEN, LeagueConfig, OfflineConfig, RayConfig, ServerConfig

MAX_ENVS = 65_536


class SystemConfig(Section):
    num_envs: Annotated[PositiveCount, Field(le=MAX_ENVS)] = 1
    """How many copies of the env run side by side."""
    device: Annotated[str, ANY_CASE] = "auto"
    """A torch device. `auto` takes CUDA or MPS for images, your own encoder and layers of 512 or more."""
    threads: Annotated[Literal["auto"] | Annotated[PositiveCount, Field(le=1024)], ANY_CASE] = "auto"
    """For matrix products. `auto` takes one for small networks, where more would be slower."""


class TrainConfig(Section):
    """Every count is of env transitions, summed over the envs."""

    total_timesteps: PositiveCount = 100_000
    """When to stop."""
    update_frequency: PositiveCount = 1
    """Steps for each `update`, the remainder carried. The default depends on the agent."""
    gradient_steps: PositiveCount = 1
    """Batches in each `update` of an off-policy agent."""
    seed: Annotated[Count, Field(lt=2**63)] = 0
    """Fixes the envs, the networks, exploration and sampling."""
    log_interval: PositiveCount = 1_000
    """Steps between reports."""
    log_info: list[str] = Field(default_factory=list)
    """Keys of `info` whose last value in each episode is averaged, in training and in evaluation."""
    eval_interval: Count = 10_000
    """Steps between evaluations, which keep the best policy. With 0 there is only one, at the end."""
    eval_episodes: Count = 10
    """Episodes in each evaluation. 0 switches evaluation off."""
    eval_envs: Annotated[PositiveCount, Field(le=MAX_ENVS)] = 1
    """How many further copies of the env play them. Their ranks follow those of the training envs."""
    eval_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Changes to `env.kwargs` for evaluation."""
    eval_max_steps: PositiveCount = 100_000
    """An evaluation episode that lasts this long is counted as it stands."""
    stop_return: Number | None = None
    """Stop early once an evaluation's mean return reaches this."""
    checkpoint_interval: Count = 100_000
    """Steps between checkpoints; 0 for none by steps. One is always written at the end."""
    checkpoint_seconds: Positive = 600.0
    """The longest time between checkpoints."""
    keep_checkpoints: PositiveCount = 3
    """Older ones are removed."""
    save_buffer: bool = True
    """Without the buffer, a resumed run fills a new one."""
    tensorboard: bool = True
    """Write TensorBoard events beside `metrics.jsonl`."""


class ReplaySection(dict[str, Any]):
    """The buffer's name and arguments, which also read as attributes, like the other sections' keys."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"replay.{key} is not set")
        return self[key]

    def __setattr__(self, key: str, value: Any) -> None:
        self[key] = value


class Config(Section):
    """A whole run. Build one with `load_config`."""

    name: str = "run"
    """Names the default run folder. By default the preset's or the file's name."""
    imports: list[str] = Field(default_factory=list)
    """Modules or .py files that register envs, buffers or agents. They are imported in workers too."""
    code_paths: list[str] = Field(default_factory=list)
    """Folders in which your own code is looked for. The config file's own is added."""
    env: EnvConfig = Field(default_factory=EnvConfig)
    system: SystemConfig = Field(default_factory=SystemConfig)
    agent: SerializeAsAny[AgentConfig]
    replay: Annotated[dict[str, Any], AfterValidator(ReplaySection)] = Field(default_factory=ReplaySection)
    train: TrainConfig = Field(default_factory=TrainConfig)
    offline: OfflineConfig | None = None
    league: LeagueConfig | None = None
    server: ServerConfig | None = None
    ray: RayConfig | None = None

    def plain(self) -> dict[str, Any]:
        """Return the config as data that JSON and YAML can hold."""
        return _plain(self.model_dump())

    @property
    def source_name(self) -> str:
        """What feeds the run."""
        return "data" if self.offline else "league" if self.league else "games" if self.server else "env"

    @property
    def env_count(self) -> int:
        return max(self.system.num_envs, self.ray.actors if self.ray else 1)

    @property
    def total_steps(self) -> int:
        return self.offline.updates if self.offline else self.train.total_timesteps


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, SecretStr):
        return HIDDEN
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float):
        return value
    # An object given from Python can only be named.
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"
