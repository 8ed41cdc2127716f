"""rlox's Rust buffers."""

from itertools import count

import numpy as np
import rlox

from benchmarks.checks import check_full, check_transitions
from benchmarks.replay.inputs import (
    ALPHA,
    BATCH_SIZE,
    BETA,
    CAPACITY,
    OBS_SIZE,
    STREAMS,
    Step,
    fill,
    looping_errors,
    looping_steps,
)
from benchmarks.timing import Call


def per_cycle() -> Call:
    buffer = rlox.PrioritizedReplayBuffer(CAPACITY, OBS_SIZE, 1, alpha=ALPHA, beta=BETA)

    def add(rows: list[tuple]) -> None:
        # The prioritized buffer has no `push_batch`.
        push = buffer.push
        for row in rows:
            push(*row)

    steps = fill(add, [_rows(step) for step in looping_steps()])
    errors = looping_errors(np.float64)
    seeds = count()

    def cycle() -> dict:
        add(next(steps))
        batch = buffer.sample(BATCH_SIZE, next(seeds))
        buffer.update_priorities(batch["indices"], next(errors))
        return batch

    return _checked(buffer, cycle)


def uniform_cycle() -> Call:
    buffer = rlox.ReplayBuffer(CAPACITY, OBS_SIZE, 1)
    steps = fill(lambda columns: buffer.push_batch(*columns), [_columns(step) for step in looping_steps()])
    seeds = count()

    def cycle() -> dict:
        buffer.push_batch(*next(steps))
        return buffer.sample(BATCH_SIZE, next(seeds))

    return _checked(buffer, cycle)


def _rows(step: Step) -> list[tuple]:
    action = step.action.astype(np.float32).reshape(STREAMS, 1)
    scalars = step.reward.tolist(), step.terminated.tolist(), step.truncated.tolist()
    return list(zip(step.obs, action, *scalars, step.next_obs, strict=True))


def _columns(step: Step) -> tuple[np.ndarray, ...]:
    flags = step.terminated.astype(np.uint8), step.truncated.astype(np.uint8)
    return step.obs.ravel(), step.next_obs.ravel(), step.action.astype(np.float32), step.reward, *flags


def _checked(buffer: rlox.ReplayBuffer | rlox.PrioritizedReplayBuffer, cycle: Call) -> Call:
    batch = cycle()
    check_full(len(buffer), CAPACITY)
    check_transitions(batch["obs"], batch["next_obs"])
    return cycle
