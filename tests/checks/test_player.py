import numpy as np
from gymnasium import spaces

from relive.checks.player import draw_action
from relive.spaces.masks import MaskReader


def test_random_play_keeps_to_the_mask_in_every_kind_of_choice():
    space = spaces.Tuple([spaces.Box(-1, 1, (2,), np.int32), spaces.Box(0, 1), spaces.Discrete(3, start=5)])
    flags = np.array([1, 0, 0, 0, 0, 1, 0, 1, 0], bool)
    rng = np.random.default_rng(0)
    for _ in range(10):
        action = draw_action(space, MaskReader(space), flags, rng)
        assert space.contains(action)
        assert (action[0].tolist(), action[2]) == ([-1, 1], 6)
