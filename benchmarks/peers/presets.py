"""Gives the peers the settings of one of our presets, as far as they can take them.

Neither has prioritized replay, double Q-learning, a dueling head, or gradient clipping for SAC. SBX's DQN also
keeps its first learning rate and does not clip gradients.
"""

from typing import Any

from benchmarks.peers.models import Setting


def setting_like(preset: str) -> Setting:
    """The preset names DQN, PPO or SAC, with a learning rate that falls linearly over the whole run."""
    from relive import load_config

    config = load_config(preset)
    agent = config.agent
    options = {
        "gamma": agent.gamma,
        "batch_size": agent.batch_size,
        "learning_rate": agent.learning_rate.start,
        "policy_kwargs": {"net_arch": list(agent.hidden)},
    }
    options |= {"dqn": _dqn_options, "ppo": _ppo_options, "sac": _sac_options}[agent.name](config)
    return Setting(
        agent.name.upper(),
        config.env.id,
        config.train.total_timesteps,
        options,
        num_envs=config.system.num_envs,
        final_learning_rate=agent.learning_rate.end,
        normalizes_observations=agent.normalize_observations is True,
    )


def _dqn_options(config: Any) -> dict[str, Any]:
    epsilon = config.agent.epsilon
    return _replay_options(config) | {
        "target_update_interval": config.agent.target_update_interval,
        "exploration_initial_eps": epsilon.start,
        "exploration_final_eps": epsilon.end,
        "exploration_fraction": epsilon.steps / config.train.total_timesteps,
    }


def _sac_options(config: Any) -> dict[str, Any]:
    return _replay_options(config) | {"tau": config.agent.tau, "ent_coef": f"auto_{config.agent.temperature}"}


def _ppo_options(config: Any) -> dict[str, Any]:
    return {
        "n_steps": config.train.update_frequency // config.system.num_envs,
        "n_epochs": config.agent.epochs,
        "gae_lambda": config.agent.gae_lambda,
    }


def _replay_options(config: Any) -> dict[str, Any]:
    # The peers count a step of all envs as one, where we count each env's.
    return {
        "train_freq": 1,
        "gradient_steps": config.system.num_envs * config.train.gradient_steps // config.train.update_frequency,
        "learning_starts": config.agent.learning_starts,
        "buffer_size": config.replay.capacity,
        "n_steps": config.replay.n_step,
    }
