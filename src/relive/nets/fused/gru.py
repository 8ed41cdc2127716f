"""The fused `nn.GRU` of one layer, for NumPy arrays and for autograd.

Sequences are packed as in torch's `PackedSequence`: time by time, and longest first, so `counts[t]` rows have a step t.
"""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from relive.core.addresses import call, vector
from relive.core.jit import inline, kernel
from relive.core.memory import aligned_zeros
from relive.core.nested import Array
from relive.nets.fused.activations import tanh
from relive.nets.fused.kernels import products
from relive.nets.fused.kernels.passes import copy_rows
from relive.nets.fused.kernels.products import FORWARD, TO_INPUT, TO_WEIGHT
from relive.nets.fused.linear import add_rows
from relive.nets.fused.modules import WORK_FOR_A_THREAD
from relive.nets.fused.program import differentiable_gradients, is_plain

WEIGHTS = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
Addresses = tuple[int, ...]
"""Of the `WEIGHTS`, or of their gradients."""
_HALF, _ONE = np.float32(0.5), np.float32(1)
_THREAD = threading.local()


@inline
def _at(array: Array, row: int) -> int:
    return np.int64(array.ctypes.data) + row * array.strides[0]  # type: ignore[return-value]


@partial(kernel, fastmath={"contract"})
def _forward(
    product: tuple[int, int], weights: Addresses, counts: Array, x: Array, memory: tuple[Array, ...], states: Array
) -> None:
    """Fill `states` [R, size]. The first `counts[0]` rows of `previous` hold the states to start from."""
    multiply, scratch = product
    previous, gates, kept = memory
    size, begin = states.shape[1], 0
    call(multiply, (FORWARD, _at(gates, 0), _at(x, 0), weights[0], len(x), 3 * size, x.shape[1], weights[2], scratch))
    for time in range(len(counts)):
        count = counts[time]
        if time:
            earlier = begin - counts[time - 1]
            copy_rows(previous[begin : begin + count], states[earlier : earlier + count])
        call(
            multiply,
            (FORWARD, _at(kept, begin), _at(previous, begin), weights[1], count, 3 * size, size, weights[3], scratch),
        )
        for row in range(begin, begin + count):
            gate, from_state = gates[row], kept[row]
            for unit in range(2 * size):
                gate[unit] = _HALF + _HALF * tanh(_HALF * (gate[unit] + from_state[unit]))
            update, new, recalled = gate[size:], gate[2 * size :], from_state[2 * size :]
            for unit in range(size):
                new[unit] = tanh(new[unit] + gate[unit] * recalled[unit])
            for unit in range(size):
                states[row, unit] = new[unit] + update[unit] * (previous[row, unit] - new[unit])
        begin += count


@partial(kernel, fastmath={"contract"})
def _backward(
    product: tuple[int, int],
    weights: Addresses,
    counts: Array,
    x: Array,
    memory: tuple[Array, ...],
    by_states: Array,
    gradients: Addresses,
    results: tuple[Array, ...],
) -> None:
    """Fill `results`, and add to the weights' `gradients`. `by_states` [R, size] is overwritten."""
    multiply, scratch = product
    previous, gates, kept = memory
    by_x, by_start, by_gates, by_kept = results
    size, end, later = by_states.shape[1], len(x), 0
    for time in range(len(counts) - 1, -1, -1):
        count = counts[time]
        begin = end - count
        for row in range(begin, end):
            by_state, by_gate, by_from_state = by_states[row], by_gates[row], by_kept[row]
            if row - begin < later:
                for unit in range(size):
                    by_state[unit] += by_start[row - begin, unit]
            reset, update, new, recalled = gates[row], gates[row, size:], gates[row, 2 * size :], kept[row, 2 * size :]
            by_update, by_new, by_recalled = by_gate[size:], by_gate[2 * size :], by_from_state[2 * size :]
            for unit in range(size):
                by_new[unit] = by_state[unit] * (_ONE - update[unit]) * (_ONE - new[unit] * new[unit])
            for unit in range(size):
                by_state[unit] *= update[unit]
            for unit in range(size):
                by_update[unit] = by_state[unit] * (_ONE - update[unit]) * (previous[row, unit] - new[unit])
            for unit in range(size):
                by_recalled[unit] = by_new[unit] * reset[unit]
            for unit in range(size):
                by_gate[unit] = by_recalled[unit] * recalled[unit] * (_ONE - reset[unit])
            for unit in range(2 * size):
                by_from_state[unit] = by_gate[unit]
        call(multiply, (TO_INPUT, _at(by_start, 0), _at(by_kept, begin), weights[1], count, size, 3 * size, 0, scratch))
        for row in range(count):
            for unit in range(size):
                by_start[row, unit] += by_states[begin + row, unit]
        end, later = begin, count
    rows, inputs = x.shape
    call(multiply, (TO_WEIGHT, gradients[0], _at(by_gates, 0), _at(x, 0), 3 * size, inputs, rows, 0, scratch))
    call(multiply, (TO_WEIGHT, gradients[1], _at(by_kept, 0), _at(previous, 0), 3 * size, size, rows, 0, scratch))
    add_rows(vector(gradients[2], 3 * size), by_gates)
    add_rows(vector(gradients[3], 3 * size), by_kept)
    if len(by_x):
        call(multiply, (TO_INPUT, _at(by_x, 0), _at(by_gates, 0), weights[0], rows, inputs, 3 * size, 0, scratch))


