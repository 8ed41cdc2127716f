"""The algorithms, and the parts that a new one is built from. An agent is a learner around a policy."""

from relive.agents import old_policies  # noqa: F401
from relive.agents.allo import ALLO, ALLOConfig
from relive.agents.alphazero import AlphaZero, AlphaZeroConfig
from relive.agents.bc import BC, BCConfig
from relive.agents.column_dqn import ColumnConfig, ColumnDQN
from relive.agents.common.actor_critic import ActorCritic
from relive.agents.common.base import BaseAgent, training
from relive.agents.common.config import AgentConfig
from relive.agents.common.formulas import double_q_target, huber, soft_target, td_error
from relive.agents.common.off_policy import OffPolicyAgent, OffPolicyConfig
from relive.agents.common.on_policy import OnPolicyAgent, OnPolicyConfig
from relive.agents.common.policy import BasePolicy, Exploration
from relive.agents.common.registry import (
    POLICY_CFG_REGISTRY,
    POLICY_REGISTRY,
    get_policy_cfg_class,
    get_policy_class,
    register_agent,
    register_policy,
    register_policy_cfg,
)
from relive.agents.common.rollout import Trajectories
from relive.agents.contrastive import Contrastive, ContrastiveConfig
from relive.agents.dqn import DQN, DQNConfig, QPolicy
from relive.agents.hybrid_dqn import HybridConfig, HybridDQN
from relive.agents.iql import IQL, IQLConfig
from relive.agents.mmd import MMD, MMDConfig
from relive.agents.ppo import PPO, PPOConfig
from relive.agents.recurrent_dqn import RecurrentDQN, RecurrentDQNConfig
from relive.agents.reinforce import Reinforce, ReinforceConfig
from relive.agents.sac import SAC, Critics, SACConfig, SquashedPolicy
from relive.agents.sac_belief_seq import BeliefConfig, BeliefSAC
from relive.agents.tqc import TQC, TQCConfig
from relive.core.schedules import Schedule, Scheduled

PolicyBase = BaseAgent

__all__ = [
    "ALLO",
    "BC",
    "DQN",
    "IQL",
    "MMD",
    "POLICY_CFG_REGISTRY",
    "POLICY_REGISTRY",
    "PPO",
    "SAC",
    "TQC",
    "ALLOConfig",
    "ActorCritic",
    "AgentConfig",
    "AlphaZero",
    "AlphaZeroConfig",
    "BCConfig",
    "BaseAgent",
    "BasePolicy",
    "BeliefConfig",
    "BeliefSAC",
    "ColumnConfig",
    "ColumnDQN",
    "Contrastive",
    "ContrastiveConfig",
    "Critics",
    "DQNConfig",
    "Exploration",
    "HybridConfig",
    "HybridDQN",
    "IQLConfig",
    "MMDConfig",
    "OffPolicyAgent",
    "OffPolicyConfig",
    "OnPolicyAgent",
    "OnPolicyConfig",
    "PPOConfig",
    "PolicyBase",
    "QPolicy",
    "RecurrentDQN",
    "RecurrentDQNConfig",
    "Reinforce",
    "ReinforceConfig",
    "SACConfig",
    "Schedule",
    "Scheduled",
    "SquashedPolicy",
    "TQCConfig",
    "Trajectories",
    "double_q_target",
    "get_policy_cfg_class",
    "get_policy_class",
    "huber",
    "register_agent",
    "register_policy",
    "register_policy_cfg",
    "soft_target",
    "td_error",
    "training",
]
