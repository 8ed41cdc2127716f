"""How every recurrent agent runs its GRU: one step when it acts, and a window when it learns."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from relive.nets.fused import gru as fused_gru
from relive.nets.mlp import require_room_for


def new_gru(inputs: int, size: int, key: str) -> nn.GRU:
    """`key` is the setting that gave the size."""
    require_room_for(3 * size * (inputs + size), key)
    return nn.GRU(inputs, size, batch_first=True)


def step(gru: nn.GRU, inputs: Tensor, state: Tensor) -> Tensor:
    """Return the next state [B, size] from `inputs` [B, features]. An exported `nn.GRU` would fix the batch size."""
    if (states := fused_gru.unroll(gru, inputs[:, None], state)) is not None:
        return states[:, 0]
    given = functional.linear(inputs, gru.weight_ih_l0, gru.bias_ih_l0).chunk(3, 1)  # type: ignore[arg-type]
    kept = functional.linear(state, gru.weight_hh_l0, gru.bias_hh_l0).chunk(3, 1)  # type: ignore[arg-type]
    reset = torch.sigmoid(given[0] + kept[0])
    update = torch.sigmoid(given[1] + kept[1])
    return (1 - update) * torch.tanh(given[2] + reset * kept[2]) + update * state


def unroll(gru: nn.GRU, inputs: Tensor, state: Tensor, burn_in: int = 0, first: Tensor | None = None) -> Tensor:
    """Return the states [B, T - burn_in, size] after `inputs` [B, T, features], from a stored `state` [B, size].

    The first `burn_in` steps only refresh the state, with no gradient. A window that reaches back before its
    episode is padded there: `first` [B] is its first real step, to which `state` belongs.
    """
    if burn_in:
        first = torch.zeros(len(state), dtype=torch.int64, device=state.device) if first is None else first
        times = (torch.arange(burn_in, device=state.device) + first[:, None]).clamp(max=burn_in - 1)
        with torch.no_grad():
            warmed = unroll(gru, inputs.gather(1, times[..., None].expand(-1, -1, inputs.shape[2])), state)
            state = torch.cat([state[:, None], warmed], 1)[torch.arange(len(state)), burn_in - first]
    states = fused_gru.unroll(gru, inputs[:, burn_in:], state)
    return gru(inputs[:, burn_in:], state[None].contiguous())[0] if states is None else states
