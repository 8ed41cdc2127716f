"""Log-probabilities and entropies, as pure functions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
LOG_STD_RANGE = (-20.0, 2.0)
ILLEGAL = -1e9
"""The logit or value of a masked action. Finite, so that 0 times it is 0."""


def masked(scores: Tensor, mask: Tensor | None) -> Tensor:
    return scores if mask is None else scores.masked_fill(~mask, ILLEGAL)


def categorical(logits: Tensor, choices: Tensor, columns: Sequence[slice]) -> tuple[Tensor, Tensor]:
    """Return the log-probability and entropy [B] of independent choices [B, D], from logits [B, sum of sizes]."""
    log_prob = entropy = logits.new_zeros(len(logits))
    for position, part in enumerate(columns):
        log_probs = logits[:, part].log_softmax(-1)
        log_prob = log_prob + log_probs.gather(1, choices[:, position, None])[:, 0]
        entropy = entropy - (log_probs.exp() * log_probs).sum(-1)
    return log_prob, entropy


def gaussian(mean: Tensor, log_std: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log-density [B] of `value` [B, C], and the entropy, for `mean` [B, C] and `log_std` [C]."""
    noise = (value - mean) * (-log_std).exp()
    return (-0.5 * noise**2 - log_std - HALF_LOG_TWO_PI).sum(-1), (0.5 + HALF_LOG_TWO_PI + log_std).sum(-1)


def squashed_gaussian(output: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return tanh(mean + std * noise) [B, C] and its log-density [B]. `output` [B, 2C] is mean, then log std."""
    mean, log_std = output.chunk(2, -1)
    log_std = log_std.clamp(*LOG_STD_RANGE)
    raw = mean + log_std.exp() * noise
    log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))  # log(1 - tanh²), without overflow.
    return torch.tanh(raw), (-0.5 * noise**2 - log_std - HALF_LOG_TWO_PI - log_slope).sum(-1)


def kl_from_standard_normal(mean: Tensor, log_std: Tensor) -> Tensor:
    """Return KL(N(mean, std²) ‖ N(0, 1)), summed over the last axis."""
    return (0.5 * (mean**2 + (2 * log_std).exp() - 1) - log_std).sum(-1)
