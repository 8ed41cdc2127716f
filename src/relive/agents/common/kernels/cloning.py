"""The gradient of `mismatch`'s loss without autograd, for a policy whose network is fused."""

from typing import Any

import numpy as np
import torch

from relive.agents.common.actor_critic import ActorCritic
from relive.agents.common.imitation import Mismatch, mismatch
from relive.agents.common.loss_kernel import Mirror
from relive.agents.common.policy import BasePolicy
from relive.core.nested import Array, Nested
from relive.nets.distributions import ILLEGAL
from relive.nets.fused.kernels.passes import run_backward, run_forward
from relive.nets.fused.passes import NotFusableError
from relive.nets.network import Network
from relive.nets.optimizer import Adam

_NO_GRADIENT = np.zeros((0, 0), np.float32)
_SQUASHES = {"ActorCritic.decide": False, "BasePolicy.decide": True, "SquashedPolicy.decide": True}
"""The known ways to decide, and whether their controls pass through tanh."""
LOSS = Mirror("35474a8a", lambda _: (mismatch,))


def add_fused_gradient(policy: Any, optimizer: Adam, obs: Nested, action: Nested, weight: Array) -> Mismatch | None:
    """Add the gradient of `weight @ mismatch(...).loss` to the optimiser's. None if the policy needs autograd."""
    squashes = _SQUASHES.get(type(policy).decide.__qualname__)
    attribute = {ActorCritic.outputs: "actor", BasePolicy.outputs: "network"}.get(type(policy).outputs)
    if squashes is None or attribute is None or not LOSS.holds(policy):
        return None
    network = getattr(policy, attribute)
    if type(network) is not Network or (program := network.program_for(network.encoder.input_shape)) is None:
        return None
    try:
        address = optimizer.gradients.data_ptr() + optimizer.gradient_offset(program.watch.parameters)
    except NotFusableError:
        return None
    x = network.encoder.numpy(policy.normalized(obs))
    fused = program.borrow(x.shape[1:], len(x))
    output = np.empty((len(x), *fused.output.shape), np.float32)
    run_forward(fused.table, x.reshape(len(x), -1), output)

    gradient = np.zeros_like(output)
    cross_entropy, is_same = _compare_choices(policy, output, obs, action, gradient)
    error = _compare_controls(policy, output, action, gradient, squashes=squashes)
    gradient *= weight[:, None]
    run_backward(fused.table, gradient, address, _NO_GRADIENT)
    program.give_back(fused)
    return Mismatch(*map(torch.from_numpy, (cross_entropy, is_same, error)))


def _compare_choices(policy: Any, output: Array, obs: Nested, action: Nested, gradient: Array) -> tuple[Array, Array]:
    """Return the cross-entropy and the agreement [B], and fill the logits' columns of `gradient` [B, outputs]."""
    codec, rows = policy.codec, np.arange(len(output))
    cross_entropy, is_same = np.zeros(len(output), np.float32), np.ones(len(output), bool)
    if not codec.logit_count:
        return cross_entropy, is_same
    logits = output[:, : codec.logit_count] / np.float32(policy.score_temperature)
    if (legal := codec.mask_of(obs)) is not None:
        logits = np.where(legal, logits, np.float32(ILLEGAL))
    for choice, columns in zip(codec.choices(action).T, codec.columns, strict=True):
        part = logits[:, columns]
        log_probs = part - np.logaddexp.reduce(part, axis=1, keepdims=True)
        is_allowed = log_probs[rows, choice] > ILLEGAL / 2
        cross_entropy -= log_probs[rows, choice] * is_allowed
        is_same &= part.argmax(1) == choice
        by_logit = np.exp(log_probs)
        by_logit[rows, choice] -= 1
        gradient[:, columns] = by_logit * (is_allowed / policy.score_temperature)[:, None]
    return cross_entropy, is_same


def _compare_controls(policy: Any, output: Array, action: Nested, gradient: Array, *, squashes: bool) -> Array:
    """Return the errors [B, C], and fill the controls' columns of `gradient` [B, outputs]."""
    codec = policy.codec
    columns = slice(codec.logit_count, codec.logit_count + codec.control_count)
    controls = np.tanh(output[:, columns]) if squashes else output[:, columns]
    if not codec.control_count:
        return controls
    recorded = codec.controls(action)
    error = controls - recorded
    if codec.is_bounded:
        error[(np.abs(recorded) >= 1) & (error * recorded > 0)] = 0
    gradient[:, columns] = 2 * error * (1 - controls**2 if squashes else 1)
    return error
