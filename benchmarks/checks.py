"""Confirms, before a side is timed, that it holds the inputs and returns real batches of them."""

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.replay.inputs import (
    BATCH_SIZE,
    EPISODE_LENGTH,
    OBS_SIZE,
    PIXEL_BATCH_SIZE,
    WINDOW_LENGTH,
    WINDOWS,
    Step,
    looping_steps,
    stacked,
)


def require(holds: object, expectation: str) -> None:
    if not holds:
        raise RuntimeError(f"A side is not doing the benchmark's work: expected {expectation}.")


def check_full(size: int, capacity: int) -> None:
    require(size == capacity, f"a full buffer of {capacity:,}, got {size:,}")


def check_transitions(obs: ArrayLike, next_obs: ArrayLike, n_step: int = 1) -> None:
    """Check a batch drawn from `looping_steps`."""
    _check_shape(obs, (BATCH_SIZE, OBS_SIZE))
    _check_shape(next_obs, (BATCH_SIZE, OBS_SIZE))
    starts = _positions(obs)
    require(len(np.unique(starts)) > BATCH_SIZE / 2, "a batch of varied rows")
    # Not all of them, since a few rows meet an episode's end.
    share = np.mean(_positions(next_obs) == _later(starts, n_step))
    require(share > 0.9, f"next_obs {n_step} steps after obs, got that in {share:.0%} of rows")


def check_windows(obs: ArrayLike, mask: np.ndarray | bool = True) -> None:
    """Check windows drawn from `looping_steps`, wherever `mask` is set."""
    _check_shape(obs, (WINDOWS, WINDOW_LENGTH, OBS_SIZE))
    positions = _positions(obs)
    consecutive = positions == _later(positions[:, :1], np.arange(WINDOW_LENGTH))
    require(np.mean(mask) > 0.5, "windows that are mostly unmasked")
    require(np.all(consecutive, where=mask), "windows of consecutive steps of one stream")


def check_stacks(episode: Step, action: np.ndarray, obs: np.ndarray, next_obs: np.ndarray) -> None:
    """Check a batch drawn from `pixel_episode`."""
    _check_shape(action, (PIXEL_BATCH_SIZE,))
    require(np.array_equal(obs, episode.obs[action]), "the stacks that were added as obs")
    require(np.array_equal(next_obs, episode.next_obs[action]), "the stacks that were added as next_obs")


def _check_shape(array: ArrayLike, shape: tuple[int, ...]) -> None:
    given = np.asarray(array).shape
    require(given == shape, f"shape {shape}, got {given}")


def _positions(obs: ArrayLike) -> np.ndarray:
    """Return `stream * EPISODE_LENGTH + time` of each observation, or -1 if no step starts with it."""
    known = {row.tobytes(): i for i, row in enumerate(stacked(looping_steps()).obs.reshape(-1, OBS_SIZE))}
    return np.apply_along_axis(lambda row: known.get(row.tobytes(), -1), -1, np.asarray(obs))


def _later(positions: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
    require(np.all(positions >= 0), "observations that were added")
    stream, time = np.divmod(positions, EPISODE_LENGTH)
    return stream * EPISODE_LENGTH + (time + steps) % EPISODE_LENGTH
