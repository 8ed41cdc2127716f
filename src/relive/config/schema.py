"""The typed config. docs/config.md is generated from these classes."""

from dataclasses import dataclass, field
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, Field, PrivateAttr, SerializeAsAny

from relive.agents import AgentConfig
from relive.config.layers import Layer
from relive.config.run_sections import SystemConfig, TrainConfig
from relive.config.sections import DemonstrationsConfig, LeagueConfig, OfflineConfig, RayConfig, ServerConfig
from relive.config.stages import Stage, StageConfig, in_order
from relive.config.tuning import TuneConfig
from relive.config.values import plain
from relive.core.settings import Section
from relive.envs import EnvConfig


class ReplaySection(dict[str, Any]):
    """The buffer's name and arguments, which also read as attributes, like the other sections' keys."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"replay.{key} is not set")
        return self[key]

    def __setattr__(self, key: str, value: Any) -> None:
        self[key] = value


@dataclass
class Origin:
    """What a config was loaded from, which tells the user's choices from presets and defaults. Equality ignores it."""

    layers: list[Layer] = field(default_factory=list, compare=False)
    values: dict[str, Any] = field(default_factory=dict, compare=False)
    """The config as it was loaded. Any difference from it was assigned later."""
    is_stored: bool = field(default=False, compare=False)
    """Whether it continues a stored run, and so leaves nothing to choose."""


class Config(Section):
    """A whole run. Build one with `load_config`."""

    name: str = "run"
    """The run's name, which names its default folder. By default the preset's or the config file's name."""
    imports: list[str] = Field(default_factory=list)
    """Modules or .py files that register envs, buffers or agents. They are imported in workers too."""
    code_paths: list[str] = Field(default_factory=list)
    """Folders in which the modules and .py files that the config names are looked for. The config file's folder is
    added."""
    env: EnvConfig = Field(default_factory=EnvConfig)
    curriculum: Annotated[list[StageConfig], AfterValidator(in_order)] = Field(default_factory=list)
    """Stages that change the env's arguments, in order. The last stage follows them, with `env.kwargs` unchanged."""
    system: SystemConfig = Field(default_factory=SystemConfig)
    agent: SerializeAsAny[AgentConfig]
    replay: Annotated[dict[str, Any], AfterValidator(ReplaySection)] = Field(default_factory=ReplaySection)
    train: TrainConfig = Field(default_factory=TrainConfig)
    offline: OfflineConfig | None = None
    league: LeagueConfig | None = None
    server: ServerConfig | None = None
    ray: RayConfig | None = None
    demonstrations: DemonstrationsConfig | None = None
    tune: TuneConfig | None = None
    _origin: Origin = PrivateAttr(default_factory=Origin)
    _stage: Stage | None = PrivateAttr(None)
    _own_kwargs: dict[str, Any] = PrivateAttr(default_factory=dict)
    """What `env.kwargs` is without the stage."""

    def plain(self) -> dict[str, Any]:
        """Return the config as data that JSON and YAML can hold."""
        data: dict[str, Any] = plain(self.model_dump())
        return data

    @property
    def stage(self) -> Stage | None:
        """The stage whose kwargs `in_stage` has put into `env.kwargs`."""
        return self._stage

    def in_stage(self, stage: Stage | None) -> "Config":
        """Return the config with a stage's kwargs in place of any other stage's. With None, it is the run's own."""
        if stage is None and self._stage is None:
            return self
        own = self.env.kwargs if self._stage is None else self._own_kwargs
        env = self.env.model_copy(update={"kwargs": own if stage is None else own | stage.kwargs})
        staged = self.model_copy(update={"env": env})
        staged._stage = stage
        staged._own_kwargs = {} if stage is None else own
        return staged

    @property
    def source_name(self) -> str:
        """What feeds the run."""
        return "data" if self.offline else "league" if self.league else "games" if self.server else "env"

    @property
    def source_key(self) -> str:
        """The section that names the source."""
        return next((key for key in ("offline", "league", "server", "ray") if getattr(self, key)), "env")

    @property
    def env_count(self) -> int:
        return max(self.system.num_envs, self.ray.actors if self.ray else 1)

    @property
    def total_steps(self) -> int:
        return self.offline.updates if self.offline else self.train.total_timesteps


def section_class(annotation: Any) -> type[BaseModel] | None:
    """Return the class of the section that a key of this type holds, if it can hold one."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_class, get_args(annotation))), None)
