"""Faults that users of replay buffers have met, each cut down to a small input."""

import numpy as np
import pytest

from relive.replay import (
    EpisodicReplayBuffer,
    HindsightReplayBuffer,
    PrioritizedReplayBuffer,
    ReplayBuffer,
    SequenceReplayBuffer,
)
from tests.replay.helpers import assert_frequencies, everything, walk


def three_step(capacity=100):
    return ReplayBuffer(capacity, n_step=3, gamma=0.5)


def prioritized(capacity, steps, **options):
    return walk(PrioritizedReplayBuffer(capacity, **{"alpha": 1, "eps": 0, "seed": 0} | options), [0] * steps)


def test_truncation_keeps_the_final_observation_and_bootstraps():
    buffer = walk(ReplayBuffer(9, gamma=0.5), [0], start=10, ending="truncated")
    batch = everything(walk(buffer, [0], start=50))
    assert batch.next_obs.tolist() == [11, 51]
    assert batch.discount.tolist() == [0.5, 0.5]


def test_n_step_stops_at_a_truncation():
    batch = everything(walk(walk(three_step(), [1, 2], ending="truncated"), [100], start=2))
    assert (batch.reward[0], batch.discount[0], batch.next_obs[0]) == (2, 0.25, 2)


@pytest.mark.parametrize("ending", ["terminated", "both"])
def test_termination_reaches_every_window_that_holds_it(ending):
    batch = everything(walk(three_step(), [0, 0, 8], ending=ending))
    assert batch.reward.tolist() == [2, 4, 8]
    assert batch.discount.tolist() == [0, 0, 0]


def test_n_step_never_reads_across_the_write_head():
    batch = everything(walk(three_step(4), [1, 2, 3, 4, 5, 6]))
    assert batch.reward.tolist() == [6.25, 8, 8, 6]
    assert batch.discount.tolist() == [0.125, 0.125, 0.25, 0.5]


def test_streams_never_mix():
    buffer = ReplayBuffer(99, n_step=2, gamma=1)
    for time in range(3):
        buffer.add([time] * 2, [0, 0], [1, 100], [time + 1] * 2, [False] * 2, [False] * 2)
    assert everything(buffer).reward.tolist() == [2, 200, 2, 200, 1, 100]


def test_a_new_n_step_applies_at_once():
    buffer = walk(ReplayBuffer(99, n_step=5, gamma=0.5), [1] * 20)
    buffer.sample(8)
    buffer.n_step = 1
    batch = buffer.sample(64)
    assert set(batch.discount) == {0.5}
    assert set(batch.next_obs - batch.obs) == set(batch.reward) == {1}


def test_inputs_and_batches_share_no_memory_with_the_store():
    buffer, no = ReplayBuffer(2), np.zeros(2, bool)
    obs, action, reward, next_obs = np.ones((4, 2))
    buffer.add(obs, action, reward, next_obs, no, no)
    for array in (obs, action, reward, next_obs):
        array[:] = 9
    batch = buffer.sample(8)
    buffer.add(obs, action, reward, next_obs, no, no)
    assert set(buffer.sample(8).obs) == {9}
    assert {*batch.obs, *batch.action, *batch.reward, *batch.next_obs} == {1}


def test_no_stack_mixes_two_episodes():
    buffer = ReplayBuffer(9, frame_stack=3)
    buffer.add_step([7, 7, 7], 0, 0, [7, 7, 8], False, True)
    buffer.add_step([20, 20, 20], 0, 0, [20, 20, 21], False, False)
    assert everything(buffer).obs.tolist() == [[7, 7, 7], [20, 20, 20]]
    assert everything(buffer).next_obs.tolist() == [[7, 7, 8], [20, 20, 21]]


def test_chances_follow_priorities():
    buffer = prioritized(3, 3)
    buffer.update_priorities([0, 1, 2], [1, 1, 8])
    assert_frequencies(buffer.sample(10_000).ids, range(3), [0.1, 0.1, 0.8])


