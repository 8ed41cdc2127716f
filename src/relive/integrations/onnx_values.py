"""What a policy knows beside its action, for the extra outputs of an export."""

from typing import Any

import torch
from torch import Tensor

from relive.agents.common.actor_critic import ActorCritic
from relive.agents.dqn import QPolicy
from relive.agents.hybrid_dqn import HybridPolicy
from relive.agents.recurrent_dqn import RecurrentQPolicy
from relive.agents.sac import SquashedPolicy
from relive.core.errors import InputError
from relive.integrations.onnx_graph import Decision
from relive.nets.distributions import LOG_STD_RANGE, masked


def logits_of(policy: Any, decision: Decision) -> Tensor:
    """Return [B, logits], with illegal choices far below the others. A Q-learner's are its action values."""
    if not policy.codec.logit_count:
        raise InputError("--logits: this policy's actions are all continuous, so it has none.")
    logits = decision.output[:, : policy.codec.logit_count]
    if isinstance(policy, QPolicy):
        logits = policy.values(decision.output)
    if isinstance(policy, QPolicy | RecurrentQPolicy):
        logits = logits / _reward_scale(policy)
    return masked(logits, decision.legal)


def value_of(policy: Any, decision: Decision) -> Tensor:
    """Return the discounted return [B] that the policy expects from here."""
    obs = decision.obs
    if isinstance(policy, QPolicy | RecurrentQPolicy):
        return logits_of(policy, decision).amax(1)
    if isinstance(policy, HybridPolicy):
        values = policy.critic(obs, policy.propose(obs).tanh())
        return masked(values, policy.legal_combinations(decision.legal)).amax(1) / _reward_scale(policy)
    if _has_trained_critic(policy):
        features = torch.cat([policy.actor.encoder(obs), *decision.state.values()], 1)
        return policy.critic(features)[:, 0] / _reward_scale(policy)
    raise InputError("--values: this policy holds no trained critic. Those of ppo and of the DQN agents do.")


def log_std_of(policy: Any, decision: Decision) -> Tensor:
    """Return the log standard deviations [B, C] of the controls; for a squashed Gaussian, before its tanh."""
    zeros = torch.zeros_like(decision.controls)
    if isinstance(policy, ActorCritic):
        return zeros + policy.log_std
    if isinstance(policy, SquashedPolicy):
        return decision.output[:, policy.codec.control_count :].clip(*LOG_STD_RANGE)
    return zeros + LOG_STD_RANGE[0]


def _has_trained_critic(policy: Any) -> bool:
    is_plain = isinstance(policy, ActorCritic) and type(policy).outputs is ActorCritic.outputs
    return is_plain and hasattr(policy, "critic") and getattr(policy.config, "baseline", True)


def _reward_scale(policy: Any) -> float:
    return float(policy.config.reward_scale) or 1.0
