"""Which keys of an agent's config may change once its run has begun."""

from relive.agents.common.config import AgentConfig

_USUAL_LIVE_KEYS = ("epsilon", "expert_ratio")
"""A config that has a key of one of these names need not declare it. The same holds for the next."""
_USUAL_RESUMABLE_KEYS = ("batch_size", "clip_range", "entropy_weight", "diversity.weight")


def live_keys(config: AgentConfig) -> list[str]:
    """Return the keys that `relive control` can set, if the config gives them a value."""
    return list(dict.fromkeys((*_USUAL_LIVE_KEYS, *config.live_keys)))


def resumable_keys(config: AgentConfig) -> list[str]:
    """Return the keys that may differ from a checkpoint's."""
    return [*live_keys(config), *_USUAL_RESUMABLE_KEYS, *AgentConfig.resumable_keys, *config.resumable_keys]
