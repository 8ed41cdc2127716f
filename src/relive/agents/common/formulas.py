"""The value-learning formulas that several agents use, as pure functions."""

import torch
from torch import Tensor


def td_error(q: Tensor, target: Tensor) -> Tensor:
    """Return target minus q. Equal shapes are required, since broadcasting would hide a bug."""
    if q.shape != target.shape:
        raise ValueError(f"q is {tuple(q.shape)} but its target is {tuple(target.shape)}")
    return target.detach() - q


def huber(error: Tensor) -> Tensor:
    """Half the square up to size 1, linear beyond."""
    size = error.abs()
    return torch.where(size < 1, 0.5 * error**2, size - 0.5)


def quantile_loss(quantiles: Tensor, targets: Tensor) -> Tensor:
    """Return the quantile Huber loss [...] of `quantiles` [..., N] for draws `targets` [..., M] (Dabney et al. 2018).

    It is scaled to equal `huber` where N is 1.
    """
    errors = targets.detach()[..., None, :] - quantiles[..., None]
    levels = (torch.arange(quantiles.shape[-1], device=quantiles.device) + 0.5) / quantiles.shape[-1]
    return (2 * torch.where(errors < 0, 1 - levels[:, None], levels[:, None]) * huber(errors)).mean((-2, -1))


def double_q_target(reward: Tensor, discount: Tensor, next_q_chooser: Tensor, next_q_target: Tensor) -> Tensor:
    """Value the chooser's best action with the target network (van Hasselt et al. 2016). Q is [B, A]."""
    return reward + discount * next_q_target.gather(1, next_q_chooser.argmax(1, keepdim=True))[:, 0]


def soft_target(
    reward: Tensor, discount: Tensor, next_qs: Tensor, next_log_prob: Tensor, temperature: Tensor
) -> Tensor:
    """The entropy-regularised target of SAC (Haarnoja et al. 2018). `next_qs` is [critics, B]."""
    return reward + discount * (next_qs.amin(0) - temperature * next_log_prob)
