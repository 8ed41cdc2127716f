"""The forms that data may arrive in, and what it costs to hold."""

import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

from relive.replay import (
    BaseReplayBuffer,
    EpisodicReplayBuffer,
    PrioritizedReplayBuffer,
    ReplayBuffer,
    SequenceReplayBuffer,
)
from tests.replay.helpers import everything, walk


def test_importing_the_buffers_loads_no_torch():
    code = "import sys, relive, relive.replay; relive.get_buffer_class; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_terminated_episode_may_omit_its_final_state():
    buffer = ReplayBuffer(9, gamma=0.5)
    buffer.add_episode([5, 6], [0, 1], [1, 2], [{"h": torch.ones(2, requires_grad=True)}] * 2)
    batch = everything(buffer)
    assert (batch.obs.tolist(), batch.discount.tolist()) == ([5, 6], [0.5, 0])
    assert batch.extras["h"].tolist() == [[1, 1]] * 2


@pytest.mark.parametrize("actions", [[10, 11, -1, 13, -1], [10, 11, -1, 13], [10, 11, 13]])
def test_a_data_set_has_actions_by_observation_or_by_transition(actions):
    buffer = ReplayBuffer(9, gamma=0.5)
    buffer.add_episode({"obs": np.arange(5), "actions": actions, "rewards": actions, "terminals": [0, 0, 1, 0, 0]})
    batch = everything(buffer)
    assert batch.action.tolist() == batch.reward.tolist() == [10, 11, 13]
    assert batch.discount.tolist() == [0.5, 0, 0.5]


@pytest.mark.parametrize(
    ("flags", "starts"),
    [
        ("00110011", [0, 1, 2, 4, 5, 6]),
        ("011110", [0, 1, 3]),
        ("0111011", [0, 1, 4, 5]),
        ("01101", [0, 1, 3]),
        ("1011", [1, 2]),
    ],
)
def test_doubled_flags_end_a_trajectory_at_the_second(flags, starts):
    buffer = EpisodicReplayBuffer(99, terminal_flags="doubled")
    buffer.add_episode({"obs": np.arange(len(flags)), "terminals": list(map(int, flags))})
    assert everything(buffer).obs.tolist() == starts


def test_a_lone_flag_among_doubled_ones_is_refused():
    with pytest.raises(ValueError, match="lone one in row 1"):
        EpisodicReplayBuffer(9, terminal_flags="doubled").add_episode({"obs": [0, 1, 2], "terminals": [0, 1, 0]})


def test_an_episode_longer_than_a_chunk_and_the_ring_stays_one_episode():
    buffer = SequenceReplayBuffer(70_000, length=70_000)
    buffer.add_episode({"obs": np.arange(150_001)})
    assert buffer.get([80_000]).obs[0].tolist() == list(range(80_000, 150_001))


def test_each_frame_is_stored_once():
    frames = np.random.default_rng(0).integers(256, size=(1_004, 32, 32), dtype=np.uint8)
    stacks = frames[np.arange(1_001)[:, None] + np.arange(4)]
    buffer = ReplayBuffer(3_000, frame_stack=4)
    for _ in range(5):
        buffer.add_episode({"obs": stacks})
    assert buffer.nbytes < 3_000 * 32 * 32 * 1.05
    assert np.array_equal(everything(buffer).next_obs[-1_000:], stacks[1:])


def test_streams_that_come_and_go_leave_memory_flat():
    buffer, sizes = ReplayBuffer(64), []
    for stream in range(3_000):
        walk(buffer, [0, 0], env_ids=stream)
        sizes.append(buffer.nbytes)
    assert max(sizes[1_000:]) <= max(sizes[:1_000])


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
def test_a_device_gives_tensors_and_takes_them_back(device):
    buffer = walk(PrioritizedReplayBuffer(9, device=device, eps=0), [1, 2])
    batch = everything(buffer)
    assert batch.reward.device.type == batch.obs.device.type == device
    buffer.update_priorities(batch.ids, (batch.reward * torch.ones(2, requires_grad=True, device=device))[:, None])
    assert buffer.priorities([0, 1]).tolist() == [1, 2]


def test_one_thread_adds_while_another_samples():
    buffer = PrioritizedReplayBuffer(50, n_step=2, gamma=1, seed=0)

    def add(times):
        for time in times:
            obs, no = np.full((4, 256), float(time)), np.zeros(4, bool)
            buffer.add(obs, obs[:, 0], obs[:, 0], obs + 1, no, no)

    add([0])
    writer = threading.Thread(target=add, args=[range(1, 3_000)])
    writer.start()
    while writer.is_alive():
        batch = buffer.sample(32)
        buffer.update_priorities(batch.ids, batch.reward)
        steps = batch.next_obs - batch.obs
        assert (batch.obs == (batch.ids // 4)[:, None]).all()
        assert (steps == steps[:, :1]).all()
        assert (batch.reward == np.where(steps[:, 0] == 1, batch.action, 2 * batch.action + 1)).all()
    assert buffer.added == 12_000


class EpisodeList(BaseReplayBuffer):
    def __init__(self):
        self.episodes = []

    def add_episode(self, states, actions, rewards, network_output=None, *, terminated=True):
        self.episodes.append((states.tolist(), rewards.tolist(), terminated))

    def sample(self, batch_size):
        return self.episodes[:batch_size]

    def size(self):
        return len(self.episodes)


def test_a_third_party_buffer_gets_add_from_the_base_class():
    buffer = EpisodeList()
    buffer.add([0, 10], [0, 0], [1, 2], [1, 11], [False, False], [False, False])
    buffer.add([11, 5], [0, 0], [3, 4], [12, 6], [True, False], [False, False], env_ids=[1, 0])
    buffer.add_step(6, 0, 5, 7, False, False)
    buffer.end_episode([0, 1])
    assert buffer.sample(9) == [([10, 11, 12], [2, 3], True), ([0, 1], [1], False), ([5, 6, 7], [4, 5], False)]


def test_a_pair_never_ends_on_a_state_that_was_not_given():
    buffer = EpisodicReplayBuffer(10)
    buffer.add_episode(np.arange(3.0), np.zeros(3), np.zeros(3))
    pairs = buffer.get(buffer.ids())
    assert (pairs.obs.tolist(), pairs.next_obs.tolist()) == ([0, 1], [1, 2])


def test_a_batch_mask_settles_which_errors_count():
    buffer = SequenceReplayBuffer(10, length=3, alpha=1, eps=0)
    buffer.add_step(0.0, 0, 0.0, 1.0, False, False)
    early = buffer.sample(1)
    buffer.add_step(1.0, 0, 0.0, 2.0, False, False)
    buffer.sample(50)
    buffer.update_priorities(early.ids, [[2.0, 100.0, 100.0]], mask=early.mask)
    assert buffer.priorities(early.ids) == pytest.approx([2])


def test_a_clip_may_be_one_sided(tmp_path):
    buffer = ReplayBuffer(10, reward_clip=(0, np.inf))
    buffer.add_episode(np.arange(3.0), np.zeros(2), [-5.0, 7.0])
    assert buffer.get(buffer.ids()).reward.tolist() == [0, 7]
