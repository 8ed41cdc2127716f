"""What to say about a config key that is not known where it stands."""

from collections.abc import Collection, Iterable, Sequence

from relive.agents import POLICY_REGISTRY, get_policy_cfg_class, get_policy_class
from relive.config.schema import Config, section_class
from relive.core.errors import suggest
from relive.replay import BUFFER_REGISTRY
from relive.replay.registry import buffer_arguments

_ROLLOUT = "train.update_frequency, which is summed over the envs"
_OUR_KEYS = {
    "env.id": "env_id env_name environment",
    "env.kwargs": "env_kwargs env_config",
    "env.wrappers": "env_wrapper",
    "system.num_envs": "n_envs num_env_runners num_rollout_workers num_envs_per_env_runner num_envs_per_worker",
    "system.device": "cuda num_gpus",
    "train.total_timesteps": "n_timesteps timesteps total_steps timesteps_total",
    "train.max_seconds": "minutes seconds max_minutes max_time time_limit time_budget_s time_total_s",
    "train.eval_interval": "eval_freq evaluation_interval",
    "train.eval_episodes": "n_eval_episodes evaluation_duration",
    "train.checkpoint_interval": "save_freq checkpoint_freq checkpoint_frequency",
    "train.tensorboard": "tensorboard_log",
    _ROLLOUT: "train_freq train_frequency num_steps rollout_fragment_length",
    "agent.name": "algo algorithm",
    "agent.gamma": "discount discount_factor",
    "agent.learning_rate": "lr policy_lr q_lr actor_lr critic_lr",
    "agent.learning_rate: {start, end, steps}": "anneal_lr lr_schedule",
    "agent.hidden": "net_arch fcnet_hiddens hidden_sizes hiddens",
    "agent.hidden and agent.activation": "policy_kwargs",
    "agent.activation": "activation_fn fcnet_activation",
    "agent.max_grad_norm": "grad_clip",
    "agent.normalize_observations": "normalize norm_obs observation_filter",
    "agent.reward_clip": "clip_reward clip_rewards",
    "agent.batch_size": "minibatch_size sgd_minibatch_size",
    "agent.batch_size, the size of each": "num_minibatches nminibatches",
    "agent.epochs": "n_epochs update_epochs num_epochs num_sgd_iter noptepochs",
    "agent.clip_range": "clip_coef clip_param cliprange",
    "agent.gae_lambda": "lambda lambda_ lam",
    "agent.value_weight": "vf_coef vf_loss_coeff",
    "agent.normalize_advantages": "normalize_advantage norm_adv",
    "agent.initial_log_std": "log_std_init",
    "agent.learning_starts": "num_steps_sampled_before_learning_starts",
    "agent.target_update_interval": "target_network_frequency target_network_update_freq",
    "agent.double": "double_q",
    "agent.epsilon.start": "exploration_initial_eps start_e",
    "agent.epsilon.end": "exploration_final_eps end_e",
    "agent.epsilon.steps, a number of steps": "exploration_fraction",
    "agent.temperature": "initial_alpha",
    "agent.learn_temperature": "autotune",
    "agent.actor_interval": "policy_frequency",
    "replay.capacity": "buffer_size replay_buffer_size memory_size",
    "replay.buffer_name": "replay_buffer_class prioritized_replay",
    "replay.alpha": "prioritized_replay_alpha",
    "the section `replay`": "replay_buffer_kwargs replay_buffer_config",
}
"""Each key of ours, with its names in Stable-Baselines3, CleanRL and RLlib."""


def hint(path: Sequence[str], known: Collection[str], agent: str) -> str:
    """Return advice on the unknown key at `path`, beside which only the `known` keys may stand."""
    key = path[-1].lower().replace("-", "_")
    if len(path) > 2 or key in known:
        return suggest(key, known)
    if ours := _translated(key, agent):
        return f"Here that is {ours}."
    if homes := [f"{section}.{key}" for section, keys in _keys_by_section(agent) if key in keys and section != path[0]]:
        return f"Did you mean {' or '.join(homes)}?"
    if len(path) == 2 and key in Config.model_fields:
        return f"`{key}` belongs at the top level."
    owners = [name for name in POLICY_REGISTRY if key in get_policy_cfg_class(name).model_fields]
    return f"It is a key of the agents {', '.join(sorted(owners))}." if owners else suggest(key, known)


def _translated(key: str, agent: str) -> str | None:
    """A few names mean one thing for some algorithms and another for the rest."""
    has_buffer = get_policy_class(agent).default_replay is not None
    has_temperature = "temperature" in get_policy_cfg_class(agent).model_fields
    if key == "n_steps":
        return f"replay.n_step. PPO's n_steps is {_ROLLOUT}" if has_buffer else _ROLLOUT
    if key == "train_batch_size":
        return "agent.batch_size" if has_buffer else _ROLLOUT
    if key in ("ent_coef", "entropy_coeff", "entropy_coef") or (key == "alpha" and has_temperature):
        return "agent.temperature" if has_temperature else "agent.entropy_weight"
    return next((ours for ours, theirs in _OUR_KEYS.items() if key in theirs.split()), None)


def _keys_by_section(agent: str) -> Iterable[tuple[str, Collection[str]]]:
    for section, field in Config.model_fields.items():
        if model := get_policy_cfg_class(agent) if section == "agent" else section_class(field.annotation):
            yield section, model.model_fields.keys() - {"replay"}
    arguments = {key for buffer in BUFFER_REGISTRY.values() for key in buffer_arguments(buffer)}
    yield "replay", {"buffer_name", *arguments} - {"gamma", "device", "seed", "reward_scale", "reward_clip"}
