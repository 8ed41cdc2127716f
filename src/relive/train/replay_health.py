"""Numbers that show whether replay is doing its job."""

import numpy as np

from relive.agents import BaseAgent
from relive.agents.common.off_policy import OffPolicyAgent
from relive.replay.buffers.common import StoredBuffer

_PROBED = 1_024


def replay_health(agent: BaseAgent) -> dict[str, float]:
    if agent.buffer is None:
        return {}
    health: dict[str, float] = {"replay/size": len(agent.buffer)}
    if not (isinstance(agent, OffPolicyAgent) and isinstance(agent.buffer, StoredBuffer)) or agent.last_ids is None:
        return health
    health["replay/reuse"] = agent.updates * agent.config.batch_size / max(agent.env_steps, 1)
    health["replay/sample_age"] = float(agent.buffer.newest_id - np.mean(agent.last_ids))
    if getattr(agent.buffer, "alpha", 0):
        priorities = agent.buffer.priorities(agent.buffer.spaced_ids(_PROBED))
        health["replay/priority_spread"] = float(priorities.std() / (priorities.mean() or 1))
    return health
