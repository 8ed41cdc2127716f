"""Who is drawn how often, and with which weight."""

import json

import numpy as np
import pytest

from relive.replay import (
    EpisodicReplayBuffer,
    HindsightReplayBuffer,
    PrioritizedReplayBuffer,
    RecentTopReplayBuffer,
    ReplayBuffer,
    SequenceReplayBuffer,
    get_buffer_class,
)
from tests.replay.helpers import assert_frequencies, everything, walk


def singly(buffer, count):
    """Batches of one are independent draws, where a large batch is stratified."""
    return np.concatenate([buffer.sample(1).ids for _ in range(count)])


def test_uniform_draws_cover_a_wrapped_ring_evenly():
    buffer = walk(ReplayBuffer(37, seed=0), [0] * 100)
    assert_frequencies(buffer.sample(50_000).ids, range(63, 100), np.ones(37))


@pytest.mark.parametrize("capacity", [7, 8, 9, 65, 513])
def test_proportional_draws_pass_a_chi_square_test(capacity):
    buffer = walk(PrioritizedReplayBuffer(capacity, alpha=0.6, eps=0, seed=0), [0] * (capacity + 5))
    errors = np.random.default_rng(0).integers(4, size=capacity) ** 2
    buffer.update_priorities(buffer.ids(), errors)
    assert_frequencies(singly(buffer, 10_000), buffer.ids(), errors**0.6)
    assert_frequencies(buffer.sample(50_000).ids, buffer.ids(), errors**0.6)


def test_priorities_that_are_all_zero_draw_uniformly():
    buffer = walk(PrioritizedReplayBuffer(99, eps=0, seed=0), [0] * 5)
    buffer.update_priorities(range(5), [0] * 5)
    batch = buffer.sample(5_000)
    assert_frequencies(batch.ids, range(5), np.ones(5))
    assert set(batch.weight) == {1}


def test_rank_based_draws_follow_the_order_and_not_the_sizes():
    buffer = walk(PrioritizedReplayBuffer(300, alpha=0.7, rank_based=True, seed=0), [0] * 450)
    rng = np.random.default_rng(0)
    for ids in np.split(rng.permutation(buffer.ids()), 75):
        buffer.update_priorities(ids, 10 ** rng.uniform(-5, 5, 4))
    ranks = 1.0 + np.argsort(np.argsort(-buffer.priorities(buffer.ids())))
    assert_frequencies(singly(buffer, 20_000), buffer.ids(), ranks**-0.7)
    np.testing.assert_allclose(buffer.get(buffer.ids(), beta=1).weight, (ranks / 300) ** 0.7, rtol=1e-5)


def test_beta_reaches_one_after_beta_steps_added_transitions():
    buffer = PrioritizedReplayBuffer(99, alpha=1, eps=0, beta0=0.5, beta_steps=4)
    for beta in (0.75, 1, 1):
        walk(buffer, [0, 0]).update_priorities([0, 1], [1, 16])
        np.testing.assert_allclose(buffer.get([0, 1]).weight, [1, 16**-beta], rtol=1e-6)


def test_a_seed_fixes_the_batches_and_looking_inside_does_not_disturb_them():
    first, second, other = (walk(EpisodicReplayBuffer(99, seed=seed), [0] * 50) for seed in (1, 1, 2))
    second.get(second.ids(), 0.9)
    batches = [buffer.sample(64, 0.9).next_obs.tolist() for buffer in (first, second, other)]
    assert batches[0] == batches[1] != batches[2]


@pytest.mark.parametrize("min_offset", [0, 1])
@pytest.mark.parametrize("discount", [0.0, 0.3, 0.9, 1 - 1e-9, 1 - 1e-16, 1.0])
def test_offsets_follow_the_truncated_geometric_distribution(discount, min_offset):
    buffer = walk(walk(EpisodicReplayBuffer(99, seed=0), [0] * 6, ending="truncated"), [0] * 3, start=6)
    batch = buffer.sample(90_000, discount, min_offset)
    assert_frequencies(batch.ids, range(9), np.ones(9))
    for start, remaining in enumerate([6, 5, 4, 3, 2, 1, 3, 2, 1]):
        offsets = np.arange(min_offset, remaining + 1)
        assert_frequencies(batch.offset[batch.ids == start], offsets, discount ** (offsets - min_offset))


