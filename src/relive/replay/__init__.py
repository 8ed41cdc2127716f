"""One experience store, and the ways of reading it. Importing this loads no torch."""

from relive.replay.base import BaseReplayBuffer
from relive.replay.batches import PairBatch, SequenceBatch, TransitionBatch
from relive.replay.episodic import EpisodicReplayBuffer
from relive.replay.hindsight import HindsightReplayBuffer
from relive.replay.loading import load
from relive.replay.registry import BUFFER_REGISTRY, get_buffer_class, register_buffer
from relive.replay.sequences import RecentTopReplayBuffer, SequenceReplayBuffer
from relive.replay.snapshot_file import SnapshotError
from relive.replay.transitions import PrioritizedReplayBuffer, ReplayBuffer

RNNPriReplayBuffer2 = RecentTopReplayBuffer

__all__ = [
    "BUFFER_REGISTRY",
    "BaseReplayBuffer",
    "EpisodicReplayBuffer",
    "HindsightReplayBuffer",
    "PairBatch",
    "PrioritizedReplayBuffer",
    "RNNPriReplayBuffer2",
    "RecentTopReplayBuffer",
    "ReplayBuffer",
    "SequenceBatch",
    "SequenceReplayBuffer",
    "SnapshotError",
    "TransitionBatch",
    "get_buffer_class",
    "load",
    "register_buffer",
]
