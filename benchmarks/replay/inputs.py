"""The experience that every side is given, generated before any timing starts."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from typing import NamedTuple, TypeVar

import numpy as np

CAPACITY = 2**20
STREAMS = 16
OBS_SIZE = 32
ACTIONS = 4
EPISODE_LENGTH = 200
BATCH_SIZE = 256
ALPHA = 0.6
BETA = 0.4

WINDOWS = 64
WINDOW_LENGTH = 80

PIXEL_EPISODES = 50
PIXEL_EPISODE_LENGTH = 1_000
PIXEL_CAPACITY = PIXEL_EPISODES * PIXEL_EPISODE_LENGTH
PIXEL_BATCH_SIZE = 32
FRAME_STACK = 4

T = TypeVar("T")


class Step(NamedTuple):
    """One transition of each stream, in the order of `relive`'s `add`."""

    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_obs: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


def looping_steps() -> list[Step]:
    """Return one episode's length of steps, which continue seamlessly when repeated.

    The streams' episodes are staggered. Within one, each `obs` is the previous `next_obs`.
    """
    rng = np.random.default_rng(0)
    shape = (EPISODE_LENGTH, STREAMS)
    last_steps = np.arange(STREAMS) * EPISODE_LENGTH // STREAMS
    terminated = np.arange(EPISODE_LENGTH)[:, None] == last_steps
    obs = rng.standard_normal((*shape, OBS_SIZE), np.float32)
    next_obs = np.roll(obs, -1, axis=0)
    next_obs[terminated] = rng.standard_normal((STREAMS, OBS_SIZE), np.float32)
    action = rng.integers(ACTIONS, size=shape)
    reward = rng.standard_normal(shape, np.float32)
    return list(map(Step, obs, action, reward, next_obs, terminated, np.zeros(shape, bool)))


def stacked(steps: Sequence[Step]) -> Step:
    """Join steps into arrays [stream, time, ...]."""
    return Step(*(np.stack(column, axis=1) for column in zip(*steps, strict=True)))


def flattened(steps: Sequence[Step]) -> Step:
    """Join steps into arrays [time * stream, ...], for a peer that fills faster in blocks."""
    return Step(*(np.concatenate(column) for column in zip(*steps, strict=True)))


def pixel_episode() -> Step:
    """Return arrays [time, ...] of one episode, with stacks [4, 84, 84]. Each action is its step's number."""
    time = np.arange(PIXEL_EPISODE_LENGTH)
    frames = np.random.default_rng(0).integers(256, size=(len(time) + 1, 84, 84), dtype=np.uint8)
    # The first frame pads the stack, as in Gymnasium's FrameStackObservation.
    stacks = frames[np.maximum(np.arange(len(frames))[:, None] + np.arange(1 - FRAME_STACK, 1), 0)]
    reward = np.ones(len(time), np.float32)
    return Step(stacks[:-1], time, reward, stacks[1:], time == time[-1], np.zeros(len(time), bool))


def looping_errors(dtype: type[np.floating]) -> Iterator[np.ndarray]:
    """Yield batches of absolute TD errors without end."""
    errors = np.random.default_rng(1).standard_normal((64, BATCH_SIZE), np.float32)
    return cycle(list(np.abs(errors).astype(dtype)))


def loops_to_fill(transitions: int = CAPACITY) -> int:
    """Return how many repeats of `looping_steps` hold at least that many transitions."""
    return math.ceil(transitions / (STREAMS * EPISODE_LENGTH))


def fill(add: Callable[[T], object], steps: Sequence[T], transitions: int = CAPACITY) -> Iterator[T]:
    """Add at least that many transitions from looping steps; return the endless steps that follow."""
    upcoming = cycle(steps)
    for step in islice(upcoming, loops_to_fill(transitions) * EPISODE_LENGTH):
        add(step)
    return upcoming
