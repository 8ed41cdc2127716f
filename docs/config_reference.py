"""Writes docs/config.md from the config classes."""

from pathlib import Path

from pydantic import BaseModel

from relive.agents import POLICY_REGISTRY, AgentConfig, get_policy_cfg_class
from relive.agents.common.exploration import DiversityConfig
from relive.agents.common.off_policy import OffPolicyConfig
from relive.config.keys import REQUIRED, as_written, keys_of
from relive.config.schema import Config, SystemConfig, TrainConfig
from relive.config.sections import DemonstrationsConfig, LeagueConfig, OfflineConfig, RayConfig, ServerConfig
from relive.config.stages import StageConfig
from relive.config.tuning import TuneConfig
from relive.core.schedules import Schedule
from relive.envs import EnvConfig

PAGE = Path(__file__).with_name("config.md")


def render() -> str:
    parts = [
        "# Config reference\n\n`make docs` generates this page. [Configs](configs.md) says how configs are read, "
        "and the keys of `replay` are `buffer_name` and [that buffer's arguments](replay.md).",
        _section("Top level", Config),
        _section("`env`", EnvConfig),
        _section("Each stage of `curriculum`", StageConfig),
        _section("`system`", SystemConfig),
        _section("`train`", TrainConfig),
        _section("`offline`", OfflineConfig),
        _section("`demonstrations`", DemonstrationsConfig),
        _section("`league`", LeagueConfig),
        _section("`server`", ServerConfig),
        _section("`ray`", RayConfig),
        _section("`tune`", TuneConfig),
        _section("Schedules", Schedule),
        _section("`agent`", AgentConfig),
        _section("`agent`, if off-policy", OffPolicyConfig, AgentConfig),
        _section("`agent.diversity`", DiversityConfig),
    ]
    for name, agent in sorted(POLICY_REGISTRY.items()):
        if agent.__module__.startswith("relive."):
            cls = get_policy_cfg_class(name)
            base = OffPolicyConfig if issubclass(cls, OffPolicyConfig) else AgentConfig
            others = {"train": agent.default_train, "replay": agent.default_replay}
            defaults = " and ".join(f"`{key}: {as_written(dict(value))}`" for key, value in others.items() if value)
            parts.append(f"{_section(f'`{name}`', cls, base)}\n\nIt defaults to {defaults}.")
    return "\n\n".join(parts) + "\n"


def _section(title: str, cls: type[BaseModel], base: type[BaseModel] = BaseModel) -> str:
    """Show the keys that `base` lacks or defines otherwise."""
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    inherited = keys_of(base)
    for key in keys_of(cls):
        if key.meaning and key not in inherited:
            default = REQUIRED if key.default == REQUIRED else f"`{key.default}`"
            rows.append(f"| `{key.name}` | {default} | {key.meaning} |")
    return "\n\n".join(filter(None, [f"## {title}", (cls.__doc__ or "").split("\n")[0], "\n".join(rows)]))


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
