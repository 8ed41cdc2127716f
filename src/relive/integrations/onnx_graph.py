"""A policy's `act` as one torch module, from raw observations to actions within the space."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from relive.agents.dqn import QPolicy
from relive.agents.hybrid_dqn import HybridPolicy
from relive.agents.on_policy import ActorCritic
from relive.agents.sac import SquashedPolicy
from relive.agents.sac_belief_seq import BeliefPolicy, squash_reward
from relive.core.errors import InputError
from relive.core.nested import Nested
from relive.nets.distributions import LOG_STD_RANGE
from relive.spaces.leaves import assemble, choices_of, is_control, leaf_spaces
from relive.spaces.masks import ACTION_MASK

Decision = tuple[Tensor | None, Tensor | None, Tensor | None]
"""Choices [B, D], controls [B, C] and the next state [B, size]."""


class ActingGraph(nn.Module):
    """Takes each array of the observation, then any `state` and `reward`. Returns the action's, then any state."""

    def __init__(self, policy: Any, *, samples: bool = False) -> None:
        super().__init__()
        deciders: dict[Any, Any] = {
            QPolicy.choose: self._by_values,
            ActorCritic.choose: self._by_actor,
            SquashedPolicy.choose: self._by_mean,
            HybridPolicy.choose: self._by_critic,
            BeliefPolicy.choose: self._by_belief,
        }
        if getattr(type(policy), "choose", None) not in deciders:
            raise InputError(f"A {type(policy).__name__} cannot be exported: it chooses actions in its own way.")
        if samples and isinstance(policy, HybridPolicy):
            raise InputError("A hybrid_dqn policy cannot be exported with sampled actions. Use --greedy.")
        self._samples = samples
        self.policy, self._decide = policy, deciders[type(policy).choose]
        self.takes_reward = isinstance(policy, BeliefPolicy)
        self.state_size = policy.memory_size - 1 if self.takes_reward else getattr(policy, "state_size", 0)
        self._paths = [path for path, _ in leaf_spaces(policy.observation_space)]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        policy, arrays = self.policy, inputs[: len(self._paths)]
        masks = [_legal_entries(x) for path, x in zip(self._paths, arrays, strict=True) if path[:1] == (ACTION_MASK,)]
        legal = None
        if masks and policy.codec.logit_count:
            parts = [torch.cat(masks, 1)[:, columns] for columns in policy.codec.columns]
            legal = torch.cat([part | ~part.any(1, keepdim=True) for part in parts], 1)
        obs = assemble(policy.observation_space, (x.float() if x.is_floating_point() else x for x in arrays))
        obs = obs if policy.normalizer is None else policy.normalizer(obs)
        choices, controls, state = self._decide(obs, legal, *inputs[len(self._paths) :])
        return (*self._decoded(choices, controls), *([] if state is None else [state]))

    def _by_values(self, obs: Nested, legal: Tensor | None) -> Decision:
        values = self.policy.network(obs)
        if self._samples:
            epsilon = self.policy.config.epsilon
            explores = torch.rand_like(values[:, :1]) < getattr(epsilon, "end", epsilon)
            values = torch.where(explores, torch.rand_like(values), values)
        return self._best(values, legal), None, None

    def _by_actor(self, obs: Nested, legal: Tensor | None, state: Tensor | None = None) -> Decision:
        features = self.policy.actor.encoder(obs)
        if state is not None:
            state = _gru_step(self.policy.gru, features, state)
            features = torch.cat([features, state], 1)
        output = self.policy.actor.mlp(features)
        controls = output[:, self.policy.codec.logit_count :]
        if self._samples and self.policy.codec.control_count:
            controls = controls + self.policy.log_std.exp() * torch.randn_like(controls)
        if self._samples:
            # The largest logit after adding Gumbel noise is a draw from the softmax.
            output = output - (-torch.rand_like(output).clamp(1e-20, 1 - 1e-7).log()).log()
        return self._best(output, legal), controls, state

    def _by_mean(self, obs: Nested, legal: Tensor | None) -> Decision:
        return None, self._squashed(self.policy.network(obs)), None

    def _by_critic(self, obs: Nested, legal: Tensor | None) -> Decision:
        policy, combinations = self.policy, torch.from_numpy(self.policy.combinations)
        proposals = policy.propose(obs).tanh()
        values = policy.critic(obs, proposals)
        if legal is not None:
            columns = combinations + torch.tensor([part.start for part in policy.codec.columns])
            values = torch.where(legal[:, columns].all(-1), values, -math.inf)
        best = values.argmax(1)
        is_best = best[:, None] == torch.arange(len(combinations))
        return combinations[best], (proposals * is_best[..., None]).sum(1), None

    def _by_belief(self, obs: Nested, legal: Tensor | None, state: Tensor, reward: Tensor) -> Decision:
        belief, size = self.policy.belief, self.policy.state_size
        features, last = belief.encoder(obs), squash_reward(torch.cat([state[:, size:], reward[:, None]], 1))
        hidden = _gru_step(belief.gru, belief.embedding(torch.cat([features, last], 1)), state[:, :size])
        output = self.policy.actor.network(belief.summary(features, hidden))
        controls = self._squashed(output)
        return None, controls, torch.cat([hidden, controls], 1)

    def _squashed(self, output: Tensor) -> Tensor:
        """Return controls [B, C] for `output` [B, 2C], which is means and then log standard deviations."""
        count = self.policy.codec.control_count
        raw = output[:, :count]
        if self._samples:
            raw = raw + output[:, count:].clamp(max=LOG_STD_RANGE[1]).exp() * torch.randn_like(raw)
        return raw.tanh()

    def _best(self, scores: Tensor, legal: Tensor | None) -> Tensor | None:
        codec = self.policy.codec
        if not codec.logit_count:
            return None
        scores = scores[:, : codec.logit_count]
        scores = scores if legal is None else torch.where(legal, scores, -math.inf)
        return torch.stack([scores[:, columns].argmax(1) for columns in codec.columns], 1)

    def _decoded(self, choices: Any, controls: Any) -> list[Tensor]:
        """Choices come as int64, and controls as float32."""
        if self.policy.codec.control_count:
            centre, radius, low, high = (torch.tensor(part).float() for part in self.policy.codec.scaling)
            controls = torch.minimum(torch.maximum(centre + radius * controls, low), high)
        leaves = []
        for _, leaf in leaf_spaces(self.policy.action_space):
            width = math.prod(leaf.shape or ())
            if is_control(leaf):
                part, controls = controls[:, :width], controls[:, width:]
            else:
                part, choices = choices[:, :width], choices[:, width:]
                part = part + torch.from_numpy(choices_of(leaf)[1])
            leaves.append(part.reshape(-1, *leaf.shape or ()))
        return leaves


def _gru_step(gru: Any, inputs: Tensor, state: Tensor) -> Tensor:
    """One step written out, since the exported `nn.GRU` would fix the batch size."""
    given = functional.linear(inputs, gru.weight_ih_l0, gru.bias_ih_l0).chunk(3, 1)
    kept = functional.linear(state, gru.weight_hh_l0, gru.bias_hh_l0).chunk(3, 1)
    reset, update = torch.sigmoid(given[0] + kept[0]), torch.sigmoid(given[1] + kept[1])
    return (1 - update) * torch.tanh(given[2] + reset * kept[2]) + update * state


def _legal_entries(mask: Tensor) -> Tensor:
    """The twin of `spaces.masks.legal_entries`."""
    values = mask.flatten(1).float()
    is_additive = (values < 0).any(1, keepdim=True)
    return (values > 0) | (is_additive & (values == 0))
