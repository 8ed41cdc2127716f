"""One definition gives the same steps on every path."""

import copy
import ctypes
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from relive.core import InputError, nested
from relive.envs import CompiledEnv, VectorSource, create_env
from relive.envs.compiled import CompiledVectorEnv
from tests.replay.model import assert_same

SNAKE = f"{Path(__file__).parents[3] / 'examples' / 'snake.py'}:Snake"


class Walk(CompiledEnv):
    """Uses every kind of space, attribute and call."""

    STRIDE = 0.5
    info_keys = ("position", "steps")
    max_episode_steps = 6

    def __init__(self, wind=0.1, style="calm"):
        self.observation_space = spaces.Dict(
            [("z", spaces.Box(-99, 99, (2,))), ("a", spaces.Tuple((spaces.Discrete(9), spaces.Box(-99, 99, (1,)))))]
        )
        self.action_space = spaces.Dict(push=spaces.Box(-1, 1, (2,)), gear=spaces.Discrete(2, start=1))
        self.wind = wind
        self.style = style
        self.position = np.zeros(2)
        self.steps = 0

    @property
    def distance(self):
        return abs(self.position[0]) + abs(self.position[1])

    def count_down(self, number, step=1):
        return 0 if number <= 0 else 1 + self.count_down(number - step, step)

    def start(self):
        self.steps = 0
        for axis in range(2):
            self.position[axis] = self.np_random.random()

    def advance(self, action):
        self.position += self.STRIDE * action["gear"] * action["push"]
        self.position[0] += self.wind if self.style == "calm" else -self.wind
        self.steps += 1
        return -self.distance, self.distance > 2

    def observe(self):
        return {"z": self.position[::-1], "a": (self.count_down(self.steps, step=1), self.distance)}


def play(config, count=3, steps=25, **arguments):
    source = VectorSource(create_env(config, count, seed=5, **arguments), log_info=["length", "steps"])
    source.action_space.seed(0)
    played = []
    for _ in range(steps):
        action = source.action_space.sample()
        step = source.collect(lambda *_, action=action: nested.stack([action] * count))
        played.append((step.obs, step.reward, step.next_obs, step.terminated, step.truncated, step.info))
    return nested.map_leaves(lambda *leaves: np.stack(leaves, 1), *played)


@pytest.mark.parametrize(
    "config",
    [{"id": SNAKE, "kwargs": {"max_episode_steps": 9}}, {"id": f"{__name__}:Walk", "kwargs": {"wind": 0.3}}],
    ids=["snake", "walk"],
)
def test_every_path_gives_the_same_steps(config, monkeypatch):
    expected = play(config, steps=60)
    assert expected[3].any()
    assert expected[4].any()
    assert_same(play(config, steps=60, mode="sync"), expected)
    assert_same(play(config, 1, 60, first_rank=2), nested.take(expected, slice(2, 3)))
    monkeypatch.setenv("RELIVE_COMPILE", "0")
    assert_same(play(config, steps=60), expected)
    assert_same(play(config, steps=60, mode="sync"), expected)


@pytest.mark.parametrize("setting", ["1", "0"])
def test_the_c_function_and_step_can_be_mixed(setting, monkeypatch):
    monkeypatch.setenv("RELIVE_COMPILE", setting)
    envs, source = create_env(SNAKE, 3, seed=1), VectorSource(create_env(SNAKE, 3, seed=1), log_info=["length"])
    envs.reset()
    rollout = envs.rollout
    function = ctypes.CFUNCTYPE(None, ctypes.c_int64)(rollout.step)
    for index in range(60):
        actions = envs.action_space.sample()
        step = source.collect(lambda *_, actions=actions: actions)
        assert_same(rollout.obs, step.obs)
        if index % 3:
            rollout.actions[:] = actions
            function(rollout.record)
        else:
            envs.step(actions)
        assert_same(
            (rollout.next_obs, rollout.reward, rollout.terminated), (step.next_obs, step.reward, step.terminated)
        )
        assert rollout.info["length"].tolist() == step.info["length"].tolist()
    rollout.actions[1] = 4
    function(rollout.record)
    assert rollout.failed[0]
    with pytest.raises(ValueError, match=r"Discrete\(4\), got 4"):
        rollout.check()


def test_copies_of_a_bundled_env_are_independent():
    config = {"id": "relive/CartPole-v1", "kwargs": {"max_episode_steps": 9}}
    assert_same(play(config), play(config, mode="sync"))


def test_a_reset_by_mask_leaves_the_others():
    envs = create_env("relive/CartPole-v1", 3, seed=0)
    envs.reset()
    before = envs.step(np.ones(3, int))[0]
    after = envs.reset(options={"reset_mask": np.array([False, True, False])})[0]
    assert (before == after).all(1).tolist() == [True, False, True]


def test_python_reads_and_sets_attributes():
    envs = create_env("relive/Pendulum-v1", 2, seed=0)
    envs.reset()
    envs.set_attr("state", [(1.0, 0.0), (1.0, 0.0)])
    envs.set_attr("g", [0, 10.0])
    envs.step(np.zeros((2, 1)))
    assert [speed for _, speed in envs.get_attr("state")] == [0, pytest.approx(0.75 * np.sin(1))]
    with pytest.raises(InputError, match="compiled with the type float64"):
        envs.set_attr("g", "moon")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_as_the_original(duplicate):
    env, action = Walk(), {"push": np.zeros(2), "gear": 1}
    env.reset(seed=0)
    env.step(action)
    twin = duplicate(env)
    ours, theirs = ([each.step(action) for _ in range(5)] + [each.reset()] for each in (env, twin))
    assert repr(ours) == repr(theirs)
    assert ours[4][3]


def test_the_batch_is_used_only_where_it_leaves_nothing_out():
    class Generous(Walk):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, 7.0, *rest

    assert create_env(Walk).metadata["relive_mode"] == "native"
    assert isinstance(gym.make_vec("relive/CartPole-v1", 2), CompiledVectorEnv)
    wrapped = {"id": "relive/CartPole-v1", "wrappers": [{"name": "TimeAwareObservation"}]}
    assert create_env(wrapped).single_observation_space.shape == (5,)
    assert (play(Generous, 1, 2)[1] == 7).all()
