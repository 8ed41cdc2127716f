"""Stable-Baselines3's buffer."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from benchmarks.checks import check_full, check_transitions
from benchmarks.replay.inputs import ACTIONS, BATCH_SIZE, CAPACITY, OBS_SIZE, STREAMS, fill, looping_steps
from benchmarks.timing import Call


def uniform_cycle() -> Call:
    spaces = Box(-np.inf, np.inf, (OBS_SIZE,), np.float32), Discrete(ACTIONS)
    # The workload has no time limits, so the buffer is spared its Python loop over infos.
    buffer = ReplayBuffer(CAPACITY, *spaces, device="cpu", n_envs=STREAMS, handle_timeout_termination=False)
    arguments = [(s.obs, s.next_obs, s.action, s.reward, s.terminated, []) for s in looping_steps()]
    steps = fill(lambda step: buffer.add(*step), arguments)

    def cycle() -> ReplayBufferSamples:
        buffer.add(*next(steps))
        return buffer.sample(BATCH_SIZE)

    batch = cycle()
    check_full(buffer.size() * STREAMS, CAPACITY)
    check_transitions(batch.observations, batch.next_observations)
    return cycle
