import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from relive.integrations.sb3 import SB3ReplayBuffer


@pytest.mark.parametrize("n_envs", [1, 3, 16])
def test_pos_and_full_are_those_of_stable_baselines3(n_envs):
    arguments = (10, spaces.Box(0, 1, (2,)), spaces.Discrete(2), "cpu", n_envs)
    ours, theirs = SB3ReplayBuffer(*arguments), ReplayBuffer(*arguments)
    obs, zeros = np.zeros((n_envs, 2), np.float32), np.zeros(n_envs)
    for step in range(30):
        for buffer in (ours, theirs):
            if step == 25:
                buffer.reset()
            buffer.add(obs, obs, zeros, zeros, zeros, [{}] * n_envs)
        assert (ours.pos, ours.full) == (theirs.pos, theirs.full)
