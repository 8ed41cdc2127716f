"""A refused call names its cause and changes nothing."""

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
from tests.replay.helpers import walk

PIXELS, SPEED = np.zeros((2, 3), np.uint8), np.zeros(2, np.float32)
GOOD = {
    "obs": {"pixels": PIXELS, "speed": SPEED},
    "action": np.zeros(2, np.int64),
    "reward": np.zeros(2),
    "next_obs": {"pixels": PIXELS + 1, "speed": SPEED},
    "terminated": np.zeros(2, bool),
    "truncated": np.zeros(2, bool),
}


@pytest.fixture
def snapshot_of(tmp_path):
    def snapshot(buffer):
        buffer.save(tmp_path / "state")
        return (tmp_path / "state").read_bytes()

    return snapshot


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obs": {"pixels": PIXELS[:, :2], "speed": SPEED}}, r"obs\['pixels'\].*\(2, 3\).*\(2, 2\)"),
        ({"obs": {"pixels": PIXELS[:1], "speed": SPEED}}, r"obs\['pixels'\].*2 rows"),
        ({"next_obs": {"pixels": PIXELS}}, "next_obs.*speed"),
        ({"next_obs": {"pixels": PIXELS + 0.5, "speed": SPEED}}, r"next_obs\['pixels'\].*uint8.*float"),
        ({"next_obs": {"pixels": np.full((2, 3), 256), "speed": SPEED}}, "next_obs.*uint8.*256"),
        ({"next_obs": {"pixels": PIXELS, "speed": np.full(2, 1e300)}}, "speed.*float32"),
        ({"action": ["left", "right"]}, "action.*numbers"),
        ({"reward": np.array([0, np.nan])}, "reward.*nan in row 1"),
        ({"reward": np.array([1e39, 0])}, "reward.*finite"),
        ({"reward": 1.0}, "reward.*add_step"),
        ({"bonus": [np.inf, 0]}, "bonus.*inf"),
        ({"terminated": False}, "terminated.*shape"),
        ({"truncated": [0, 0.5]}, "truncated.*0.5"),
        ({"env_ids": [4, 4]}, "env_ids.*distinct"),
        ({"env_ids": [-1, 4]}, "env_ids.*-1"),
        ({"env_ids": [0]}, r"env_ids.*\(2,\)"),
        ({"extras": {"value": SPEED}}, "extras.*value"),
    ],
)
def test_a_bad_add_leaves_a_full_buffer_unchanged(change, message, snapshot_of):
    buffer = PrioritizedReplayBuffer(2)
    buffer.add(**GOOD)
    before = snapshot_of(buffer)
    with pytest.raises((ValueError, TypeError), match=message):
        buffer.add(**GOOD | change)
    assert snapshot_of(buffer) == before


@pytest.mark.parametrize("field", ["obs", "action", "reward", "next_obs", "terminated", "truncated"])
def test_plain_arrays_are_checked_on_every_add(field, snapshot_of):
    buffer, good = ReplayBuffer(2), GOOD | {"obs": PIXELS, "next_obs": PIXELS}
    for _ in range(3):
        buffer.add(**good)
    before = snapshot_of(buffer)
    for bad in (good[field][:1], good[field] + np.nan):
        with pytest.raises((ValueError, TypeError), match=field):
            buffer.add(**good | {field: bad})
        assert snapshot_of(buffer) == before


def test_a_bonus_does_not_leak_into_later_adds():
    buffer, good = ReplayBuffer(8), GOOD | {"obs": PIXELS, "next_obs": PIXELS}
    for bonus in (None, [5, 5], None, None):
        buffer.add(**good, bonus=bonus)
    assert buffer.get(buffer.ids()).reward.tolist() == [0, 0, 5, 5, 0, 0, 0, 0]


def test_float64_goes_into_a_float32_column():
    buffer = ReplayBuffer(2)
    buffer.add(**GOOD)
    buffer.add(**GOOD | {"obs": {"pixels": PIXELS, "speed": np.full(2, 0.1)}})
    assert buffer.sample(1).obs["speed"].tobytes() == np.float32(0.1).tobytes()


def test_a_refused_first_add_fixes_no_shapes_and_leaves_no_files(tmp_path):
    buffer = ReplayBuffer(9, directory=tmp_path)
    with pytest.raises(ValueError, match="reward"):
        buffer.add(**GOOD | {"reward": [np.nan, 0]})
    assert not list(tmp_path.iterdir())
    assert len(walk(buffer, [1])) == 1


