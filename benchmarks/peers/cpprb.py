"""cpprb's Cython buffers."""

from functools import partial

import cpprb
import numpy as np

from benchmarks.checks import check_full, check_stacks, check_transitions
from benchmarks.replay.inputs import (
    ALPHA,
    BATCH_SIZE,
    BETA,
    CAPACITY,
    OBS_SIZE,
    PIXEL_BATCH_SIZE,
    PIXEL_CAPACITY,
    PIXEL_EPISODES,
    Step,
    fill,
    looping_errors,
    looping_steps,
    pixel_episode,
)
from benchmarks.timing import Call

_SCALARS = {"action": {"dtype": np.int64}, "reward": {}, "terminated": {"dtype": np.bool_}}
# `next_of` takes the next row for the successor, which is wrong once streams interleave.
_COLUMNS = {"obs": {"shape": OBS_SIZE}, "next_obs": {"shape": OBS_SIZE}, **_SCALARS}


def per_cycle() -> Call:
    buffer = cpprb.PrioritizedReplayBuffer(CAPACITY, _COLUMNS, alpha=ALPHA)
    steps = fill(lambda fields: buffer.add(**fields), [_fields(step) for step in looping_steps()])
    errors = looping_errors(np.float32)

    def cycle() -> dict:
        buffer.add(**next(steps))
        batch = buffer.sample(BATCH_SIZE, BETA)
        buffer.update_priorities(batch["indexes"], next(errors))
        return batch

    return _checked(buffer, cycle)


def uniform_cycle() -> Call:
    buffer = cpprb.ReplayBuffer(CAPACITY, _COLUMNS)
    steps = fill(lambda fields: buffer.add(**fields), [_fields(step) for step in looping_steps()])

    def cycle() -> dict:
        buffer.add(**next(steps))
        return buffer.sample(BATCH_SIZE)

    return _checked(buffer, cycle)


def pixels() -> Call:
    episode = pixel_episode()
    # cpprb compresses only the last axis.
    episode = episode._replace(obs=np.moveaxis(episode.obs, 1, -1), next_obs=np.moveaxis(episode.next_obs, 1, -1))
    columns = {"obs": {"shape": episode.obs.shape[1:], "dtype": np.uint8}, **_SCALARS}
    buffer = cpprb.ReplayBuffer(PIXEL_CAPACITY, columns, next_of="obs", stack_compress="obs")
    for _ in range(PIXEL_EPISODES):
        buffer.add(**_fields(episode))
        buffer.on_episode_end()
    batch = buffer.sample(PIXEL_BATCH_SIZE)
    check_full(buffer.get_stored_size(), PIXEL_CAPACITY)
    check_stacks(episode, batch["action"][:, 0], batch["obs"], batch["next_obs"])
    return partial(buffer.sample, PIXEL_BATCH_SIZE)


def _fields(step: Step) -> dict[str, np.ndarray]:
    return {name: getattr(step, name) for name in _COLUMNS}


def _checked(buffer: cpprb.ReplayBuffer, cycle: Call) -> Call:
    batch = cycle()
    check_full(buffer.get_stored_size(), CAPACITY)
    check_transitions(batch["obs"], batch["next_obs"])
    return cycle
