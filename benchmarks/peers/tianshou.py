"""Tianshou's vector buffer."""

import itertools

import numpy as np
from tianshou.data import Batch, PrioritizedVectorReplayBuffer

from benchmarks.checks import check_full, check_transitions
from benchmarks.replay.inputs import (
    ALPHA,
    BATCH_SIZE,
    BETA,
    CAPACITY,
    EPISODE_LENGTH,
    STREAMS,
    Step,
    flattened,
    looping_errors,
    looping_steps,
    loops_to_fill,
)
from benchmarks.timing import Call


def per_cycle() -> Call:
    buffer = PrioritizedVectorReplayBuffer(CAPACITY, STREAMS, alpha=ALPHA, beta=BETA)
    block = _batch(flattened(looping_steps()))
    for _ in range(loops_to_fill()):
        buffer.add(block, np.tile(np.arange(STREAMS), EPISODE_LENGTH))
    steps = itertools.cycle([_batch(step) for step in looping_steps()])
    errors = looping_errors(np.float64)

    def cycle() -> Batch:
        buffer.add(next(steps))
        batch, indices = buffer.sample(BATCH_SIZE)
        buffer.update_weight(indices, next(errors))
        return batch

    batch = cycle()
    check_full(len(buffer), CAPACITY)
    check_transitions(batch.obs, batch.obs_next)
    return cycle


def _batch(step: Step) -> Batch:
    return Batch(
        obs=step.obs,
        act=step.action,
        rew=step.reward,
        obs_next=step.next_obs,
        terminated=step.terminated,
        truncated=step.truncated,
    )
