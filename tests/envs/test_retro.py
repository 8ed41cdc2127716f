"""stable-retro's games, on the one that it bundles."""

from contextlib import closing

import numpy as np
import pytest

from relive import InputError, create_env
from relive.envs.retro import RetroGame

GAME = "Airstriker-Genesis-v0"


def test_copies_get_a_process_each_without_a_trial_or_a_warning(recwarn):
    with closing(create_env("airstriker-genesis", 2, seed=0)) as envs:
        obs, _ = envs.reset()
        assert envs.metadata["relive_isolated"]
        assert (obs.shape, obs.dtype) == ((2, 4, 48, 64), np.uint8)
        names = envs.get_attr("action_names")[0]
        assert len(names) == 9 * 7
        assert {"", "B+UP+LEFT"} <= set(names)
        for _ in range(5):
            obs = envs.step(np.array([names.index("LEFT"), names.index("RIGHT")]))[0]
    left, right = (np.average(np.arange(64), weights=frames[-1, -10:].sum(0)) for frames in obs)
    assert left < 26 < 38 < right, "each ship has gone its own way"
    assert not recwarn.list


def test_a_turbo_button_keeps_firing_and_a_lost_life_ends_an_episode_but_not_the_game():
    with closing(RetroGame(GAME, ["b"], turbo=["B"], frame_skip=12, life_loss_info=True)) as env:
        env.reset(seed=0)
        total, terminated = 0, False
        while not terminated:
            _, reward, terminated, _, info = env.step(0)
            total += reward
        assert info["lives"] == 2
        assert total == info["score"] > 0
        assert env.reset()[1] == info
        assert env.reset()[1]["lives"] == 3


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"game": "1942-Nes-v0"}, "no ROM of 1942-Nes-v0"),
        ({"actions": ["LEFT+FIRE"]}, "no button 'FIRE'"),
        ({"actions": "LEFT"}, "expected a list"),
        ({"state": "Level7"}, "Did you mean 'Level1'"),
        ({"scenario": "missing.json"}, "scenario"),
        ({"turbo": ["B"], "frame_skip": 1}, "frame_skip"),
        ({"size": 84}, "height, width"),
    ],
)
def test_bad_arguments_are_refused(kwargs, message):
    with pytest.raises(InputError, match=message):
        RetroGame(**{"game": GAME} | kwargs)
