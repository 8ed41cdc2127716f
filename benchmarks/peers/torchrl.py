"""TorchRL's buffers over in-memory tensor storage."""

import itertools
import logging
import shutil

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, ReplayBuffer, SliceSampler, TensorDictReplayBuffer

from benchmarks.checks import check_full, check_transitions, check_windows
from benchmarks.replay.inputs import (
    BATCH_SIZE,
    CAPACITY,
    WINDOW_LENGTH,
    WINDOWS,
    Step,
    flattened,
    looping_steps,
    loops_to_fill,
    stacked,
)
from benchmarks.timing import Call

# It would log into the table on standard output.
logging.getLogger("torchrl").setLevel(logging.WARNING)


def uniform_cycle() -> Call:
    fields = "obs", "action", "reward", "next_obs", "terminated"
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(CAPACITY), batch_size=BATCH_SIZE)
    _fill(buffer, _tensordict(flattened(looping_steps()), fields))
    steps = itertools.cycle([_tensordict(step, fields) for step in looping_steps()])

    def cycle() -> TensorDict:
        buffer.extend(next(steps))
        return buffer.sample()

    batch = cycle()
    check_transitions(batch["obs"], batch["next_obs"])
    return cycle


def sequences() -> Call:
    # Every speed-up its docs list for the CPU, and none of the optional marker columns.
    sampler = SliceSampler(
        slice_len=WINDOW_LENGTH,
        end_key="terminated",
        cache_values=True,
        compile=shutil.which("g++") is not None,
        truncated_key=None,
        init_key=None,
    )
    storage = LazyTensorStorage(CAPACITY)
    buffer = ReplayBuffer(storage=storage, sampler=sampler, batch_size=WINDOWS * WINDOW_LENGTH)
    _fill(buffer, _tensordict(_whole_episodes(), ("obs", "action", "reward", "terminated")))
    check_windows(buffer.sample()["obs"].unflatten(0, (WINDOWS, WINDOW_LENGTH)))
    return buffer.sample


def _whole_episodes() -> Step:
    """Return the looping steps one episode after another, the layout that the slice sampler expects."""
    steps = stacked(looping_steps())
    streams, length = steps.terminated.shape
    times = (steps.terminated.argmax(axis=1)[:, None] + 1 + np.arange(length)) % length
    return Step(*(np.concatenate(column[np.arange(streams)[:, None], times]) for column in steps))


def _tensordict(step: Step, fields: tuple[str, ...]) -> TensorDict:
    return TensorDict({name: torch.from_numpy(getattr(step, name)) for name in fields}, [len(step.obs)])


def _fill(buffer: ReplayBuffer, block: TensorDict) -> None:
    for _ in range(loops_to_fill()):
        buffer.extend(block)
    check_full(len(buffer), CAPACITY)
