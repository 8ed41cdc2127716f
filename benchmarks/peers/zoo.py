"""RL Baselines3 Zoo's settings, for Stable-Baselines3, for SBX and for us. What is not listed is SB3's default."""

from typing import Any

from benchmarks.peers.models import Setting

_WIDE = {"policy_kwargs": {"net_arch": [256, 256]}}

CARTPOLE_DQN = Setting(
    "DQN",
    "CartPole-v1",
    50_000,
    {"learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000, "learning_starts": 1_000}
    | {"target_update_interval": 10, "train_freq": 256, "gradient_steps": 128}
    | {"exploration_fraction": 0.16, "exploration_final_eps": 0.04}
    | _WIDE,
)
ACROBOT_DQN = Setting(
    "DQN",
    "Acrobot-v1",
    100_000,
    {"learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000, "learning_starts": 0}
    | {"target_update_interval": 250, "train_freq": 4, "gradient_steps": 4}
    | {"exploration_fraction": 0.12, "exploration_final_eps": 0.1}
    | _WIDE,
)
CARTPOLE_PPO = Setting(
    "PPO",
    "CartPole-v1",
    100_000,
    {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8, "learning_rate": 1e-3},
    num_envs=8,
)
PENDULUM_SAC = Setting("SAC", "Pendulum-v1", 4_000, {"learning_rate": 1e-3})


def our_config(setting: Setting, seed: int) -> dict[str, Any]:
    """The same networks, batches and counts of updates, with everything that the peers lack switched off."""
    given = setting.options
    agent = {"name": setting.algorithm, "learning_rate": given["learning_rate"]}
    agent |= {"normalize_observations": False, "normalize_rewards": False}
    train = {"total_timesteps": setting.steps, "seed": seed, "eval_episodes": 0}
    replay: dict[str, Any] = {}
    if setting.algorithm == "DQN":
        decay = round(given["exploration_fraction"] * setting.steps)
        agent |= {key: given[key] for key in ("batch_size", "learning_starts", "target_update_interval")}
        agent |= {"hidden": [256, 256], "double": False, "dueling": False}
        agent["epsilon"] = {"start": 1, "end": given["exploration_final_eps"], "steps": decay}
        replay = {"buffer_name": "ReplayBuffer", "capacity": given["buffer_size"], "n_step": 1}
        train |= {"update_frequency": given["train_freq"], "gradient_steps": given["gradient_steps"]}
    elif setting.algorithm == "PPO":
        agent |= {key: given[key] for key in ("batch_size", "gamma", "gae_lambda")} | {"epochs": given["n_epochs"]}
        train["update_frequency"] = given["n_steps"] * setting.num_envs
    else:
        agent |= {"learning_starts": 100, "max_grad_norm": None}
    sections = {"agent": agent, "replay": replay, "train": train}
    return {"env": {"id": setting.env}, "system": {"num_envs": setting.num_envs}, **sections}
