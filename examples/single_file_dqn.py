"""DQN on CartPole in one file. Only the buffer comes from relive.

Run it with `python examples/single_file_dqn.py [steps]`.
"""

import copy
import sys

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from relive.replay import PrioritizedReplayBuffer


def train(steps: int = 30_000, seed: int = 0) -> list[float]:
    """Return the return of each episode."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    rng, env = np.random.default_rng(seed), gym.make("CartPole-v1")
    online = nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
    target, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters(), 1e-3)
    buffer = PrioritizedReplayBuffer(50_000, n_step=5, gamma=0.99, beta_steps=steps, device="cpu", seed=seed)

    obs, _ = env.reset(seed=seed)
    returns, running = [], 0.0
    for step in range(1, steps + 1):
        explores = rng.random() < max(0.02, 1 - step / 5_000)
        action = int(rng.integers(2) if explores else online(torch.from_numpy(obs)).argmax())
        next_obs, reward, terminated, truncated, _ = env.step(action)
        buffer.add_step(obs, action, reward, next_obs, terminated, truncated)
        obs, running = next_obs, running + reward
        if terminated or truncated:
            returns.append(running)
            (obs, _), running = env.reset(), 0.0

        if step % 4 == 0 and buffer.ready(500):
            batch = buffer.sample(128)
            with torch.no_grad():
                best = online(batch.next_obs).argmax(1, keepdim=True)
                # `discount` already knows about termination, time limits and short windows.
                wanted = batch.reward + batch.discount * target(batch.next_obs).gather(1, best)[:, 0]
            q = online(batch.obs).gather(1, batch.action[:, None])[:, 0]
            optimizer.zero_grad()
            (batch.weight * nn.functional.huber_loss(q, wanted, reduction="none")).mean().backward()
            optimizer.step()
            buffer.update_priorities(batch.ids, wanted - q)
        if step % 200 == 0:
            target.load_state_dict(online.state_dict())
        if step % 2_000 == 0:
            print(f"{step:6} steps, last 10 episodes: {np.mean(returns[-10:]):.0f}")
    return returns


if __name__ == "__main__":
    train(*map(int, sys.argv[1:]))
