"""Agents whose encoders, GRU or LayerNorm run fused, against the same agents in PyTorch."""

from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from relive.agents import DQN
from relive.nets import Encoder, Residual
from relive.nets.fused.modules import allow_fusing
from relive.nets.optimizer import Adam
from relive.nets.tensors import to_tensors
from tests.agents.helpers import build, feed
from tests.toys import UNIT, Cue


class Speckles(Cue):
    """Episodes of any length, on an image with a few random cells."""

    def step(self, action):
        _, reward, ended, *rest = super().step(action)
        space = self.observation_space
        image = (space.high * (self.np_random.random(space.shape) < 0.1)).astype(space.dtype)
        return image, reward, ended or self.np_random.random() < 0.2, *rest


def own_convolutions(space):
    block = Residual(nn.Conv2d(8, 8, 3, padding=1), nn.Tanh())
    return nn.Sequential(nn.Conv2d(2, 8, 2), block, nn.Flatten(), nn.LayerNorm(8 * 4 * 5))


def own_embedding(space, rows=48):
    return nn.Sequential(nn.Embedding(rows, 6), nn.Tanh())


BOARD = partial(Speckles, spaces.Box(0, 255, (5, 6, 2), np.uint8), delay=6)
PLANES = partial(Speckles, spaces.Box(0, 1, (2, 5, 6), np.float32), delay=6)
OFF = {"learning_starts": 64, "batch_size": 32, "hidden": [8], "learning_rate": 1e-4}
ON = {"batch_size": 24, "epochs": 2, "hidden": [8], "entropy_weight": 0.1, "learning_rate": 1e-4}
CASES = {
    "dqn on a board": ("dqn", BOARD, OFF),
    "dqn with own convolutions": ("dqn", PLANES, OFF | {"encoder": f"{__name__}:own_convolutions"}),
    "dqn with own embedding": ("dqn", "CliffWalking-v1", OFF | {"encoder": f"{__name__}:own_embedding"}),
    "sac with layer norm": ("sac", "Pendulum-v1", OFF | {"critic_layer_norm": True}),
    "ppo on a board": ("ppo", BOARD, ON),
    "ppo with a gru": ("ppo", "CartPole-v1", ON | {"gru_size": 9, "sequence_length": 5, "learning_rate": 0.01}),
    "ppo with a gru and controls": ("ppo", partial(Cue, UNIT, UNIT, delay=2), ON | {"gru_size": 4}),
    "ppo with a gru on a board": ("ppo", BOARD, ON | {"gru_size": 8, "sequence_length": 4}),
    "ppo with own embedding": ("ppo", "CliffWalking-v1", ON | {"encoder": f"{__name__}:own_embedding", "gru_size": 4}),
    "ppo with a large batch": ("ppo", PLANES, ON | {"encoder": f"{__name__}:own_convolutions", "batch_size": 300}),
}


@pytest.mark.parametrize("case", CASES)
def test_acting_and_updates_match_pytorch(case):
    name, env, config = CASES[case]
    (fused, source), (plain, _) = (build(name, env, **config, fused=flag) for flag in (True, False))
    assert (fused.describe_backend(), plain.is_fused) == ("fused CPU path", False)
    for _ in range(2):
        feed(fused, source, max(96, config["batch_size"]))
        plain.load_state_dict(fused.state_dict())
        plain.buffer = deepcopy(fused.buffer)
        assert fused.update() == pytest.approx(plain.update(), rel=1e-3, abs=1e-5)
        for key, part in vars(fused).items():
            if isinstance(part, Adam):
                torch.testing.assert_close(part.gradients, getattr(plain, key).gradients, rtol=1e-3, atol=1e-5)
    plain.load_state_dict(fused.state_dict())
    obs = np.stack([source.observation_space.sample() for _ in range(3)])
    state = {key: part + 0.5 for key, part in fused.policy.initial_state(3).items()}
    expected = plain.policy.predict(obs, state)
    with NoTorchLayers():
        found = fused.policy.predict(obs, state)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


class NoTorchLayers(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function.__name__ not in ("linear", "conv2d", "cat", "embedding", "gru")
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("shape", [(5, 6), (2, 5, 6), (5, 6, 3), (2, 5, 6, 3)])
def test_every_layout_of_an_image_is_read_as_in_pytorch(shape):
    space = spaces.Box(0, 255, shape, np.uint8, seed=0)
    encoder, obs = Encoder(space), np.stack([space.sample() for _ in range(3)])
    found = encoder.program_for(encoder.input_shape).predict(encoder.numpy(obs))
    allow_fusing(encoder, False)
    expected = encoder(to_tensors(obs, torch.device("cpu"))).detach().numpy()
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


def test_an_embedding_with_too_few_rows_fails_as_in_pytorch():
    config = {"encoder": f"{__name__}:own_embedding", "encoder_kwargs": {"rows": 3}}
    agent = DQN(spaces.Discrete(4), spaces.Discrete(2), config)
    assert not agent.is_fused
    with pytest.raises(IndexError):
        agent.policy.act(np.array([3]))
