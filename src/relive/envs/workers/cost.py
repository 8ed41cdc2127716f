"""Measures what a step costs, and decides from that where the envs should run."""

import statistics
import time
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import psutil

from relive.core import nested
from relive.envs.making.factory import EnvFactory
from relive.envs.making.global_generators import global_generators_restored
from relive.spaces.masks import ACTION_MASK, MaskReader, mask_key

_MAX_STEPS = 25
_BUDGET_SECONDS = 0.05
# What a round trip to one worker adds to a step, and what each byte of observation in shared memory adds to that.
_MESSAGE_SECONDS = 150e-6
_BYTE_SECONDS = 0.3e-9
# Workers take time to start and compete with the learner, so a narrow win is not worth it.
_REQUIRED_GAIN = 1.3


class StepCost(NamedTuple):
    """Of one step of one env."""

    busy_seconds: float
    waiting_seconds: float
    observation_bytes: int


def measure_step(factory: EnvFactory, rank: int) -> StepCost | None:
    """Time a few random steps of a spare env, which is closed again. None if it refuses them."""
    with global_generators_restored(), closing(factory(rank)) as env:
        try:
            return time_steps(env)
        except Exception:
            # Random actions may be illegal here. A real fault shows again in the real run.
            return None


def count_workers(cost: StepCost | None, num_envs: int, cores: int) -> int:
    """Envs that wait overlap only in a process each. For the others, one process a core is enough."""
    if cost is None or cost.waiting_seconds > max(2 * _MESSAGE_SECONDS, 0.25 * cost.busy_seconds):
        return num_envs
    return min(num_envs, cores)


def workers_pay(cost: StepCost | None, num_envs: int, cores: int) -> bool:
    """Predict whether a step of all envs is clearly faster in workers than in this process."""
    if cost is None:
        return False
    workers = count_workers(cost, num_envs, cores)
    seconds = cost.busy_seconds + cost.waiting_seconds
    stepping = max(seconds * -(-num_envs // workers), cost.busy_seconds * num_envs / cores)
    messages = workers * _MESSAGE_SECONDS + num_envs * cost.observation_bytes * _BYTE_SECONDS
    return num_envs * seconds > _REQUIRED_GAIN * (stepping + messages)


def time_steps(env: gym.Env[Any, Any]) -> StepCost:
    """Reset the env, and time a few random steps."""
    obs, info = env.reset(seed=0)
    size = sum(np.asarray(leaf).nbytes for _, leaf in nested.named_leaves(obs, "obs"))
    elapsed: list[float] = []
    busy: list[float] = []
    slept: list[bool] = []
    while len(busy) < 3 or (len(busy) < _MAX_STEPS and sum(elapsed[1:]) < _BUDGET_SECONDS):
        action = random_action(env.action_space, obs, info)
        sleeps = _sleeps()
        wall = time.perf_counter()
        processor = time.thread_time()
        obs, _, terminated, truncated, info = env.step(action)
        busy.append(time.thread_time() - processor)
        elapsed.append(time.perf_counter() - wall)
        slept.append(_sleeps() > sleeps)
        if terminated or truncated:
            obs, info = env.reset()
    # The first step pays for checkers and lazy imports.
    return StepCost(*_split_time(elapsed[1:], busy[1:], slept[1:]), size)


def _split_time(elapsed: list[float], busy: list[float], slept: list[bool]) -> tuple[float, float]:
    """Return the seconds that a typical step computes and waits."""
    seconds = statistics.median_low(elapsed)
    # On a busy machine a step is also held up by other programs, and more workers would not help with that.
    waits = statistics.median_low(slept)
    if min(busy) > 0:
        busy_seconds = statistics.median_low(busy)
    else:
        # Windows counts processor time in ticks of 15.6 ms, so only the sum over all steps means anything.
        busy_seconds = seconds * min(1.0, sum(busy) / sum(elapsed)) if waits else seconds
    return busy_seconds, max(0.0, seconds - busy_seconds) if waits else 0.0


def _sleeps() -> int:
    return psutil.Process().num_ctx_switches().voluntary


def random_action(space: gym.Space[Any], obs: Any, info: dict[str, Any]) -> Any:
    """Sample an action, a legal one where the env gives a mask."""
    key = mask_key(info)
    mask = info[key] if key else obs.get(ACTION_MASK) if isinstance(obs, dict) else None
    if mask is None or not isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        return space.sample()
    reader = MaskReader(space)
    legal = reader.read(mask)
    weights = space.np_random.random(reader.size) * legal
    choices = np.array([weights[columns].argmax() for columns in reader.columns], space.dtype)
    return space.start + choices.reshape(space.shape)
