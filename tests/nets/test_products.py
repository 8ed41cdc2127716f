"""The compiled products, against NumPy's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.nets.fused.kernels.products import FORWARD, SCRATCH_FLOATS, TO_INPUT, TO_WEIGHT, multiply

SIZES = st.sampled_from([1, 2, 3, 5, 7, 8, 9, 16, 17, 33, 64, 100, 128, 257, 400])
FENCE = 64
SCRATCH = np.zeros(SCRATCH_FLOATS, np.float32)  # Shared, so that each product finds another's leftovers.


def product(form, c, a, b, bias=None):
    a = np.ascontiguousarray(a.T if form == TO_WEIGHT else a)
    stored_b = np.ascontiguousarray(b.T if form == FORWARD else b)
    addresses = [each.ctypes.data for each in (c, a, stored_b)]
    multiply(form, *addresses, *c.shape, len(b), 0 if bias is None else bias.ctypes.data, SCRATCH.ctypes.data)
    return c


@settings(max_examples=400)
@given(
    st.sampled_from([FORWARD, TO_INPUT, TO_WEIGHT]),
    SIZES,
    SIZES | st.just(64),
    SIZES,
    st.sampled_from([0, 0.4, 1]),
    st.booleans(),
)
def test_every_product_is_exact_and_stays_in_its_output(form, m, n, k, density, has_bias):
    rng = np.random.default_rng(m * n + k)

    def numbers(*shape, density=1):
        # Small integers, so that no order of summing rounds.
        return (rng.integers(-8, 9, shape) * (rng.random(shape) < density)).astype(np.float32)

    memory = np.full(m * n + 2 * FENCE + 1, np.nan, np.float32)
    c = memory[FENCE + 1 : -FENCE].reshape(m, n)
    a, b = numbers(m, k, density=density), numbers(k, n)
    bias = numbers(n) if has_bias and form == FORWARD else None
    expected = a @ b + (0 if bias is None else bias)
    if form == TO_WEIGHT:
        c[:] = numbers(m, n)
        expected += c
    np.testing.assert_array_equal(product(form, c, a, b, bias), expected)
    assert np.isnan(memory[: FENCE + 1]).all()
    assert np.isnan(memory[-FENCE:]).all()


@pytest.mark.parametrize("form", [FORWARD, TO_INPUT, TO_WEIGHT])
def test_nan_is_not_skipped_as_a_zero(form):
    a = np.zeros((9, 64), np.float32)
    a[3, 63] = np.nan
    c = product(form, np.zeros((9, 64), np.float32), a, np.ones((64, 64), np.float32))
    assert np.isnan(c).all(1).tolist() == [row == 3 for row in range(9)]
