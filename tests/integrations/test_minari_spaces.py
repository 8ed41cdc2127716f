import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from relive.integrations.minari import to_minari
from relive.replay import ReplayBuffer
from tests.train.helpers import trainer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BOX = spaces.Box(-9, 9, (1,))
OFFLINE = {"offline": {"path": "toy/data-v0", "updates": 2, "holdout": 0}}


@pytest.fixture(autouse=True)
def _own_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


class Unsorted(gym.Env):
    observation_space = spaces.Dict([("z", BOX), ("a", BOX)])
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return {"z": np.float32([1]), "a": np.float32([2])}, {}

    def step(self, action):
        return self.reset()[0], 1.0, True, False, {}


def test_keys_that_minari_sorts_still_match_the_env(tmp_path):
    buffer, obs = ReplayBuffer(9), Unsorted().reset()[0]
    buffer.add_episode([obs, obs], [1], [1.0])
    to_minari(buffer, "toy/data-v0", observation_space=Unsorted.observation_space, action_space=Unsorted.action_space)
    run = trainer(tmp_path / "run", OFFLINE | {"env": {"id": f"{__name__}:Unsorted"}, "train": {"eval_episodes": 1}})
    assert run.train().metrics["eval/mean_return"] == 1
    assert {key: part.item() for key, part in run.agent.buffer.sample(1).obs.items()} == {"z": 1, "a": 2}


def test_a_text_key_is_left_out(tmp_path):
    observations = {"x": np.zeros((2, 1), np.float32), "mission": ["go", "go"]}
    steps = {"actions": [1], "rewards": [1.0], "terminations": [True], "truncations": [False], "infos": {}}
    episodes, space = [EpisodeBuffer(observations=observations, **steps)], spaces.Dict(x=BOX, mission=spaces.Text(9))
    minari.create_dataset_from_buffers(
        "toy/data-v0", episodes, observation_space=space, action_space=spaces.Discrete(2)
    )
    with pytest.warns(UserWarning, match="text: mission"):
        assert trainer(tmp_path / "run", OFFLINE).agent.observation_space == spaces.Dict(x=BOX)
