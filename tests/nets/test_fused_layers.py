"""Fused layers against the same layers in PyTorch."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

from relive.nets import MLP, Sequential
from relive.nets.fused.modules import allow_fusing

NETWORKS = {
    "linear": (lambda: MLP(4, [], 3), (4,)),
    "relu": (lambda: MLP(4, [64, 128, 17], 3), (4,)),
    "tanh": (lambda: MLP(70, [33, 9], 1, "tanh"), (70,)),
    "several rows a sample": (lambda: MLP(4, [8], 2), (5, 4)),
    "activations anywhere": (lambda: Sequential(nn.ReLU(), nn.Linear(4, 9, bias=False), nn.Tanh(), nn.ReLU()), (4,)),
    "nested": (lambda: Sequential(nn.Sequential(nn.Linear(4, 6), nn.ReLU()), MLP(6, [5], 2)), (4,)),
}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def in_torch(network):
    twin = deepcopy(network)
    allow_fusing(twin, False)
    return twin


def assert_same_gradients(network, x):
    results = []
    for each in (network, in_torch(network)):
        y = each(x)
        weights = torch.linspace(-1, 2, y.numel()).view_as(y)
        results.append([y, torch.autograd.grad((y * weights).sum(), [x, *each.parameters()])])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("rows", [1, 7, 300])
@pytest.mark.parametrize("name", NETWORKS)
def test_outputs_and_gradients_match_autograd(name, rows):
    build, shape = NETWORKS[name]
    network, x = build(), torch.randn(rows, *shape, requires_grad=True)
    assert network.program().obstacle(shape) is None
    assert "_Node" in type(network(x).grad_fn).__name__
    assert_same_gradients(network, x)
    with torch.no_grad():
        torch.testing.assert_close(network(x), in_torch(network)(x), rtol=1e-4, atol=1e-5)


def test_passes_that_overlap_keep_their_own_activations():
    def gradients(network):
        loss = (network(first) * network(second)).sum()
        return [torch.autograd.grad(loss, list(network.parameters()), retain_graph=True) for _ in range(2)]

    network, first, second = MLP(3, [16], 2), torch.randn(5, 3), torch.randn(5, 3)
    torch.testing.assert_close(gradients(network), gradients(in_torch(network)))


def test_a_gradient_penalty_gets_its_second_derivative():
    def penalty_gradient(network):
        (by_input,) = torch.autograd.grad(network(x).sum(), x, create_graph=True)
        return torch.autograd.grad(by_input.square().sum(), network.layers[0].weight)

    network, x = MLP(3, [16], 2, "tanh"), torch.randn(5, 3, requires_grad=True)
    torch.testing.assert_close(penalty_gradient(network), penalty_gradient(in_torch(network)))


def test_an_unknown_layer_or_a_wrong_shape_is_left_to_pytorch():
    network = Sequential(nn.Linear(3, 4), nn.Softplus())
    assert network.program().obstacle((3,)) == "Softplus has no fused layer"
    assert_same_gradients(network, torch.randn(2, 3, requires_grad=True))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        MLP(3, [], 1)(torch.zeros(2, 4))


def test_threads_get_their_own_outputs():
    network, inputs = MLP(8, [256, 256], 4).requires_grad_(False), torch.randn(400, 16, 8)
    with ThreadPoolExecutor(4) as pool:
        outputs = torch.stack(list(pool.map(network, inputs)))
    torch.testing.assert_close(outputs, in_torch(network)(inputs))


def test_the_compiled_tanh_is_accurate_everywhere():
    x = np.concatenate([np.linspace(-12, 12, 100_001), [1e-30, 1e30, -np.inf, np.nan]]).astype(np.float32)[None]
    np.testing.assert_allclose(Sequential(nn.Tanh())(torch.tensor(x)), np.tanh(x.astype(np.float64)), rtol=1e-6)
