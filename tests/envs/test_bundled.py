import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from relive.core import InputError
from relive.envs import VectorSource, create_env
from relive.envs.bundled.turret import TURN
from relive.spaces.specs import from_spec, to_spec
from tests.replay.model import assert_same

IDS = [name for name in gym.registry if name.startswith("relive/")]


@pytest.mark.filterwarnings("error", "ignore:.*symmetric and normalized", "ignore:.*value is -?infinity")
@pytest.mark.parametrize("name", IDS)
def test_gymnasiums_checker_passes(name):
    env = gym.make(name, render_mode="rgb_array").unwrapped
    check_env(env)
    assert env.render().shape[2] == 3


@pytest.mark.parametrize("name", [name for name in IDS if name != "relive/Suika-v0"])
def test_the_vector_version_steps_as_the_plain_one(name):
    config = {"id": name, "kwargs": {"max_episode_steps": 7}}
    sources = [VectorSource(create_env(config, mode=mode, seed=3)) for mode in ("sync", "native")]
    for _ in range(20):
        action = sources[0].envs.action_space.sample()
        steps = [source.collect(lambda *_, action=action: action) for source in sources]
        assert_same(*((each.obs, each.reward, each.next_obs, each.terminated, each.truncated) for each in steps))


def test_the_pendulum_moves_as_gymnasiums():
    ours, theirs = gym.make("relive/PendulumV-v0"), gym.make("Pendulum-v1")
    ours.reset(seed=0)
    theirs.reset(seed=0)
    for torque in np.random.default_rng(0).uniform(-2, 2, (50, 1)):
        (obs, reward, *_), (full, expected, *_) = ours.step(torque), theirs.step(torque)
        assert (obs[0], reward) == pytest.approx((full[2], expected), abs=1e-4)


def test_perfect_aim_earns_one_a_step():
    env = gym.make("relive/Turret-v0")
    obs, _ = env.reset(seed=0)
    for _ in range(20):
        obs, reward, *_ = env.step((int(obs[2] > 0), (obs[1:2] - obs[0]) / TURN))
        assert reward == pytest.approx(1, abs=1e-5)


def test_the_wall_blocks_the_straight_way_to_the_goal():
    env = gym.make("relive/PointMaze-v0", goals="behind_wall")
    obs, _ = env.reset(seed=0)
    for _ in range(50):
        obs, reward, _, _, info = env.step(np.sign(obs["desired_goal"] - obs["achieved_goal"]))
        assert reward == env.unwrapped.compute_reward(obs["achieved_goal"], obs["desired_goal"], info) == -1
    assert not info["is_success"]


def test_a_map_file_as_windows_saves_it(tmp_path):
    (tmp_path / "my maze.txt").write_bytes("S#\r\n.G\r\n".encode("utf-8-sig"))
    env = gym.make("relive/GridMaze-v0", layout=str(tmp_path / "my maze.txt"))
    env.reset(seed=0)
    assert [env.step(action)[1:3] for action in (1, 2, 1)] == [(0, False), (0, False), (1, True)]
    with pytest.raises(InputError, match="row 2"):
        gym.make("relive/GridMaze-v0", layout="##\n#")


def test_spaces_survive_as_plain_data():
    image, bounded = (spaces.Box(0, 255, (2, 3), np.uint8), spaces.Box(np.float32([-np.inf, 0]), np.float32([1, 2])))
    choices = spaces.Tuple((spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(4)))
    space = spaces.Dict([("z", image), ("a", bounded), ("choices", choices)])
    copy = from_spec(to_spec(space), "space")
    assert (copy, list(copy)) == (space, ["z", "a", "choices"])
