"""Envs as people write them train as they are, or are refused with the line to change."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from relive.core.arguments import as_declared
from relive.core.errors import InputError
from relive.envs import VectorSource, create_env
from relive.envs.making.factory import EnvFactory
from relive.envs.vector.infos import NOTES
from relive.spaces.specs import from_spec


class Counter(gym.Env):
    """Counts to 3."""

    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.float32([0]), {}

    def step(self, action):
        self.count += 1
        return np.float32([self.count]), 1.0, self.count == 3, False, {}


class Old(Counter):
    def seed(self, seed):
        self.given_seed = seed

    def reset(self):
        self.count = -1
        obs, _, _, _ = self.step(0)
        return obs

    def step(self, action):
        self.count += 1
        return [self.count], np.ones(1), np.array([self.count == 3]), None


class NoInfo(Counter):
    def reset(self, seed, options):
        return super().reset()[0]

    def step(self, action):
        return *super().step(action)[:4], {"first": 1} if self.count == 1 else None


class Duck:
    observation_space = type("Box", (), {"low": 0, "high": 9, "shape": (1,), "dtype": np.float32})()
    action_space = type("Discrete", (), {"n": 2})()
    reset, step, seed = Old.reset, Old.step, Old.seed


class OldWrapper(gym.Wrapper):
    def reset(self, **kwargs):
        return self.env.reset(**kwargs)

    def step(self, action):
        obs, reward, done, info = self.env.step(action)
        return obs, reward, done, info


class Unchanged(gym.ObservationWrapper):
    def observation(self, obs):
        return obs


def collected(env, count=4, **options):
    with closing(VectorSource(create_env(env, 2, mode="sync", seed=0, **options))) as source:
        return [source.collect(lambda obs, env_ids: np.zeros(2, int)) for _ in range(count)]


@pytest.mark.parametrize("is_registered", [False, True])
@pytest.mark.parametrize(
    "make",
    [Old, NoInfo, Duck, lambda: OldWrapper(Old()), lambda: Unchanged(Old()), lambda: gym.wrappers.TimeLimit(Old(), 9)],
)
def test_other_apis_give_the_same_steps(make, is_registered, monkeypatch):
    monkeypatch.setitem(gym.registry, "Other-v0", EnvSpec("Other-v0", make, max_episode_steps=9))
    steps = collected("Other-v0" if is_registered else make)
    assert [each.obs[0, 0] for each in steps] == [0, 1, 2, 0]
    assert [each.next_obs[0, 0] for each in steps] == [1, 2, 3, 1]
    assert [each.terminated[0] for each in steps] == [False, False, True, False]
    assert sum(each.reward[0] for each in steps) == 4


def test_an_old_time_limit_is_no_termination():
    class Limited(Old):
        def step(self, action):
            return *super().step(action)[:3], {"TimeLimit.truncated": True}

    steps = collected(Limited, 3)
    assert [(each.terminated[0], each.truncated[0]) for each in steps] == [(False, False)] * 2 + [(False, True)]


@pytest.mark.parametrize("make", [Old, Duck])
def test_an_old_env_is_seeded_and_its_attributes_can_be_set(make):
    with closing(create_env(make, 2, mode="sync", seed=3)) as envs:
        envs.reset()
        assert len(set(envs.get_attr("given_seed"))) == 2
        envs.set_attr("count", 2)
        assert envs.step([0, 0])[2].all()


def test_a_current_env_is_stepped_directly():
    env = EnvFactory(Counter, {}, [], [])(0)
    env.reset()
    env.step(0)
    assert env.step == env.unwrapped.step


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reset": lambda self: None}, "return obs, info"),
        ({"step": lambda self, action: ([0], 1, False)}, "3 values. End it with: return obs, reward"),
        ({"step": lambda self, action: ([0], None, False, {})}, "reward: expected one number"),
        ({"step": lambda self, action: ([0], 0, False, False)}, "False as its info"),
        ({"step": lambda self, action: (None, 0, False, {})}, "observation: expected numbers"),
        ({"action_space": 2}, "self.action_space = gymnasium.spaces.Discrete"),
    ],
)
def test_what_cannot_be_converted_is_refused_with_the_line(changes, message):
    with pytest.raises(InputError, match=message):
        collected(type("Faulty", (Counter,), changes))


def test_text_is_left_out_with_a_note():
    def make():
        space = spaces.Dict(count=Counter.observation_space, mission=spaces.Text(9))
        return gym.wrappers.TransformObservation(Counter(), lambda obs: {"count": obs, "mission": "go"}, space)

    assert list(collected(make)[0].obs) == ["count"]
    assert "observation['mission'] (Text)" in EnvFactory(make, {}, [], [])(0).metadata[NOTES][0]


def test_wrappers_get_tuples_and_dtypes_from_plain_data():
    wrappers = [
        {"name": "ReshapeObservation", "kwargs": {"shape": [2, 2]}},
        {"name": "DtypeObservation", "kwargs": {"dtype": "float64"}},
    ]
    obs = collected({"id": "CartPole-v1", "wrappers": wrappers})[0].obs
    assert (obs.shape, obs.dtype) == ((2, 2, 2), np.float64)
    assert as_declared(gym.wrappers.ResizeObservation, {"shape": [42, 42]}) == {"shape": (42, 42)}


def test_only_declared_tuples_are_made():
    def make(walls: list[tuple[int, int]], rows, size=(1, 1), dtype: str = "int8"):
        pass

    given = {"walls": [[0, 1]], "rows": [1], "size": [2, 2], "dtype": "int8"}
    assert as_declared(make, given) == {"walls": [(0, 1)], "rows": [1], "size": (2, 2), "dtype": "int8"}


@pytest.mark.parametrize(
    ("space", "show"),
    [(spaces.Discrete(2), int), (spaces.MultiDiscrete([2, 9]), lambda count: [int(count), 0])],
)
def test_an_observation_outside_its_choices_is_refused(space, show):
    with pytest.raises(InputError, match=r"observation of env 0 is \[?2.*outside its space"):
        collected(lambda: gym.wrappers.TransformObservation(Counter(), lambda obs: show(obs[0]), space))


def test_a_marker_after_termination_may_lie_outside():
    steps = collected(lambda: gym.wrappers.TransformObservation(Counter(), lambda obs: int(obs[0]), spaces.Discrete(3)))
    assert steps[2].next_obs.tolist() == [3, 3]


@pytest.mark.parametrize(
    "spec",
    [
        {"type": "box", "shape": [100_000, 100_000]},
        {"type": "box", "shape": 1e10},
        {"type": "multi_binary", "n": [100_000, 100_000]},
        {"type": "discrete", "n": 10**10},
        {"type": "multi_discrete", "nvec": [2, 10**30]},
    ],
)
def test_a_huge_space_is_refused(spec):
    with pytest.raises(InputError, match="the limit is"):
        from_spec(spec, "server.observation")
