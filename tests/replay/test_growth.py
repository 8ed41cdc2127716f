"""Work that must not grow with what a buffer holds. It is measured in memory allocated, which needs no clock."""

import tracemalloc

import numpy as np
import pytest

from relive.replay import PrioritizedReplayBuffer, RecentTopReplayBuffer
from relive.train.replay_health import replay_health
from tests.train.helpers import trainer


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def add_episodes(buffer, count, steps=1):
    episodes = np.tile(np.arange(steps + 1) == steps, count)
    buffer.add_episode({"obs": np.zeros((len(episodes), 2)), "terminals": episodes})


def test_an_episode_costs_the_same_in_a_large_top_pool():
    def usual_peak(top_capacity):
        buffer = RecentTopReplayBuffer(2, top_capacity, length=2)
        add_episodes(buffer, top_capacity + 10)

        def cycle():
            add_episodes(buffer, 1)
            buffer.update_priorities(buffer.sample(4).ids, np.arange(4))

        return np.median([peak_bytes(cycle) for _ in range(9)])

    assert usual_peak(3_000) < 1.2 * usual_peak(30)


def test_a_report_does_not_list_the_buffer(tmp_path):
    run = trainer(tmp_path, replay__buffer_name="PrioritizedReplayBuffer", train__total_timesteps=200)
    run.train()
    run.agent.buffer = PrioritizedReplayBuffer(200_000)
    add_episodes(run.agent.buffer, 200, steps=1_000)
    assert replay_health(run.agent)["replay/sample_age"] == 199_999 - np.mean(run.agent.last_ids)
    assert peak_bytes(lambda: replay_health(run.agent)) < 100_000


@pytest.mark.parametrize("buffer", [PrioritizedReplayBuffer(500), RecentTopReplayBuffer(5, 45, length=2)])
def test_spaced_ids_are_held_and_cover_the_buffer(buffer):
    add_episodes(buffer, 80, steps=10)
    ids = buffer.spaced_ids(50)
    assert 20 <= len(ids) <= 50
    assert set(ids) <= set(buffer.ids())
    assert np.ptp(ids) > 400
    assert buffer.newest_id == buffer.ids().max()
