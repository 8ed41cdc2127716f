"""One experience store, and the ways of reading it. Importing this loads no torch."""

from relive.replay.base import BaseReplayBuffer
from relive.replay.batches import PairBatch, SequenceBatch, TransitionBatch
from relive.replay.buffers.hindsight import HindsightReplayBuffer
from relive.replay.buffers.pairs import EpisodicReplayBuffer
from relive.replay.buffers.sequences import RecentTopReplayBuffer, SequenceReplayBuffer
from relive.replay.buffers.transitions import PrioritizedReplayBuffer, ReplayBuffer
from relive.replay.loading import load
from relive.replay.registry import BUFFER_REGISTRY, get_buffer_class, register_buffer
from relive.replay.snapshots.file import SnapshotError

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
