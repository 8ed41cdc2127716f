"""Gradient steps towards recorded actions, by the fused path where it applies and else by autograd."""

import numpy as np
import torch

from relive.agents.common.base import training
from relive.agents.common.imitation import Mismatch, mismatch
from relive.agents.common.kernels.cloning import add_fused_gradient
from relive.agents.common.policy import BasePolicy
from relive.core.nested import Array
from relive.nets.optimizer import Adam
from relive.replay import TransitionBatch


def add_cloning_gradient(policy: BasePolicy, optimizer: Adam, batch: TransitionBatch, weight: Array) -> Mismatch:
    """Add the gradient of the rows' cloning losses, each times its `weight` [B], to the optimiser's."""
    weight = weight.astype(np.float32)
    if (found := add_fused_gradient(policy, optimizer, batch.obs, batch.action, weight)) is not None:
        return found
    with torch.enable_grad(), training(policy):
        found = mismatch(policy, batch.obs, batch.action)
        optimizer.add_gradient(torch.from_numpy(weight).to(policy.device) @ found.loss)
    return Mismatch(*(part.detach() for part in found))


def cloning_step(policy: BasePolicy, optimizer: Adam, batch: TransitionBatch, weight: Array, rate: float) -> Mismatch:
    """Take one step down the weighted mean of the cloning losses, and return them as they were before it."""
    optimizer.gradients.zero_()
    found = add_cloning_gradient(policy, optimizer, batch, weight / weight.sum())
    optimizer.step(rate)
    return found
