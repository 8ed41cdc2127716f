"""A source finds an action mask wherever the env keeps it."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from relive.envs import VectorSource, create_env
from relive.spaces.masks import MaskReader


class Turns(gym.Env):
    """Only the action that equals the time is legal."""

    observation_space = spaces.Box(0, 3, (1,))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observe(), self.describe()

    def step(self, action):
        self.time += 1
        return self.observe(), 1.0, False, self.time == 3, self.describe()

    def observe(self):
        return np.float32([self.time])

    def describe(self):
        return {}

    def legal(self):
        return np.arange(4) == self.time


class ByMethod(Turns):
    action_masks = Turns.legal


class BySingularMethod(Turns):
    def action_mask(self):
        return self.legal().tolist()


class InInfo(Turns):
    def describe(self):
        return {"action_masks": self.legal()}


class Additive(Turns):
    def describe(self):
        return {"action_mask": np.where(self.legal(), 0, -np.inf)}


class InObservation(Turns):
    observation_space = spaces.Dict(time=Turns.observation_space, action_mask=spaces.Box(-np.inf, 0, (4,)))

    def observe(self):
        return {"time": super().observe(), "action_mask": np.where(self.legal(), 0, -np.inf)}


class InBinaryObservation(Turns):
    observation_space = spaces.Dict(time=Turns.observation_space, action_mask=spaces.MultiBinary(4))

    def observe(self):
        return {"time": super().observe(), "action_mask": self.legal()}


def collected(source, count=4):
    with closing(source):
        return [source.collect(lambda obs, env_ids: np.zeros(len(env_ids), int)) for _ in range(count)]


@pytest.mark.parametrize("is_foreign", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        ByMethod,
        lambda: gym.wrappers.TimeLimit(BySingularMethod(), 9),
        InInfo,
        Additive,
        InObservation,
        lambda: gym.wrappers.FlattenObservation(InBinaryObservation()),
    ],
)
def test_masks_reach_the_observation(make, is_foreign, recwarn):
    envs = gym.vector.SyncVectorEnv([make] * 2) if is_foreign else create_env(make, 2, mode="sync")
    steps, reader = collected(VectorSource(envs)), MaskReader(Turns.action_space)
    assert np.array_equal([reader.of_observations(each.obs)[1] for each in steps], np.eye(4)[[0, 1, 2, 0]])
    assert np.array_equal([reader.of_observations(each.next_obs)[1] for each in steps], np.eye(4)[[1, 2, 3, 1]])
    assert not recwarn


@pytest.mark.parametrize(
    ("space", "mask", "flags"),
    [
        (spaces.MultiDiscrete([[2, 2], [1, 1]]), (([1, 0], [0, 1]), ([1], [1])), [1, 0, 0, 1, 1, 1]),
        (spaces.Dict(a=spaces.Box(0, 1), b=spaces.Discrete(2)), {"b": np.int8([0, 1]), "a": None}, [0, 1]),
        (spaces.MultiBinary(2), np.int8([1, 2]), [0, 1, 1, 1]),
    ],
)
def test_gymnasiums_forms_in_info(space, mask, flags):
    make = type("Nested", (Turns,), {"action_space": space, "describe": lambda self: {"action_mask": mask}})
    with closing(VectorSource(create_env(make, 2, mode="sync"))) as source:
        steps = source.collect(lambda obs, env_ids: source.envs.action_space.sample())
    assert steps.obs["action_mask"].tolist() == steps.next_obs["action_mask"].tolist() == [flags] * 2


@pytest.mark.parametrize("base", [InInfo, InBinaryObservation])
def test_no_legal_action_in_mid_episode_is_warned_of_once(base):
    make = type("Stuck", (base,), {"legal": lambda self: np.full(4, self.time == 0)})
    with pytest.warns(UserWarning, match="allows no action") as caught:
        collected(VectorSource(create_env(make)))
    assert len(caught) == 1


def test_a_policy_that_was_trained_without_the_mask_gets_none():
    source = VectorSource(create_env(ByMethod))
    with pytest.warns(UserWarning, match="takes no action mask"):
        source.keep_to(Turns.observation_space)
    assert source.observation_space == Turns.observation_space
    assert collected(source)[1].obs.tolist() == [[1]]


def test_a_method_that_does_not_fit_the_actions_is_warned_of():
    with pytest.warns(UserWarning, match="not used.*expected 4 entries, got 2"):
        source = VectorSource(create_env(type("Short", (Turns,), {"action_masks": lambda self: [1, 1]})))
    assert collected(source)[1].obs.tolist() == [[1]]


def test_a_mask_beneath_a_wrapper_of_actions_is_warned_of():
    def make():
        return gym.wrappers.TransformAction(ByMethod(), lambda action: 3 - action, None)

    with pytest.warns(UserWarning, match="a wrapper changes the actions"):
        source = VectorSource(gym.vector.SyncVectorEnv([make]))
    assert collected(source)[1].obs.tolist() == [[1]]
