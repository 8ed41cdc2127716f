import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

from relive import load_policy
from tests.toys import UNIT, Cue
from tests.train.helpers import trainer

pytestmark = pytest.mark.usefixtures("quick_onnx")

WIDE = spaces.Box(0, 100, (3,), np.float32)
PICTURE = spaces.Dict(screen=spaces.Box(0, 255, (36, 36, 3), np.uint8), level=spaces.Discrete(3, start=1))
HYBRID = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(2, 5, (2,), np.float32)])
CASES = {
    "dqn-masked": ({"name": "dqn"}, lambda: Cue(WIDE, spaces.Discrete(3), masked=True)),
    "dqn-recurrent": ({"name": "recurrent_dqn"}, lambda: Cue(WIDE, spaces.Discrete(3), delay=3, masked=True)),
    "ppo-pictures": ({"name": "ppo"}, lambda: Cue(PICTURE, HYBRID)),
    "ppo-recurrent": ({"name": "ppo", "gru_size": 8}, lambda: Cue(WIDE, UNIT, delay=3)),
    "sac": ({"name": "sac"}, lambda: Cue(WIDE, HYBRID[1])),
    "hybrid": ({"name": "hybrid_dqn"}, lambda: Cue(WIDE, HYBRID)),
    "belief": ({"name": "sac_belief_seq"}, lambda: Cue(WIDE, UNIT, delay=3)),
}


@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_acts_as_the_policy_does(case, tmp_path, relive):
    agent, env = CASES[case]
    config = {"agent": agent | {"hidden": [16], "normalize_observations": True}, "train": {"total_timesteps": 40}}
    trainer(tmp_path / "run", config, env=env, train__eval_episodes=0).train()
    relive("export", "run", "policy.onnx")
    policy, session = load_policy(tmp_path / "run"), onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    shapes = {part.name: part.shape for part in session.get_inputs()}
    assert ("state" in shapes) == (case in ("dqn-recurrent", "ppo-recurrent", "belief"))
    policy.observation_space.seed(1)
    state = np.zeros((1, shapes.get("state", (1, 0))[1]), np.float32)
    for reward in np.float32([[0], [1], [-2], [0.5]]):
        obs = policy.observation_space.sample()
        obs = {key: np.array([part]) for key, part in obs.items()} if isinstance(obs, dict) else obs[None]
        inputs = {f"obs.{key}": part for key, part in obs.items()} if isinstance(obs, dict) else {"obs": obs}
        outputs = session.run(None, {name: (inputs | {"state": state, "reward": reward})[name] for name in shapes})
        state, action = outputs[-1], policy.act(obs, reward=reward)
        for expected, output in zip(action if isinstance(action, tuple) else [action], outputs, strict=False):
            np.testing.assert_allclose(output, expected, atol=1e-4)
    assert b"site-packages" not in (tmp_path / "policy.onnx").read_bytes()


def test_the_suika_network_exports(tmp_path, relive):
    trainer(tmp_path / "run", "suika", train__total_timesteps=1, system__num_envs=1).train()
    assert "output action: int64" in relive("export", "run", "suika.onnx")
    assert "ends in .onnx" in relive("export", "run", "run/config.yaml", status=2)
