import numpy as np
import pytest
import torch
from gymnasium import spaces

from relive import InputError
from relive.agents.alphazero import AlphaZeroConfig, SearchPolicy
from relive.nets.fused.modules import allow_fusing
from relive.nets.patterns import straight_runs

FLAGS = spaces.Box(0, 1, (5, 6, 2), np.int8)
NUMBERS = spaces.Dict(ahead=spaces.Box(-1, 1, (3,)), board=spaces.Box(-1, 1, (4, 5), np.int8))
PLANES = [{"array": "board", "values": [-1, 0, 1]}]


def policy_of(space, **settings):
    config = AlphaZeroConfig(**{"hidden": [20, 8], "convolutions": False} | settings)
    policy = SearchPolicy(space, spaces.Discrete(3), config)
    torch.manual_seed(0)
    torch.nn.init.normal_(policy.network.mlp.layers[0].table)
    return policy


def samples(space, count):
    batch = spaces.Sequence(space, stack=True, seed=0)
    return batch.sample(mask=(count, None))


def test_connect_four_has_69_runs():
    assert len({frozenset(run) for run in straight_runs(6, 7, 4).tolist()}) == 69


@pytest.mark.parametrize(
    ("space", "settings"),
    [
        (FLAGS, {"patterns": {"planes": [0, 1]}}),
        (NUMBERS, {"patterns": {"array": "board", "planes": [2, 0], "length": 3}, "planes": PLANES}),
    ],
)
def test_the_fused_layer_computes_what_torch_does(space, settings):
    policy, obs = policy_of(space, **settings), samples(space, 19)
    assert policy.network.program_for(policy.network.encoder.input_shape)
    results = []
    for is_fused in (True, False):
        allow_fusing(policy, is_fused)
        output = policy.network(policy.tensors(obs))
        gradients = torch.autograd.grad(output.square().sum(), list(policy.parameters()))
        results.append([torch.tensor(policy.predict(obs, {})[0]), *gradients])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_a_piece_picks_a_row_of_each_run_through_its_cell():
    policy = policy_of(NUMBERS, patterns={"array": "board", "planes": [2, 0], "length": 3}, planes=PLANES)
    obs = {"ahead": np.ones((1, 3), np.float32), "board": np.zeros((1, 4, 5), np.int8)}
    obs["board"][0, 0, 4] = -1
    (gradient,) = torch.autograd.grad(policy.network(policy.tensors(obs)).sum(), policy.network.mlp.layers[0].table)
    runs, patterns = np.divmod(np.flatnonzero(gradient.any(1)), 27)
    assert straight_runs(4, 5, 3)[runs].tolist() == [[2, 3, 4], [4, 9, 14], [4, 8, 12]]
    assert patterns.tolist() == [18, 2, 2]


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"patterns": {"planes": [2]}}, "has only 2"),
        ({"patterns": {"planes": [0], "length": 7}}, "no run of 7 cells"),
        ({"patterns": {"planes": [0]}, "convolutions": True}, "agent.convolutions: false"),
        ({"patterns": {"planes": [0], "array": "bord"}}, "no array 'bord'"),
    ],
)
def test_patterns_that_do_not_fit_are_refused(settings, problem):
    with pytest.raises(InputError, match=problem):
        policy_of(FLAGS, **settings)
