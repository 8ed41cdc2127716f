"""Envs whose best settings, or whose faults, are known."""

import json
import os
import signal
import socket
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch

from relive.core.cores import usable_cores


class Guess(gym.Env):
    """One step, which pays for naming the sign of the observation."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.choice([-1.0, 1.0], 1).astype(np.float32)
        return self.obs, {}

    def step(self, action):
        return self.obs, self.pay(action), True, False, {"cores": usable_cores(), "process": os.getpid() % 2**20}

    def pay(self, action):
        return float(action == (self.obs[0] > 0))


class Pays(Guess):
    """Pays `amount` whatever is done, and `luck` more in a run with seed 0."""

    def __init__(self, amount=0.0, luck=0.0):
        self.amount, self.luck = amount, luck

    def pay(self, action):
        if self.amount == -1:
            raise RuntimeError("the game fell over")
        return self.amount + self.luck * (torch.initial_seed() == 0)


class Moody(Guess):
    """Does something at its 30th step, unless the file `marker` says that some copy has done it."""

    def __init__(self, marker, deed):
        self.marker, self.deed, self.steps = Path(marker), deed, 0

    def pay(self, action):
        self.steps += 1
        if self.steps == 30 and not self.marker.exists():
            self.marker.touch()
            if self.deed == "warn":
                print("chatter")
                warnings.warn("the floor is lava", stacklevel=1)
            elif self.deed == "raise":
                raise RuntimeError("the game fell over")
            else:
                os.kill(os.getpid(), getattr(signal, self.deed))
        return super().pay(action)


class HoldsAPort(Guess):
    """All copies of a process share one port, which no other process can then have."""

    listener = None

    def __init__(self, port):
        if HoldsAPort.listener is None:
            HoldsAPort.listener = socket.create_server(("127.0.0.1", port))


def write_config(game, tune=None, **kwargs):
    """Write a config whose runs take a moment, and return its name."""
    train = {"total_timesteps": 96, "update_frequency": 16, "log_interval": 16, "eval_interval": 32}
    config = {
        "env": {"id": f"{__name__}:{game}", "kwargs": kwargs, "isolate": False},
        "agent": {"name": "ppo", "hidden": [8], "epochs": 2, "batch_size": 16, "fused": False},
        "train": train | {"eval_episodes": 2, "choose_settings": False, "tensorboard": False},
        "tune": tune,
    }
    Path("game.json").write_text(json.dumps(config))
    return "game.json"


def rows_of(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
