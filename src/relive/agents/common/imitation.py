"""How far a policy is from recorded actions, and the policy of the agents that learn by imitating them."""

from typing import Any, NamedTuple

import torch
from gymnasium import Space
from torch import Tensor

from relive.agents.common.actor_critic import ActorCritic
from relive.agents.common.policy import GREEDY, BasePolicy
from relive.core.nested import Array, Nested
from relive.nets.distributions import ILLEGAL, masked
from relive.nets.ops import TorchOps

LEAST_STD = 0.1
"""Of a clone's controls. A script has no noise at all, but fine-tuning needs some to explore with."""
_STD_STEP = 0.05


class Mismatch(NamedTuple):
    """A policy's best actions beside B recorded ones, which have D choices and C controls."""

    cross_entropy: Tensor
    """[B], summed over the choices. A choice that the mask forbids counts as 0."""
    is_same: Tensor
    """Bool [B]: whether all the choices agree."""
    error: Tensor
    """[B, C]: the policy's controls minus the recorded ones."""

    @property
    def loss(self) -> Tensor:
        """The loss [B] of behaviour cloning."""
        return self.cross_entropy + self.error.square().sum(1)


def mismatch(policy: BasePolicy, obs: Nested, action: Nested) -> Mismatch:
    """Compare a policy that has no memory with actions [B, ...] at raw observations [B, ...]."""
    codec, legal = policy.codec, policy.legal(obs)
    output, _ = policy.outputs(policy.tensors(obs), {}, legal)
    scores, controls = policy.decide(output, GREEDY, TorchOps())
    logits = masked(scores / policy.score_temperature, legal)
    choices = torch.from_numpy(codec.choices(action)).to(policy.device)
    cross_entropy = output.new_zeros(len(output))
    is_same = torch.ones_like(cross_entropy, dtype=torch.bool)
    for choice, columns in zip(choices.T, codec.columns, strict=True):
        log_prob = logits[:, columns].log_softmax(1).gather(1, choice[:, None])[:, 0]
        cross_entropy = cross_entropy - (log_prob if legal is None else log_prob * (log_prob > ILLEGAL / 2))
        is_same &= logits[:, columns].argmax(1) == choice
    if controls is None:
        return Mismatch(cross_entropy, is_same, output.new_zeros(len(output), 0))
    recorded = torch.from_numpy(codec.controls(action)).to(policy.device)
    error = controls - recorded
    if codec.is_bounded:
        # Beyond a bound is the same action as on it, and a keyboard gives little else.
        error = error.masked_fill((recorded.abs() >= 1) & (error * recorded > 0), 0)
    return Mismatch(cross_entropy, is_same, error)


class Clone(ActorCritic):
    """PPO's policy without its critic, so it acts in any action space."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any) -> None:
        super().__init__(observation_space, action_space, config)
        del self.critic

    @torch.no_grad()
    def fit_std(self, error: Tensor, weight: Array) -> None:
        """Move each control's standard deviation towards the size of its errors [B, C], given their weights [B]."""
        if self.codec.control_count:
            variance = error.new_tensor(weight / weight.sum()) @ error.square()
            self.log_std.lerp_(variance.sqrt().clamp(min=LEAST_STD).log(), _STD_STEP)
