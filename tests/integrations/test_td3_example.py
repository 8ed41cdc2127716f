"""An algorithm that is one file outside the package gets everything that a built-in one does.

Its run in a Ray actor is in tests/train/test_combinations.py, which has a cluster.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import gymnasium as gym
import numpy as np
import onnxruntime
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

from relive import Trainer, load_config, load_policy
from relive.remote import GameClient

CUES = np.float32([[-1], [1]])


class Darts(ParallelEnv):
    """Both players see a cue of ±1 and throw once. A throw costs its distance from 3 + cue."""

    metadata = {"name": "darts"}  # noqa: RUF012
    possible_agents = ("left", "right")

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,), np.float32)

    def action_space(self, agent):
        return spaces.Box(1, 5, (1,), np.float32)

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "rng"):
            self.rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.cue = self.rng.choice(CUES)
        return dict.fromkeys(self.agents, self.cue), {agent: {} for agent in self.agents}

    def step(self, actions):
        players, self.agents = self.agents, []
        rewards = {player: reward_of(self.cue, actions[player]) for player in players}
        ends = dict.fromkeys(players, True), dict.fromkeys(players, False)
        return dict.fromkeys(players, self.cue), rewards, *ends, {player: {} for player in players}


class SoloDarts(gym.Env):
    observation_space = Darts().observation_space("left")
    action_space = Darts().action_space("left")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.choice(CUES)
        return self.cue, {}

    def step(self, action):
        return self.cue, reward_of(self.cue, action), True, False, {}


def reward_of(cue, action):
    return -abs(float(action[0] - 3 - cue[0]))


def td3(folder, overrides=None, *, resume=False):
    config = {
        "imports": ["examples.td3"],
        "env": {"id": f"{__name__}:SoloDarts"},
        "system": {"num_envs": 4},
        "agent": {"name": "td3", "hidden": [32], "learning_starts": 200, "learning_rate": 0.01, "noise": 0.3},
        "train": {"total_timesteps": 1_000, "update_frequency": 4, "eval_episodes": 0, "tensorboard": False},
    }
    return Trainer(load_config(config, overrides or {}), folder, resume=resume)


def has_learned(folder):
    return np.allclose(load_policy(folder).act(CUES), 3 + CUES, atol=0.4)


def test_it_learns_on_fused_layers_and_exports(tmp_path, relive, quick_onnx):
    run = td3(tmp_path / "run")
    run.train()
    assert has_learned(tmp_path / "run")
    assert "fused layers" in run.agent.describe_backend()
    relive("export", "run", "policy.onnx")
    (action,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"obs": CUES})
    np.testing.assert_allclose(action, load_policy(tmp_path / "run").act(CUES), atol=1e-4)


def test_it_resumes_with_its_critics_targets_and_buffer(tmp_path):
    first = td3(tmp_path, {"train.total_timesteps": 400})
    first.train()
    resumed = td3(tmp_path, {"agent.noise": 0.2}, resume=True)
    for part in ("policy", "critics", "target_actor", "target_critics", "actor_optimizer", "critic_optimizer"):
        torch.testing.assert_close(getattr(resumed.agent, part).state_dict(), getattr(first.agent, part).state_dict())
    assert len(resumed.agent.buffer) == 400
    resumed.train()
    assert has_learned(tmp_path)


def test_it_learns_in_a_league(tmp_path):
    td3(tmp_path, {"env.id": f"{__name__}:Darts", "league.alternation_steps": 250}).train()
    assert has_learned(tmp_path)


def test_it_learns_from_a_game_over_tcp(tmp_path):
    run = td3(tmp_path, {"server.port": 0, "server.throttle_games": True, "server.max_backlog": 4})
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(run.train)
        with GameClient("127.0.0.1", run.source.port, reconnect_seconds=1) as client, suppress(ConnectionError):
            for cue in np.random.default_rng(0).choice(CUES, 1_000):
                client.step(cue, reward_of(cue, client.reset(cue)), terminated=True)
        training.result(60)
    assert has_learned(tmp_path)
