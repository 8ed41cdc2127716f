"""The algorithms. An agent is a learner around a policy, which can also act alone."""

from relive.agents.allo import ALLO
from relive.agents.base import BaseAgent
from relive.agents.column_dqn import ColumnDQN
from relive.agents.config import AgentConfig
from relive.agents.contrastive import Contrastive
from relive.agents.dqn import DQN
from relive.agents.hybrid_dqn import HybridDQN
from relive.agents.policy import BasePolicy
from relive.agents.ppo import PPO
from relive.agents.registry import (
    POLICY_CFG_REGISTRY,
    POLICY_REGISTRY,
    get_policy_cfg_class,
    get_policy_class,
    register_policy,
    register_policy_cfg,
)
from relive.agents.reinforce import Reinforce
from relive.agents.sac import SAC
from relive.agents.sac_belief_seq import BeliefSAC

PolicyBase = BaseAgent

__all__ = [
    "ALLO",
    "DQN",
    "POLICY_CFG_REGISTRY",
    "POLICY_REGISTRY",
    "PPO",
    "SAC",
    "AgentConfig",
    "BaseAgent",
    "BasePolicy",
    "BeliefSAC",
    "ColumnDQN",
    "Contrastive",
    "HybridDQN",
    "PolicyBase",
    "Reinforce",
    "get_policy_cfg_class",
    "get_policy_class",
    "register_policy",
    "register_policy_cfg",
]