def test_a_million_updates_leave_no_drift_in_the_tree():
    buffer, rng = prioritized(1024, 3), np.random.default_rng(0)
    for errors in 10 ** rng.uniform(-6, 6, (10_000, 100)):
        buffer.update_priorities(np.arange(100) % 3, errors)
    buffer.update_priorities([0, 1, 2], [1, 0, 3])
    assert_frequencies(buffer.sample(100_000).ids, range(3), [0.25, 0, 0.75])


def test_alpha_is_applied_once_to_a_new_item():
    buffer = prioritized(9, 2, alpha=0.5)
    buffer.update_priorities([0, 1], [16, 1])
    assert_frequencies(walk(buffer, [0]).sample(9_000).ids, range(3), [4, 1, 4])


def test_an_update_for_an_evicted_id_is_ignored():
    buffer = prioritized(2, 1)
    stale = buffer.sample(1).ids
    walk(buffer, [0, 0]).update_priorities(stale, [99])
    assert walk(buffer, [0]).priorities([2, 3]).tolist() == [1, 1]


def wrapped_episode(buffer, as_obs=np.float32):
    """Its observations run from 100 to 106, and its steps lie in slots 5, 6, 7, 0, 1 and 2."""
    for start, count in ((0, 5), (100, 6)):
        states = [as_obs(value) for value in range(start, start + count + 1)]
        buffer.add_episode(states, [0] * count, [0] * count)
    return buffer


def as_goal_dict(value):
    return {"achieved_goal": np.float32([value]), "desired_goal": np.float32([-1])}


def final_goals(capacity):
    def reached(achieved, desired, info):
        return (achieved == desired).all(-1)

    return HindsightReplayBuffer(capacity, reached, strategy="final", relabel_fraction=1)


def test_an_episode_that_wraps_round_the_ring_is_one_episode():
    assert wrapped_episode(SequenceReplayBuffer(8, length=6)).get([5]).obs.tolist() == [list(range(100, 107))]
    pairs = wrapped_episode(EpisodicReplayBuffer(8, seed=0)).get([5] * 200, discount=1)
    assert set(pairs.next_obs) == set(range(101, 107))
    assert wrapped_episode(final_goals(8), as_goal_dict).get([5]).obs["desired_goal"] == 106


def test_the_last_step_of_an_episode_starts_a_window_too():
    batch = walk(SequenceReplayBuffer(9, length=4, seed=0), [0] * 5, ending="terminated").sample(200)
    assert set(batch.ids) == set(range(5))
    assert batch.mask[batch.ids == 4][0].tolist() == [True, False, False, False]


def test_a_window_at_step_zero_masks_its_burn_in():
    buffer = walk(SequenceReplayBuffer(9, length=2, burn_in=2), [1] * 3, extras={"state": [7, 7]})
    batch = buffer.get([0])
    assert batch.mask.tolist() == [[False, False, True, True]]
    assert batch.initial_extras["state"].tolist() == [[7, 7]]


def test_pairs_stay_inside_their_trajectory():
    buffer = EpisodicReplayBuffer(99, seed=0)
    buffer.add_episode({"obs": np.arange(10), "terminals": np.isin(np.arange(10), [3, 7])})
    batch = buffer.sample(2_000, 1.0)
    assert set(batch.obs) == {0, 1, 2, 4, 5, 6, 8}
    assert (batch.obs // 4 == batch.next_obs // 4).all()


def test_many_trajectories_in_one_call_and_one_of_a_single_observation():
    terminals = np.append(True, np.arange(1500) % 3 == 2)
    buffer = EpisodicReplayBuffer(2_000, seed=0)
    buffer.add_episode({"obs": np.arange(-1, 1500), "terminals": terminals})
    buffer.add_episode({"obs": np.array([-1])})
    batch = buffer.sample(5_000, 0.99)
    assert len(buffer) == 1_000
    assert batch.obs.min() == 0
    assert (batch.obs // 3 == batch.next_obs // 3).all()


def test_the_final_goal_is_the_final_observation():
    buffer = final_goals(9)
    buffer.add_episode([as_goal_dict(value) for value in (10, 11, 12, 13)], [0] * 3, [0] * 3)
    batch = everything(buffer)
    assert batch.obs["desired_goal"].tolist() == batch.next_obs["desired_goal"].tolist() == [[13]] * 3
    assert batch.reward.tolist() == [0, 0, 1]
