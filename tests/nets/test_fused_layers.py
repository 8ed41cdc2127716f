"""Fused layers against the same layers in PyTorch."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

from relive.nets import MLP, Residual, Sequential, recurrent
from relive.nets.fused.modules import allow_fusing


def same(inputs, outputs):
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def shaken(network):
    """Move the weights off the ones and zeros that they start at."""
    for parameter in network.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return network


NETWORKS = {
    "linear": (lambda: MLP(4, [], 3), (4,)),
    "relu": (lambda: MLP(4, [64, 128, 17], 3), (4,)),
    "tanh": (lambda: MLP(70, [33, 9], 1, "tanh"), (70,)),
    "several rows a sample": (lambda: MLP(4, [8], 2), (5, 4)),
    "activations anywhere": (lambda: Sequential(nn.ReLU(), nn.Linear(4, 9, bias=False), nn.Tanh(), nn.ReLU()), (4,)),
    "nested": (lambda: Sequential(nn.Sequential(nn.Linear(4, 6), nn.ReLU()), MLP(6, [5], 2)), (4,)),
    "layer norm": (lambda: shaken(MLP(4, [64, 19], 3, layer_norm=True)), (4,)),
    "layer norm of planes": (lambda: shaken(Sequential(nn.LayerNorm((3, 5), eps=0.1, bias=False))), (2, 3, 5)),
    "bare layer norm": (lambda: Sequential(nn.Linear(4, 9), nn.LayerNorm(9, elementwise_affine=False)), (4,)),
    "residual": (lambda: Sequential(Residual(MLP(4, [9], 4)), Residual(nn.Tanh(), Residual()), nn.ReLU()), (4,)),
    "residual after linear": (lambda: Sequential(nn.Linear(4, 5), Residual(nn.ReLU(), nn.Linear(5, 5))), (4,)),
    "flatten": (lambda: Sequential(nn.Flatten(-2), nn.Linear(12, 2), nn.Flatten()), (2, 3, 4)),
    "board": (lambda: Sequential(same(4, 16), nn.ReLU(), same(16, 32), nn.ReLU(), nn.Flatten()), (4, 3, 4)),
    "wide convolution": (lambda: Sequential(same(2, 40), nn.Tanh(), nn.Conv2d(40, 56, 3), nn.Tanh()), (2, 4, 3)),
    "strides": (lambda: Sequential(nn.Conv2d(3, 8, (4, 5), (3, 2), (1, 3)), nn.Conv2d(8, 5, 2, 2)), (3, 11, 8)),
    "stride beyond the kernel": (lambda: Sequential(nn.Conv2d(1, 3, (1, 2), 3, bias=False)), (1, 6, 10)),
    "uneven padding": (lambda: Sequential(nn.Conv2d(2, 3, (2, 4), padding="same"), nn.Linear(5, 2)), (2, 4, 5)),
    "residual convolutions": (
        lambda: Sequential(Residual(same(2, 2)), same(2, 8), Residual(nn.Tanh(), same(8, 8))),
        (2, 3, 3),
    ),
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
        results.append([y, torch.autograd.grad((y * weights).sum(), [x] * x.requires_grad + [*each.parameters()])])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4 + 2e-6 * len(x))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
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


@pytest.mark.parametrize("name", ["board", "strides"])
def test_boards_with_a_common_background_match_autograd(name):
    build, shape = NETWORKS[name]
    boards = (torch.rand(shape) < 0.5) ^ (torch.rand(40, *shape) < 0.05)
    assert_same_gradients(build(), boards.float().requires_grad_())


@pytest.mark.parametrize(("layer", "name", "value"), [(0, "stride", (2, 1)), (0, "padding", (2, 0)), (1, "eps", 9.0)])
def test_a_changed_setting_of_a_layer_takes_effect(layer, name, value):
    network, x = Sequential(nn.Conv2d(2, 3, 1), nn.LayerNorm(4, 0.1)), torch.randn(2, 2, 4, 4, requires_grad=True)
    network(x)
    setattr(network[layer], name, value)
    assert_same_gradients(network, x)


@pytest.mark.parametrize("shape", [(), (3, 2)])
def test_an_embedding_matches_autograd(shape):
    network, x = Sequential(nn.Embedding(6, 5, padding_idx=2), nn.Tanh()), torch.randint(6, (20, *shape))
    assert "_Node" in type(network(x).grad_fn).__name__
    assert_same_gradients(network, x)


def test_an_embedding_refuses_what_pytorch_refuses():
    network = Sequential(nn.Embedding(6, 5))
    for index in (-1, 6):
        with pytest.raises(IndexError):
            network(torch.tensor([0, index]))
    with pytest.raises(RuntimeError, match="indices"):
        network(torch.zeros(2))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(2, 2, 3, dilation=2), (2, 6, 6)),
        (nn.Conv2d(2, 2, 3, groups=2), (2, 6, 6)),
        (nn.Conv2d(2, 2, 3, padding=1, padding_mode="circular"), (2, 6, 6)),
        (nn.Conv2d(2, 2, 3), (6, 6)),
        (nn.Flatten(0), (3,)),
        (Residual(nn.Linear(3, 1)), (3,)),
    ],
)
def test_other_forms_of_a_known_layer_are_left_to_pytorch(layer, shape):
    network, x = Sequential(layer), torch.randn(2, *shape)
    assert network.program().obstacle(shape)
    assert torch.equal(network(x), layer(x))


@pytest.mark.parametrize(("batch", "length", "inputs", "size"), [(1, 1, 1, 1), (3, 5, 4, 64), (20, 4, 70, 9)])
def test_a_gru_matches_autograd(batch, length, inputs, size):
    def results(gru):
        outputs = recurrent.unroll(gru, x, state), recurrent.step(gru, x[:, 0], state)
        loss = sum((y * torch.linspace(-1, 2, y.numel()).view(y.shape)).sum() for y in outputs)
        return outputs, torch.autograd.grad(loss, [x, state, *gru.parameters()])

    gru = nn.GRU(inputs, size, batch_first=True)
    x, state = torch.randn(batch, length, inputs, requires_grad=True), torch.randn(batch, size, requires_grad=True)
    ours, theirs = results(gru), results(in_torch(gru))
    assert ["_Node" in type(each[0][0].grad_fn).__name__ for each in (ours, theirs)] == [True, False]
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


def test_a_gru_gets_its_second_derivative():
    def penalty_gradient(gru):
        (by_input,) = torch.autograd.grad(recurrent.unroll(gru, x, torch.zeros(2, 4)).sum(), x, create_graph=True)
        return torch.autograd.grad(by_input.square().sum(), gru.weight_hh_l0)

    gru, x = nn.GRU(3, 4, batch_first=True), torch.randn(2, 5, 3, requires_grad=True)
    torch.testing.assert_close(penalty_gradient(gru), penalty_gradient(in_torch(gru)))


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