@pytest.mark.parametrize("build", [lambda: PrioritizedReplayBuffer(9), lambda: RecentTopReplayBuffer(length=2)])
@pytest.mark.parametrize(
    ("ids", "errors", "message"),
    [
        ([0, 1], [5, np.nan], "td_errors.*nan"),
        ([0, 1], [5, np.inf], "td_errors.*inf"),
        ([0, 1], [5, 1e308], "td_errors.*no larger"),
        ([0, -1], [5, 5], "ids.*-1"),
        ([0, 2], [5, 5], "ids.*got 2"),
        ([0, 1], [5], "td_errors.*shape"),
        ([0, 1], np.ones((2, 3)), "td_errors.*shape"),
        ([0.0, 1.0], [5, 5], "ids.*integers"),
    ],
)
def test_a_bad_update_changes_no_priority(build, ids, errors, message):
    buffer = walk(build(), [0, 0], ending="terminated")
    with pytest.raises((ValueError, TypeError), match=message):
        buffer.update_priorities(ids, errors)
    assert walk(buffer, [0], ending="terminated").priorities([0, 1, 2]).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ReplayBuffer(9).sample(1), "empty"),
        (lambda: walk(RecentTopReplayBuffer(), [0]).sample(1), "no episode has finished"),
        (lambda: walk(ReplayBuffer(9), [0]).sample(0), "batch_size"),
        (lambda: walk(ReplayBuffer(1), [0, 0]).get([0]), "0, which was evicted"),
        (lambda: walk(ReplayBuffer(1), [0, 0]).priorities([2]), "2, which was never added"),
        (lambda: ReplayBuffer(0), "capacity"),
        (lambda: ReplayBuffer(9, n_steps=3), "Did you mean 'n_step'"),
        (lambda: ReplayBuffer(9, gamma=1.5), "gamma"),
        (lambda: ReplayBuffer(9, device="abacus"), "device"),
        (lambda: ReplayBuffer(9, buffer_name="SequenceReplayBuffer"), "buffer_name"),
        (lambda: setattr(ReplayBuffer(9), "n_step", 0), "n_step"),
        (lambda: setattr(PrioritizedReplayBuffer(9), "alpha", 1), "alpha cannot change"),
        (lambda: setattr(SequenceReplayBuffer(9, length=2), "n_step", 3), "has no n_step"),
        (lambda: RecentTopReplayBuffer(capacity=9), "recent_capacity"),
        (lambda: EpisodicReplayBuffer(max_episodes=3), "max_episode_length"),
        (lambda: walk(EpisodicReplayBuffer(9), [0]).sample(1, 1.1), "discount"),
        (lambda: walk(EpisodicReplayBuffer(9), [0]).sample(1, 0.9, 2), "min_offset"),
        (lambda: walk(HindsightReplayBuffer(9, print), [0]), "achieved_goal"),
        (lambda: walk(ReplayBuffer(10**12), [0]), r"need [\d,.]+ GiB.*directory="),
        (lambda: ReplayBuffer(9, frame_stack=4).add_step(*[np.zeros((8, 8, 4)), 0, 0] * 2), "frame_axis"),
        (lambda: ReplayBuffer(9).add_episode([0, 1], [0, 0], [0, 0], terminated=False), "states.*expected 3"),
        (lambda: ReplayBuffer(9).add_episode([0, 1, 2], [0], [0, 0]), "actions"),
        (lambda: ReplayBuffer(9).add_episode([0, 1, 2], [0, 0], [0, 0], [{"a": 1}, {}]), "network_output"),
        (lambda: ReplayBuffer(9).add_episode({"obs": [0, 1], "terminal": [0, 1]}), "'terminals'"),
        (lambda: get_buffer_class("PrioritisedReplayBuffer"), "Did you mean 'PrioritizedReplayBuffer'"),
    ],
)
def test_misuse_is_refused_by_name(call, message):
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        call()


def test_a_bad_last_reward_keeps_a_whole_episode_out(snapshot_of):
    buffer = walk(ReplayBuffer(9), [1])
    before = snapshot_of(buffer)
    with pytest.raises(ValueError, match="rewards"):
        buffer.add_episode(np.zeros(200_001), np.zeros(200_000, int), np.append(np.zeros(199_999), np.nan))
    assert snapshot_of(buffer) == before
