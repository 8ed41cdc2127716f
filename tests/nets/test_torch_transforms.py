"""A fused network is still a torch module, for tools that follow a computation."""

import pytest
import torch
from torch.autograd import forward_ad

from relive.nets import MLP


def dual_tangent(net, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(net(forward_ad.make_dual(x, torch.ones_like(x)))).tangent


TOOLS = {
    "trace": lambda net, x: torch.jit.trace(net, x + 1)(x),
    "grad": lambda net, x: torch.func.grad(lambda x: net(x).sum())(x),
    "vmap": lambda net, x: torch.vmap(net)(torch.stack([x, -x])),
    "forward-mode": dual_tangent,
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_sees_the_layers(tool):
    torch.manual_seed(0)
    net, x = MLP(4, [8], 2), torch.randn(5, 4)
    torch.testing.assert_close(TOOLS[tool](net, x), TOOLS[tool](torch.nn.Sequential(*net.chain()), x))
