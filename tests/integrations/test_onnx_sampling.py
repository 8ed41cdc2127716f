import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

from relive.agents import get_policy_class
from relive.core.errors import InputError
from relive.integrations.onnx import export_onnx
from relive.integrations.onnx_checks import _random_observations
from tests.train.helpers import trainer
from tests.train.test_scores import PPO, PaysForChange

pytestmark = pytest.mark.usefixtures("quick_onnx")

HUGE = np.finfo(np.float32).max


@pytest.mark.filterwarnings("ignore:This policy scores")
def test_the_model_samples_when_that_is_the_better_way(tmp_path, relive):
    trainer(tmp_path / "run", PPO, env=PaysForChange).train()
    assert "draws its actions" in relive("export", "run", "policy.onnx")
    [actions] = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"obs": np.zeros((4000, 1), "f")})
    assert actions.mean() == pytest.approx(0.5, abs=0.06)


def test_bounds_at_the_largest_float_export(tmp_path):
    space = spaces.Box(np.float32([-HUGE, -np.inf, 5]), np.float32([HUGE, np.inf, HUGE]))
    policy = get_policy_class("dqn")(space, spaces.Discrete(2), {"hidden": [4]}, seed=0).policy
    assert "input obs: float ['batch', 3]" in export_onnx(policy, tmp_path / "policy.onnx")


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.uint32])
def test_the_check_draws_ordinary_observations_from_the_widest_spaces(dtype):
    limits = np.finfo(dtype) if np.issubdtype(dtype, np.floating) else np.iinfo(dtype)
    space = spaces.Box(limits.min, limits.max, (2,), dtype)
    batch = _random_observations(space, np.random.default_rng(0))
    assert all(map(space.contains, batch))
    assert 0 < np.abs(batch).max() <= 3


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_logits_and_values_are_the_policys_own(name, tmp_path):
    space = spaces.Dict(obs=spaces.Box(-1, 1, (3,)), action_mask=spaces.MultiBinary(3))
    settings = {"hidden": [4], "reward_scale": 0.5, "normalize_rewards": False}
    settings |= {"dueling": True} if name == "dqn" else {"gru_size": 2}
    policy = get_policy_class(name)(space, spaces.Discrete(3), settings, seed=0).policy
    export_onnx(policy, tmp_path / "policy.onnx", logits=True, values=True)
    obs = {"obs": np.float32([[0.5, -1, 1]]), "action_mask": np.int8([[1, 0, 1]])}
    inputs = {f"obs.{key}": part for key, part in obs.items()}
    inputs |= {"state": np.ones((1, 2), "f")} if name == "ppo" else {}
    logits, value = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["logits", "value"], inputs)
    with torch.no_grad():
        if name == "ppo":
            features = policy.features(policy.tensors(obs), torch.ones(1, 2))
            own_logits, own_value = policy.actor.mlp(features), 2 * policy.critic(features)[:, 0]
        else:
            own_logits = 2 * policy(policy.tensors(obs))
            own_value = own_logits[:, [0, 2]].amax(1)
    np.testing.assert_allclose(logits[:, [0, 2]], own_logits[:, [0, 2]], atol=1e-5)
    np.testing.assert_allclose(value, own_value, atol=1e-5)
    assert logits[0, 1] < -1e8


@pytest.mark.parametrize("extra", ["logits", "values"])
def test_an_output_that_the_policy_lacks_is_refused(extra, tmp_path):
    policy = get_policy_class("sac")(spaces.Box(-1, 1), spaces.Box(-1, 1), {"hidden": [4]}, seed=0).policy
    with pytest.raises(InputError, match=f"--{extra}"):
        export_onnx(policy, tmp_path / "policy.onnx", **{extra: True})
