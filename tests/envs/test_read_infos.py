"""A `VectorSource` batches only the entries of `info` that it reads."""

from contextlib import closing

import numpy as np
import pytest

from relive import InputError
from relive.envs import EnvConfig, VectorSource, create_env
from tests.toys import Counter


class Chatty(Counter):
    copies = 0

    def __init__(self, rank=0):
        super().__init__(rank=rank)

    def step(self, action):
        *result, info = super().step(action)
        return *result, info | {"unread": Counted(), **({"action_mask": [1, 1]} if self.episodes > 3 else {})}


class Counted(dict):
    def items(self):
        Chatty.copies += 1
        return super().items()


def stay(obs, env_ids):
    return np.zeros(len(env_ids), np.int64)


def test_unread_entries_are_left_alone_but_a_late_mask_is_noticed():
    envs = create_env(Chatty, 2, mode="sync", config=EnvConfig(isolate=False))
    with closing(VectorSource(envs, info_keys=["time"], log_info=["score"])) as source:
        turns = [source.collect(stay) for _ in range(6)]
        assert [steps.extras["time"].tolist() for steps in turns] == [[1, 1], [2, 2]] * 3
        assert [steps.info["score"].tolist() for steps in turns] == [[0, 0.7]] * 6
        assert Chatty.copies == 0
        with pytest.raises(InputError, match="came with a step but not with the reset"):
            source.collect(stay)
        assert "unread" in envs.step([0, 0])[-1]["final_info"]
        assert Chatty.copies == 2
