"""`add_block` leaves a buffer just as adding turn by turn does."""

import dataclasses

import numpy as np
import pytest

from relive.core import nested
from relive.replay import (
    BaseReplayBuffer,
    EpisodicReplayBuffer,
    HindsightReplayBuffer,
    PrioritizedReplayBuffer,
    RecentTopReplayBuffer,
    ReplayBuffer,
    SequenceReplayBuffer,
)

STREAMS = np.array([7, 0, 3])
FRAMES = {"frames": 3}
BUFFERS = {
    "uniform": lambda: ReplayBuffer(50, n_step=3, frame_stack=FRAMES, seed=0),
    "proportional": lambda: PrioritizedReplayBuffer(50, frame_stack=FRAMES, seed=0),
    "ranked": lambda: PrioritizedReplayBuffer(500, rank_based=True, seed=0),
    "sequences": lambda: SequenceReplayBuffer(50, length=4, burn_in=2, alpha=0.5, frame_stack=FRAMES, seed=0),
    "recent-top": lambda: RecentTopReplayBuffer(2, 3, length=4, max_episode_length=9, seed=0),
    "pairs": lambda: EpisodicReplayBuffer(50, seed=0),
    "hindsight": lambda: HindsightReplayBuffer(50, lambda reached, wanted, _: (reached - wanted)[:, 0], seed=0),
}


def play(turns, seed=0):
    """Return the keyword arguments of `turns` calls of `add`, with endings and a few unannounced resets."""
    rng = np.random.default_rng(seed)

    def observe(frames):
        return {"frames": frames, "achieved_goal": frames[:, -1], "desired_goal": frames[:, 0]}

    frames, calls = rng.random((3, 3, 2), np.float32), []
    for _ in range(turns):
        following = np.concatenate([frames[:, 1:], rng.random((3, 1, 2), np.float32)], axis=1)
        terminated, truncated, jumps = rng.random((3, 3)) < 0.07
        step = {"obs": observe(frames), "action": rng.integers(4, size=3), "reward": rng.normal(size=3)}
        step |= {"next_obs": observe(following), "terminated": terminated, "truncated": truncated}
        calls.append(step | {"env_ids": STREAMS, "extras": {"value": rng.random(3)}, "bonus": rng.random(3)})
        starts_anew = (terminated | truncated | jumps)[:, None, None]
        frames = np.where(starts_anew, rng.random((3, 3, 2), np.float32), following)
    return calls


@pytest.mark.parametrize("kind", BUFFERS)
def test_blocks_equal_turns(kind):
    by_turn, by_block = BUFFERS[kind](), BUFFERS[kind]()
    calls = play(150)
    for begin, end in [(0, 12), (12, 13), (13, 25), (25, 90), (90, 150)]:  # The last two wrap around the ring.
        for call in calls[begin:end]:
            by_turn.add(**call)
        by_block.add_block(**nested.concatenate(calls[begin:end]))
        np.testing.assert_array_equal(by_block.ids(), by_turn.ids())
        np.testing.assert_array_equal(by_block.priorities(by_block.ids()), by_turn.priorities(by_turn.ids()))
        batches = [buffer.sample(200, 0.9) for buffer in (by_turn, by_block)]
        np.testing.assert_equal(*map(dataclasses.asdict, batches))
        for buffer, batch in zip((by_turn, by_block), batches, strict=True):
            buffer.update_priorities(batch.ids[:9], np.arange(9.0) + end)


class Episodes(BaseReplayBuffer):
    def __init__(self):
        self.episodes = []

    def add_episode(self, states, actions=None, rewards=None, network_output=None, *, terminated=True):
        self.episodes.append((states, actions, rewards, network_output, terminated))

    def sample(self, batch_size):
        raise NotImplementedError

    def size(self):
        return len(self.episodes)


def test_a_third_party_buffer_takes_blocks():
    by_turn, by_block = Episodes(), Episodes()
    for call in play(40):
        by_turn.add(**call)
    by_block.add_block(**nested.concatenate(play(40)))
    assert len(by_block) > 10
    np.testing.assert_equal(by_block.episodes, by_turn.episodes)


def test_a_subclass_sees_each_turn_in_its_own_add():
    turns = []

    class Watching(ReplayBuffer):
        def add(self, *step, env_ids=None, **options):
            turns.append(env_ids.tolist())
            super().add(*step, env_ids=env_ids, **options)

    zeros = [0] * 6
    Watching(10).add_block(zeros, zeros, zeros, zeros, zeros, zeros, env_ids=[0, 1, 1, 2, 0, 2])
    assert turns == [[0, 1], [1, 2, 0], [2]]


@pytest.mark.parametrize("kind", ["uniform", "ranked"])
@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("env_ids", [0] * 5, r"env_ids: expected shape \(6,\)"),
        ("env_ids", [0] * 5 + [-1], "non-negative"),
        ("action", np.zeros(7, int), "action: expected"),
        ("reward", [0] * 5 + [np.nan], "reward: expected a finite float32, got nan in row 5"),
        ("truncated", [0] * 5 + [2], "truncated: expected True"),
    ],
)
def test_a_refused_block_adds_nothing(kind, key, value, message):
    buffer = BUFFERS[kind]()
    block = nested.concatenate(play(2))
    buffer.add_block(**block)
    with pytest.raises(ValueError, match=message):
        buffer.add_block(**block | {key: value})
    assert buffer.added == 6
