import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

from relive.agents import get_policy_class
from relive.integrations.onnx import _random_observations, export_onnx
from tests.train.helpers import trainer
from tests.train.test_scores import PPO, PaysForChange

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
