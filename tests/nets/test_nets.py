import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from torch import distributions

from relive.core import InputError
from relive.nets.distributions import categorical, gaussian, kl_from_standard_normal, squashed_gaussian
from relive.nets.encoders import Encoder
from relive.nets.mlp import MLP
from relive.nets.normalizer import Normalizer
from relive.nets.optimizer import Adam
from relive.nets.tensors import to_tensors
from relive.spaces.codec import ActionCodec
from tests.replay.model import assert_same

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("compiled", [True, False])
def test_adam_takes_the_steps_of_torchs(compiled):
    ours = MLP(3, [8], 2)
    theirs, x = copy.deepcopy(ours), torch.randn(16, 3)
    optimizer, reference = (
        Adam(ours, 0.3, betas=(0.8, 0.9), weight_decay=0.5, compiled=compiled),
        torch.optim.AdamW(theirs.parameters(), 0.01, (0.8, 0.9), weight_decay=0.5),
    )
    for _ in range(20):
        optimizer.minimize((ours(x) - 1).square().mean(), 0.01)
        reference.zero_grad()
        (theirs(x) - 1).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.3)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("compiled", [True, False])
def test_a_nan_gradient_changes_no_weight(compiled):
    mlp = MLP(3, [], 1)
    optimizer, before = Adam(mlp, None, compiled=compiled), copy.deepcopy(mlp.state_dict())
    with pytest.raises(FloatingPointError):
        optimizer.minimize(mlp(torch.full((1, 3), torch.nan)).sum(), 0.1)
    torch.testing.assert_close(mlp.state_dict(), before)


def test_the_numpy_encoder_matches_the_torch_one():
    parts = {
        "a": spaces.Discrete(3, start=2),
        "b": spaces.MultiDiscrete([2, 4]),
        "c": spaces.Box(0, 255, (3,), np.uint8),
    }
    space = spaces.Dict(parts, d=spaces.Box(-1, 1, (2, 2)), action_mask=spaces.MultiBinary(5))
    obs, encoder = batch_space(space, 6).sample(), Encoder(space)
    assert encoder.size == 3 + 6 + 3 + 4
    np.testing.assert_allclose(encoder.numpy(obs), encoder(to_tensors(obs, CPU)).numpy())


@pytest.mark.parametrize("side", [10, 84])
def test_images_read_the_same_with_channels_first_or_last(side):
    first, last = (Encoder(spaces.Box(0, 255, shape, np.uint8)) for shape in ((3, side, side), (side, side, 3)))
    last.load_state_dict(first.state_dict())
    images = torch.randint(256, (2, 3, side, side), dtype=torch.uint8)
    torch.testing.assert_close(first(images), last(images.movedim(1, -1)))


def test_running_statistics_equal_those_of_all_the_data():
    space = spaces.Dict(x=spaces.Box(-np.inf, np.inf, (2,)), n=spaces.Discrete(9))
    normalizer, data = Normalizer(space), np.random.default_rng(0).normal([1e4, -3], [0.5, 20], (100, 2))
    for part in np.split(data, [1, 8, 50]):
        normalizer.observe({"x": part, "n": None})
    twin = Normalizer(space)
    twin.load_state_dict(normalizer.state_dict())
    obs = {"n": np.arange(100), "x": data}
    np.testing.assert_allclose(twin.numpy(obs)["x"], (data - data.mean(0)) / data.std(0), atol=3e-3)
    np.testing.assert_allclose(twin(to_tensors(obs, CPU))["x"], twin.numpy(obs)["x"], atol=1e-6)
    assert twin.numpy(obs)["n"] is obs["n"]


def test_fixed_statistics_come_from_a_file(tmp_path):
    (tmp_path / "stats.json").write_text('{"mean": [1, 2], "std": [2, 4]}', encoding="utf-8-sig")
    normalizer = Normalizer(spaces.Box(-9, 9, (2,)))
    normalizer.read(str(tmp_path / "stats.json"))
    np.testing.assert_allclose(normalizer.numpy(np.array([[3, 0]])), [[1, -0.5]])
    with pytest.raises(InputError, match=r"shape \(3,\)"):
        Normalizer(spaces.Box(-9, 9, (3,))).read(str(tmp_path / "stats.json"))


def test_actions_survive_the_codec_and_stay_in_bounds():
    box = spaces.Box(np.float32([0, -8]), np.float32([2, 8]))
    space = spaces.Dict(a=spaces.Tuple((spaces.Discrete(3, start=-1), box)), b=spaces.MultiBinary(2))
    codec = ActionCodec(space)
    action = codec.decode(np.array([[0, 1, 0]]), np.array([[-0.5, 7.0]]))
    assert_same(action, {"a": (np.array([-1]), np.float32([[0.5, 8]])), "b": np.int8([[1, 0]])})
    assert (codec.choices(action).tolist(), codec.controls(action).tolist()) == ([[0, 1, 0]], [[-0.5, 1]])


def test_densities_match_torchs_distributions():
    output, noise = torch.randn(5, 4).clamp(max=2), torch.randn(5, 2)
    normal = distributions.Normal(output[:, :2], output[:, 2:].exp())
    action, log_prob = squashed_gaussian(output, noise)
    raw = normal.loc + normal.scale * noise
    torch.testing.assert_close(
        log_prob, (normal.log_prob(raw) - distributions.TanhTransform().log_abs_det_jacobian(raw, action)).sum(1)
    )
    expected_kl = distributions.kl_divergence(normal, distributions.Normal(0, 1)).sum(1)
    torch.testing.assert_close(kl_from_standard_normal(*output.chunk(2, 1)), expected_kl)
    torch.testing.assert_close(
        gaussian(*output.chunk(2, 1), noise), (normal.log_prob(noise).sum(1), normal.entropy().sum(1))
    )
    parts, choices = distributions.Categorical(logits=output.view(5, 2, 2)), torch.randint(2, (5, 2))
    expected = parts.log_prob(choices).sum(1), parts.entropy().sum(1)
    torch.testing.assert_close(categorical(output, choices, [slice(0, 2), slice(2, 4)]), expected)
