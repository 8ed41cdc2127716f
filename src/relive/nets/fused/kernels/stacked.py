"""One layer of many networks at once, each row with the weights of its own."""

from relive.core.jit import kernel
from relive.core.nested import Array


def _multiply_by_slot(x: Array, slots: Array, weights: Array, biases: Array, output: Array) -> None:
    """`x` is [B, in], `slots` [B], `weights` [S, in, out], `biases` [S, out] and `output` [B, out]."""
    for row in range(len(x)):
        sums, matrix, bias = output[row], weights[slots[row]], biases[slots[row]]
        for unit in range(len(sums)):
            sums[unit] = bias[unit]
        for feature in range(x.shape[1]):
            value, line = x[row, feature], matrix[feature]
            # Boards and ReLU outputs are mostly zeros, and the weights come from memory.
            if value != 0:
                for unit in range(len(sums)):
                    sums[unit] += value * line[unit]


multiply_by_slot = kernel(_multiply_by_slot, fastmath={"contract"})
