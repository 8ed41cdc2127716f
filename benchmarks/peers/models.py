"""Builds the models of Stable-Baselines3 and SBX, which share one interface."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

PEERS = {"Stable-Baselines3": "stable_baselines3", "SBX": "sbx"}
_JAX_CACHE = Path(__file__).parents[2] / ".jax_cache"


@dataclass(frozen=True)
class Setting:
    """One run of a peer. `options` are the arguments of its algorithm's class."""

    algorithm: str
    env: str
    steps: int
    options: dict[str, Any] = field(default_factory=dict)
    num_envs: int = 1
    final_learning_rate: float | None = None
    """If set, the learning rate falls to it linearly over the run."""
    normalizes_observations: bool = False


def peer_model(peer: str, setting: Setting, seed: int) -> Any:
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.utils import LinearSchedule
    from stable_baselines3.common.vec_env import VecNormalize

    if peer == "SBX":
        _cache_jax_on_disk()
    envs = make_vec_env(setting.env, setting.num_envs)
    if setting.normalizes_observations:
        envs = VecNormalize(envs, norm_reward=False)
    options = dict(setting.options)
    if setting.final_learning_rate is not None:
        options["learning_rate"] = LinearSchedule(options["learning_rate"], setting.final_learning_rate, 1.0)
    algorithm = getattr(import_module(PEERS[peer]), setting.algorithm)
    return algorithm("MlpPolicy", envs, seed=seed, **options)


def peer_actor(model: Any) -> Callable[[np.ndarray], np.ndarray]:
    """Return the model's greedy policy, as a function of a batch of raw observations."""
    normalizer = model.get_vec_normalize_env()
    return lambda obs: model.predict(normalizer.normalize_obs(obs) if normalizer else obs, deterministic=True)[0]


def _cache_jax_on_disk() -> None:
    """Let JAX keep all that it compiles, as Numba does for us."""
    import jax

    jax.config.update("jax_compilation_cache_dir", str(_JAX_CACHE))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
