"""The products that skip zeros, against NumPy's."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from relive.nets import products
from relive.nets.fused import FusedMLP, Guard
from relive.nets.mlp import MLP
from relive.nets.products import Dense, Sparse, choose_products

WIDTHS = st.sampled_from([64, 128, 192])
FENCE = 64


def fenced(*shape):
    """An output full of rubbish, and the memory on both sides of it."""
    memory = np.full(np.prod(shape) + 2 * FENCE + 1, np.nan, np.float32)
    return memory[FENCE + 1 : -FENCE].reshape(shape), (memory[: FENCE + 1], memory[-FENCE:])


@given(st.integers(0, 140), st.integers(0, 9), WIDTHS, WIDTHS, st.sampled_from([0, 0.02, 0.5, 1]), st.integers(0, 99))
def test_all_three_products_are_exact_and_stay_in_their_output(rows, spare_rows, inputs, outputs, density, seed):
    rng = np.random.default_rng(seed)

    def matrix(*shape, density):
        # Small integers, so that no order of summing rounds.
        return (rng.integers(-8, 9, shape) * (rng.random(shape) < density)).astype(np.float32)

    weight = matrix(outputs, inputs, density=1)
    layer = Sparse(weight, rows + spare_rows)
    for _ in range(2):  # The second pass finds the first one's leftovers in the scratch.
        x, gradient = matrix(rows, inputs, density=density), matrix(rows, outputs, density=density)
        cases = [(layer.forward, [x], x @ weight.T), (layer.to_input, [gradient], gradient @ weight)]
        for method, arguments, expected in cases + [(layer.to_weight, [gradient, x], gradient.T @ x)] * (rows > 0):
            output, fences = fenced(*expected.shape)
            np.testing.assert_array_equal(method(*arguments, output), expected)
            assert np.isnan(fences[0]).all()
            assert np.isnan(fences[1]).all()


def test_nan_is_not_skipped_as_a_zero():
    x = np.zeros((9, 64), np.float32)
    x[3, 63] = np.nan
    layer = Sparse(np.ones((64, 64), np.float32), 9)
    assert np.isnan(layer.forward(x, np.empty_like(x))).all(1).tolist() == [row == 3 for row in range(9)]
    by_weight = layer.to_weight(x, np.ones_like(x), np.empty((64, 64), np.float32))
    assert np.isnan(by_weight).all(1).tolist() == [unit == 63 for unit in range(64)]


@pytest.mark.parametrize(
    ("shape", "rows", "is_between_relus", "threads", "expected"),
    [
        ((256, 256), 256, True, 2, Sparse),
        ((256, 256), 256, True, 8, Dense),
        ((256, 256), 64, True, 8, Sparse),
        ((256, 256), 1, True, 1, Dense),
        ((256, 256), 64, False, 1, Dense),
        ((256, 200), 64, True, 1, Dense),
        ((200, 256), 64, True, 1, Dense),
    ],
)
def test_blas_keeps_what_it_does_better(monkeypatch, shape, rows, is_between_relus, threads, expected):
    monkeypatch.setattr(products, "_blas_threads", lambda: threads)
    monkeypatch.setattr(products, "_IS_X86", True)
    assert type(choose_products(np.zeros(shape, np.float32), rows, is_between_relus=is_between_relus)) is expected


def test_layers_that_do_not_fit_each_other_are_an_error():
    mlp = MLP(4, [128, 64], 2)
    mlp.layers[1] = nn.Linear(64, 64)
    with pytest.raises(ValueError, match="not aligned"):
        FusedMLP(mlp).forward(torch.ones(16, 4).numpy())


def test_a_bias_of_another_size_is_left_to_torch():
    mlp = MLP(4, [64], 2)
    mlp.layers[0].bias = nn.Parameter(torch.ones(1))
    assert not Guard(mlp).holds()
