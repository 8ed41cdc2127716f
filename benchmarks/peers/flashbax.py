"""Flashbax's buffers on the CPU: jitted, with the state donated so that it is updated in place."""

import itertools
from functools import partial

import flashbax
import jax
import numpy as np
from flashbax.buffers.trajectory_buffer import TrajectoryBuffer, TrajectoryBufferState

from benchmarks.checks import check_transitions, check_windows, require
from benchmarks.replay.inputs import (
    ALPHA,
    BATCH_SIZE,
    CAPACITY,
    STREAMS,
    WINDOW_LENGTH,
    WINDOWS,
    Step,
    looping_errors,
    looping_steps,
    loops_to_fill,
    stacked,
)
from benchmarks.timing import Call

jax.config.update("jax_platforms", "cpu")
# Every result is waited for at once, so handing the work to another thread would only add time.
jax.config.update("jax_cpu_enable_async_dispatch", False)


def per_cycle() -> Call:
    buffer = flashbax.make_prioritised_flat_buffer(
        CAPACITY, BATCH_SIZE, BATCH_SIZE, add_sequences=True, add_batch_size=STREAMS, priority_exponent=ALPHA
    )
    state = _filled_state(buffer)
    steps = itertools.cycle([_experience(stacked([step])) for step in looping_steps()])
    errors = itertools.cycle(jax.device_put(list(itertools.islice(looping_errors(np.float32), 64))))
    key = jax.random.PRNGKey(0)
    batch = jax.jit(buffer.sample)(state, key)

    # One program that starts with the previous batch's update was faster than two or three programs,
    # and several times faster than one that ends with the update.
    @partial(jax.jit, donate_argnums=0)
    def update_add_sample(state, key, indices, errors, step):
        key, sample_key = jax.random.split(key)
        state = buffer.add(buffer.set_priorities(state, indices, errors), step)
        return state, key, buffer.sample(state, sample_key)

    def cycle() -> None:
        nonlocal state, key, batch
        state, key, batch = update_add_sample(state, key, batch.indices, next(errors), next(steps))
        batch.indices.block_until_ready()

    cycle()
    check_transitions(batch.experience.first["obs"], batch.experience.second["obs"])
    return cycle


def sequences() -> Call:
    buffer = flashbax.make_trajectory_buffer(
        add_batch_size=STREAMS,
        sample_batch_size=WINDOWS,
        sample_sequence_length=WINDOW_LENGTH,
        period=1,
        min_length_time_axis=WINDOW_LENGTH,
        max_length_time_axis=CAPACITY // STREAMS,
    )
    state = _filled_state(buffer)
    key = jax.random.PRNGKey(0)

    @jax.jit
    def split_and_sample(state, key):
        key, sample_key = jax.random.split(key)
        return key, buffer.sample(state, sample_key).experience

    def sample() -> dict[str, jax.Array]:
        nonlocal key
        key, batch = split_and_sample(state, key)
        batch["obs"].block_until_ready()
        return batch

    check_windows(sample()["obs"])
    return sample


def _filled_state(buffer: TrajectoryBuffer) -> TrajectoryBufferState:
    block = _experience(stacked(looping_steps()))
    state = buffer.init(jax.tree.map(lambda column: column[0, 0], block))
    add = jax.jit(buffer.add, donate_argnums=0)
    for _ in range(loops_to_fill()):
        state = add(state, block)
    require(state.is_full, "a full buffer")
    return state


def _experience(step: Step) -> dict[str, jax.Array]:
    # Flashbax reads the successor from the next row.
    return jax.device_put({name: getattr(step, name) for name in ("obs", "action", "reward", "terminated")})
