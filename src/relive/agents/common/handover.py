"""Turns a clone's weights into those of another agent's policy, which then takes the clone's best actions."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from relive.agents.common.actor_critic import ActorCritic
from relive.agents.common.config import AgentConfig
from relive.core.errors import InputError
from relive.nets.network import Network

CLONE_KEYS = (
    *AgentConfig.network_keys,
    *("channels", "encoder", "encoder_kwargs", "normalize_observations", "action_range"),
)
"""The keys of `agent` that give a clone's weights their meaning, whichever agent takes them."""
CLONE_LACKS = {"gru_size": 0, "layer_norm": False}
"""The parts that other agents' networks may have, switched off."""
_LARGEST_STD = 0.15
"""A clone's own standard deviation is the size of its errors, which as noise would spoil its play."""
_TANH_GAIN = 1.25
"""A clone clips its controls to [-1, 1]. tanh(gain * x) is near to that."""


def weights_from_clone(policy: Any, clone: Mapping[str, Any]) -> dict[str, Any]:
    """Return a `state_dict` for the policy, given a clone's. What a clone lacks, such as a critic, stays as it is."""
    own = dict(policy.state_dict())
    clone = {**clone, "log_std": torch.as_tensor(clone["log_std"]).clamp(max=math.log(_LARGEST_STD))}
    if isinstance(policy, ActorCritic):
        return {key: value for key, value in own.items() if key.startswith("critic.")} | dict(clone)
    network = getattr(policy, "network", None)
    if type(network) is not Network or policy.initial_state(1):
        raise InputError(f"{policy.config.name} cannot start from a clone. Choose ppo, dqn, sac, tqc or iql.")
    weights = {key.replace("actor.", "network.", 1): value for key, value in clone.items() if key != "log_std"}
    last = f"network.mlp.layers.{len(network.mlp.layers) - 1}"
    logits, controls = policy.codec.logit_count, policy.codec.control_count
    gains = torch.tensor([policy.score_temperature] * logits + [_TANH_GAIN] * controls)
    if len(weights.get(f"{last}.bias", ())) != len(gains):
        return weights  # Loading them says what does not fit.
    # Any further outputs start at 0: a state's value, the spread of quantiles, or log standard deviations.
    extra = len(own[f"{last}.bias"]) - len(gains)
    weight, bias = gains[:, None] * weights[f"{last}.weight"], gains * weights[f"{last}.bias"]
    weights[f"{last}.weight"] = torch.cat([weight, weight.new_zeros(extra, weight.shape[1])])
    weights[f"{last}.bias"] = torch.cat([bias, clone["log_std"] if extra == controls else bias.new_zeros(extra)])
    return weights
