"""TD3 (Fujimoto et al. 2018): a deterministic actor, twin critics and delayed updates of the actor.

relive train --env Pendulum-v1 --agent td3 --set "imports=[examples/td3.py]"
"""

import torch
from gymnasium import spaces
from pydantic import NonNegativeFloat, PositiveInt

from relive.agents import BasePolicy, Critics, OffPolicyAgent, OffPolicyConfig, Scheduled, register_agent
from relive.nets import Target
from relive.replay import TransitionBatch


class TD3Config(OffPolicyConfig):
    resumable_keys = (*OffPolicyConfig.resumable_keys, "noise")

    learning_rate: Scheduled = 1e-3
    """Adam's step size, for the actor and the critics."""
    noise: Scheduled = 0.1
    """The standard deviation of the exploration noise, on actions scaled to [-1, 1]."""
    target_noise: NonNegativeFloat = 0.2
    """The standard deviation of the noise on the target's actions. It is clipped to ±0.5."""
    actor_interval: PositiveInt = 2
    """Critic steps for each step of the actor and of the targets."""
    tau: NonNegativeFloat = 0.005
    """The share of the way that the targets move each time."""


class TD3Policy(BasePolicy):
    """`BasePolicy` puts the outputs through tanh, adds `config.noise` and scales them to the action space."""

    def __init__(self, observation_space, action_space, config):
        super().__init__(observation_space, action_space, config)
        self.network = self.new_network(self.codec.control_count)


@register_agent("td3")
class TD3(OffPolicyAgent):
    config_class = TD3Config
    policy_class = TD3Policy

    def __init__(self, observation_space, action_space, config=None, **options):
        super().__init__(observation_space, action_space, config, **options)
        self.require_action_range()
        with self.seeded():
            self.critics = Critics(self.policy).to(self.device)
        self.actor_optimizer = self.new_optimizer(self.policy.network)
        self.critic_optimizer = self.new_optimizer(self.critics)
        self.target_actor = Target(self.policy.network, self.actor_optimizer)
        self.target_critics = Target(self.critics, self.critic_optimizer)

    @classmethod
    def unsupported(cls, observation_space, action_space):
        if isinstance(action_space, spaces.Box) and action_space.dtype.kind == "f":
            return None
        return f"needs actions in a float Box, but this is {action_space}"

    def learn(self, batch: TransitionBatch):
        rate = self.now(self.config.learning_rate)
        obs = self.policy.tensors(batch.obs)
        controls, weight = self.tensor((self.policy.codec.controls(batch.action), batch.weight))
        errors = self.td_target(batch) - self.critics(obs, controls)  # [2, B]
        loss = (weight * errors.square()).mean()
        self.critic_optimizer.minimize(loss, rate)

        if self.updates % self.config.actor_interval == 0:
            value = self.critics(obs, self.policy.network(obs).tanh())[0]
            self.actor_optimizer.minimize(-value.mean(), rate)
            self.target_actor.follow(self.config.tau)
            self.target_critics.follow(self.config.tau)
        return errors.detach().abs().mean(0), {"loss": loss.detach()}

    def td_target(self, batch: TransitionBatch) -> torch.Tensor:
        next_obs = self.policy.tensors(batch.next_obs)
        controls = self.target_actor(next_obs).tanh()
        reward, discount, noise = self.tensor((batch.reward, batch.discount, self.noise(*controls.shape)))
        controls = controls + (self.config.target_noise * noise).clamp(-0.5, 0.5)
        return reward + discount * self.target_critics(next_obs, controls.clamp(-1, 1)).amin(0)
