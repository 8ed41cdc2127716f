"""Agents and their configs by name, including those of the `relive.agents` entry-point group."""

from typing import Any

from gymnasium import Space

from relive.agents.common.base import POLICY_REGISTRY as POLICY_REGISTRY
from relive.agents.common.base import BaseAgent
from relive.agents.common.config import POLICY_CFG_REGISTRY as POLICY_CFG_REGISTRY
from relive.agents.common.config import AgentConfig


def register_agent(target: Any = None, name: str | None = None) -> Any:
    """Make a `BaseAgent` available as `agent.name`: `@register_agent("name")`. Its `config_class` gives its keys."""
    return POLICY_REGISTRY.register(target, name)


register_policy = register_agent


def register_policy_cfg(target: Any = None, name: str | None = None) -> Any:
    """Give the agent of that name its own keys: `@register_policy_cfg("name")` on an `AgentConfig`."""
    if isinstance(target, type) and name is None and issubclass(target, AgentConfig):
        name = target.model_fields["name"].default or target.__name__.removesuffix("Config").removesuffix("Cfg")
    return POLICY_CFG_REGISTRY.register(target, name)


def get_policy_class(name: str) -> type[BaseAgent]:
    """Return the agent class, or refuse the name with the nearest valid one."""
    return POLICY_REGISTRY.lookup(name)


def get_policy_cfg_class(name: str) -> type[AgentConfig]:
    """Return the config class registered under the agent's name, or else the agent's `config_class`."""
    name = POLICY_REGISTRY.canonical(name)
    return POLICY_CFG_REGISTRY.get(name) or POLICY_REGISTRY[name].config_class


def agents_for(observation_space: Space[Any], action_space: Space[Any]) -> list[str]:
    """Name the agents that can learn to act in these spaces."""
    for_envs = {name: cls for name, cls in POLICY_REGISTRY.items() if not (cls.needs_data or cls.needs_a_game)}
    usable = (name for name, cls in for_envs.items() if not cls.unsupported(observation_space, action_space))
    return sorted(name for name in usable if for_envs[name].maximizes_return)


def agents_reading(buffer_class: type) -> list[str]:
    """Name the agents that learn from the batches of a built-in buffer."""
    agents = {name: cls for name, cls in POLICY_REGISTRY.items() if not cls.needs_a_game}
    return sorted(name for name, cls in agents.items() if issubclass(buffer_class, getattr(cls, "reads", ())))
