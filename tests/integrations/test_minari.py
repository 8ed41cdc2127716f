import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces

from relive.core import InputError
from relive.integrations.minari import from_minari, to_minari
from relive.replay import ReplayBuffer
from tests.replay.helpers import everything
from tests.replay.model import assert_same
from tests.train.helpers import trainer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def _own_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def test_images_nested_actions_extras_and_endings_survive_a_round_trip():
    observations = spaces.Dict(image=spaces.Box(0, 255, (32, 32, 3), np.uint8), speed=spaces.Box(-1, 1, (2,)), seed=0)
    actions, buffer = spaces.Tuple((spaces.Discrete(3), spaces.Box(-1, 1, (1,))), seed=0), ReplayBuffer(99)
    for length, terminated in ((3, True), (2, False), (1, True)):
        states, taken = ([observations.sample() for _ in range(length + 1)], [actions.sample() for _ in range(length)])
        buffer.add_episode(states, taken, np.arange(length), {"lives": np.arange(length) + 1}, terminated=terminated)
    to_minari(buffer, "toy/mixed-v0", observation_space=observations, action_space=actions)
    batches = everything(buffer), everything(from_minari("toy/mixed-v0", info_keys=("lives",)))
    assert_same(*((each.obs, each.action, each.reward, each.next_obs, each.discount, each.extras) for each in batches))


def test_a_data_set_that_minari_collected_trains_an_agent(tmp_path):
    env = minari.DataCollector(gym.make("CartPole-v1", max_episode_steps=10))
    for seed in range(5):
        env.reset(seed=seed)
        while not any(env.step(seed % 2)[2:4]):
            pass
    dataset = env.create_dataset("toy/cartpole-v0")
    assert len(from_minari(tmp_path / "minari/toy/cartpole-v0")) == dataset.total_steps
    run = trainer(tmp_path / "run", {"offline": {"path": "toy/cartpole-v0", "updates": 5, "holdout": 0}})
    assert run.agent.observation_space == env.observation_space
    assert run.train().metrics["replay/size"] == dataset.total_steps
    with pytest.raises(InputError, match="Did you mean 'toy/cartpole-v0'"):
        from_minari("toy/cartpol-v0")
