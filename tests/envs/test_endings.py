"""However an env resets, the steps that come out are the true transitions."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from relive.envs import RecordReplay, VectorSource, create_env
from relive.replay import ReplayBuffer
from tests.envs.test_create import zeros
from tests.replay.helpers import everything
from tests.toys import Counter, Cue

UNEVEN = [partial(Counter, [2, 3], rank=rank) for rank in range(2)]
TRUE_STEPS = {0: [(0, 1, False), (1, 2, True), (50, 51, False)], 1: [(0, 1, False), (1, 2, False), (2, 3, True)]}


@pytest.mark.parametrize("mode", [*AutoresetMode, "ours"])
def test_every_autoreset_mode_gives_the_same_steps(mode):
    envs = create_env(partial(Counter, [2, 3]), 2) if mode == "ours" else SyncVectorEnv(UNEVEN, autoreset_mode=mode)
    source, seen = VectorSource(envs, info_keys=["score", "time"]), {0: [], 1: []}
    for steps in [source.collect(zeros) for _ in range(6)]:
        assert steps.extras["score"].tolist() == (0.7 * steps.env_ids).tolist()
        assert steps.extras["time"].tolist() == (steps.next_obs[:, 0] % 50).tolist()
        for row, stream in enumerate(steps.env_ids):
            seen[stream].append((steps.obs[row, 0], steps.next_obs[row, 0], steps.terminated[row]))
    assert {stream: steps[:3] for stream, steps in seen.items()} == TRUE_STEPS


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_users_vector_loop_fills_a_buffer_with_true_transitions(mode):
    buffer = ReplayBuffer(99, gamma=0.5)
    envs = RecordReplay(SyncVectorEnv(UNEVEN, autoreset_mode=mode), buffer)
    envs.reset()
    for _ in range(8):
        _, _, terminated, _, _ = envs.step(np.arange(2))
        if mode is AutoresetMode.DISABLED and terminated.any():
            envs.reset(options={"reset_mask": terminated})
    batch = everything(buffer)
    for stream, expected in TRUE_STEPS.items():
        columns = (
            column[batch.action == stream][:3] for column in (batch.obs[:, 0], batch.next_obs[:, 0], batch.terminated)
        )
        assert list(zip(*columns, strict=True)) == expected


def test_a_reset_in_a_users_plain_loop_cuts_the_episode():
    buffer = ReplayBuffer(99, gamma=0.5, n_step=3)
    env = RecordReplay(Counter(length=9), buffer)
    for _ in range(2):
        env.reset()
        env.step(0)
    assert everything(buffer).next_obs.tolist() == [[1], [51]]


def test_action_masks_move_from_info_into_the_observation():
    source = VectorSource(create_env(partial(Cue, action_space=gym.spaces.Discrete(3), masked=True), 2))
    steps = source.collect(zeros)
    assert steps.obs["action_mask"].tolist() == [[1, 1, 0]] * 2
    assert set(source.observation_space) == set(steps.next_obs) == {"observation", "action_mask"}


def test_native_cartpole_reports_the_fall_and_starts_afresh():
    source = VectorSource(create_env("CartPole-v1", 4, mode="native", seed=0))
    steps = [source.collect(zeros) for _ in range(40)]
    for before, after in zip(steps, steps[1:], strict=False):  # noqa: RUF007
        ended = before.terminated
        assert (np.abs(before.next_obs[ended, 2]) > 0.2).all()
        assert (np.abs(after.obs[ended]) <= 0.05).all()
        assert np.array_equal(before.next_obs[~ended], after.obs[~ended])
    assert sum(each.terminated.sum() for each in steps) > 8


def test_the_dense_final_observations_of_atari_continue_their_stacks():
    config = {"id": "ALE/Breakout-v5", "mode": "native", "kwargs": {"max_num_frames_per_episode": 80}}
    with closing(VectorSource(create_env(config, 2, seed=0))) as source:
        steps = [source.collect(lambda obs, env_ids: np.array([1, 2])) for _ in range(45)]
    assert sum(each.truncated.sum() for each in steps) >= 4
    for each in steps:
        assert np.array_equal(each.obs[:, 1:], each.next_obs[:, :-1])