def _product() -> tuple[int, int]:
    """Return the addresses of `multiply` and of this thread's scratch memory for it."""
    if not hasattr(_THREAD, "product"):
        _THREAD.scratch = aligned_zeros((products.SCRATCH_FLOATS,), np.float32)
        _THREAD.product = products.multiply.address, _THREAD.scratch.ctypes.data
    product: tuple[int, int] = _THREAD.product
    return product


def fusable_weights(gru: nn.GRU, inputs: int, size: int) -> list[Tensor] | None:
    """Return the `WEIGHTS`, unless the GRU needs PyTorch or does not have these sizes."""
    is_stock = type(gru) is nn.GRU and tuple(gru._parameters) == WEIGHTS and gru.batch_first
    is_intercepted = gru._forward_hooks or gru._forward_pre_hooks or gru._backward_hooks or "forward" in vars(gru)
    if not is_stock or is_intercepted or not vars(gru).get("may_fuse", True):
        return None
    weights: list[Any] = list(gru._parameters.values())
    for each, shape in zip(weights, ((3 * size, inputs), (3 * size, size), (3 * size,), (3 * size,)), strict=True):
        if not (each.is_cpu and each.dtype == torch.float32 and each.shape == shape and each.is_contiguous()):
            return None
    return weights


class Unrolled:
    """The `states` [R, size] after packed inputs `x` [R, inputs], from `start` [counts[0], size]. All are float32."""

    def __init__(self, weights: Sequence[Tensor], x: Array, start: Array, counts: Array) -> None:
        rows, size = len(x), start.shape[1]
        self.states = np.empty((rows, size), np.float32)
        previous = np.empty_like(self.states)
        previous[: len(start)] = start
        memory = previous, np.empty((rows, 3 * size), np.float32), np.empty((rows, 3 * size), np.float32)
        self._arguments = tuple(map(Tensor.data_ptr, weights)), counts, np.ascontiguousarray(x), memory
        _forward(_product(), *self._arguments, self.states)

    def backward(self, by_states: Array, gradients: Addresses, wants_input: bool) -> tuple[Array, Array]:
        """Add to the weights' gradients. Return those of `x`, if wanted, and of `start`."""
        _, counts, x, (_, gates, _) = self._arguments
        by_x = np.empty(x.shape if wants_input else (0, 0), np.float32)
        by_start = np.empty((counts[0], self.states.shape[1]), np.float32)
        results = by_x, by_start, np.empty_like(gates), np.empty_like(gates)
        _backward(_product(), *self._arguments, np.array(by_states, np.float32, order="C"), gradients, results)
        return by_x, by_start


def unroll(gru: nn.GRU, inputs: Tensor, state: Tensor) -> Tensor | None:
    """Return the states [B, T, size] as one node of autograd's graph, or None if this needs PyTorch."""
    if not all(is_plain(each) and each.dtype == torch.float32 for each in (inputs, state)):
        return None
    if inputs.ndim != 3 or state.ndim != 2 or len(inputs) != len(state) or not inputs.numel():
        return None
    weights = fusable_weights(gru, inputs.shape[2], state.shape[1])
    if weights is None:
        return None
    # As for a `Chain`: one thread keeps up with PyTorch on two, but not with more.
    suits_threads = torch.get_num_threads() > 2 and len(state) * weights[1].numel() > 4 * WORK_FOR_A_THREAD
    return None if suits_threads else _Node.apply(gru, inputs, state, *weights)


def _packed(sequences: Tensor) -> Array:
    """From [B, T, width] to [T * B, width]."""
    return sequences.detach().numpy().swapaxes(0, 1).reshape(-1, sequences.shape[2])


def _unpacked(rows: Array, batch: int) -> Tensor:
    return torch.from_numpy(rows.reshape(-1, batch, rows.shape[1]).swapaxes(0, 1).copy())


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, gru: nn.GRU, inputs: Tensor, state: Tensor, *weights: Tensor) -> Tensor:
        context.gru = gru
        context.save_for_backward(inputs, state, *weights)
        counts = np.full(inputs.shape[1], len(inputs), np.int64)
        context.unrolled = Unrolled(weights, _packed(inputs), state.detach().numpy(), counts)
        return _unpacked(context.unrolled.states, len(state))

    @staticmethod
    def backward(context: Any, by_states: Tensor) -> tuple[Tensor | None, ...]:
        inputs, state, *weights = saved = context.saved_tensors
        if torch.is_grad_enabled():
            states = context.gru(inputs, state[None].contiguous())[0]
            return None, *differentiable_gradients(states, saved, by_states)
        gradients = [torch.zeros_like(each) for each in weights]
        addresses = tuple(map(Tensor.data_ptr, gradients))
        by_x, by_start = context.unrolled.backward(_packed(by_states), addresses, inputs.requires_grad)
        by_inputs = _unpacked(by_x, len(state)) if inputs.requires_grad else None
        return None, by_inputs, torch.from_numpy(by_start), *gradients