def test_window_errors_reduce_over_the_steps_that_the_batch_had():
    buffer = walk(SequenceReplayBuffer(9, length=3, burn_in=1, alpha=1, eps=0, seed=0), [0, 0])
    assert set(buffer.sample(8).ids) == {0, 1}
    walk(buffer, [0, 0], start=2).update_priorities([0, 1], [[-4, 2, 99], [1, np.nan, 99]])
    assert buffer.priorities([0, 1]) == pytest.approx([0.9 * 4 + 0.1 * 3, 1])
    buffer.update_priorities([0], [[1, 2, 6]])
    assert buffer.priorities([0]) == pytest.approx([0.9 * 6 + 0.1 * 3])
    with pytest.raises(ValueError, match="nan"):
        buffer.update_priorities([0], [[1, np.nan, 6]])


def test_batches_of_one_reach_the_top_pool_and_weights_reflect_the_mixture():
    buffer = RecentTopReplayBuffer(1, 5, recent_fraction=0.75, length=2, alpha=1, eps=0, seed=0)
    walk(buffer, [0, 0], ending="terminated").update_priorities([0, 1], [1, 3])
    walk(buffer, [0, 0, 0], start=10, ending="terminated")
    chances = np.array([1 / 16, 3 / 16, 1 / 4, 1 / 4, 1 / 4])
    assert_frequencies(singly(buffer, 3_000), range(5), chances)
    np.testing.assert_allclose(buffer.get(range(5), beta=1).weight, chances.min() / chances, rtol=1e-6)
    assert buffer.get([0]).obs.tolist() == [[0, 1, 2]]


def test_an_old_rollout_section_builds_its_buffer_as_it_stands():
    section = json.loads(
        '{"rollout_cfg": {"buffer_name": "RNNPriReplayBuffer2", "recent_capacity": 20, "top_capacity": 500,'
        ' "alpha": 0.3, "beta0": 0.4}}'
    )["rollout_cfg"]
    buffer = get_buffer_class(section["buffer_name"])(**section)
    assert type(buffer) is RecentTopReplayBuffer
    assert walk(buffer, [0] * 3, ending="terminated").sample(4, beta=0.5).mask.shape == (4, 50)


def test_a_long_episode_closes_at_the_length_set_last():
    buffer = walk(RecentTopReplayBuffer(length=9), [0] * 5)
    buffer.max_episode_length = 3
    assert everything(walk(buffer, [0] * 5, start=5)).mask.sum(1).tolist() == [6, 5, 4, 3, 2, 1, 3, 2, 1]


def goal_walk(**options):
    def reached(achieved, desired, info):
        return achieved == desired

    buffer = HindsightReplayBuffer(9, reached, seed=0, gamma=0.5, **options)
    buffer.add_episode({"achieved_goal": np.arange(5), "desired_goal": np.full(5, -1)}, [0] * 4, [0] * 4)
    return buffer


@pytest.mark.parametrize(
    ("strategy", "chances"), [("future", [0, 1, 1, 1]), ("episode", [1, 1, 1, 1]), ("final", [0, 0, 0, 1])]
)
def test_goals_follow_the_strategy(strategy, chances):
    goals = goal_walk(strategy=strategy, relabel_fraction=0.8).get([1] * 10_000).obs["desired_goal"]
    assert_frequencies(goals, [-1, 1, 2, 3, 4], [sum(chances) / 4, *chances])


def test_reaching_the_new_goal_ends_the_n_step_window():
    buffer = goal_walk(n_step=3, relabel_fraction=1, compute_terminated=lambda achieved, goal, _: achieved == goal)
    batch = buffer.get([0] * 99)
    columns = batch.obs["desired_goal"], batch.reward, batch.discount, batch.next_obs["achieved_goal"]
    assert set(zip(*columns, strict=True)) == {(1, 1, 0, 1), (2, 0.5, 0, 2), (3, 0.25, 0, 3), (4, 0, 0.125, 3)}
