"""Whole runs on compiled envs: small networks against Stable-Baselines3, many envs, and a second core."""

import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.processes import in_fresh_process
from benchmarks.report import Result, at_least, at_most, ratio, speedup
from benchmarks.training.comparing import Run, median_run, runs_by_side, use_cores
from benchmarks.training.scoring import mean_return

SMALL_PPO = {
    "env": {"id": "relive/Pendulum-v1"},
    "system": {"num_envs": 4},
    "agent": {"name": "ppo", "epochs": 2, "batch_size": 256, "activation": "relu", "gamma": 0.9, "learning_rate": 1e-3},
    "train": {"total_timesteps": 300_000, "update_frequency": 4_096},
}
SMALL_SAC = {
    "env": {"id": "relive/Pendulum-v1"},
    "agent": {"name": "sac", "hidden": [64, 64], "batch_size": 100, "learning_starts": 100, "learning_rate": 1e-3},
    "train": {"total_timesteps": 10_000},
}
WIDE_PPO = {
    "env": {"id": "relive/CartPole-v1"},
    "system": {"num_envs": 1_024},
    "agent": {"name": "ppo", "epochs": 1, "batch_size": 4_096},
    "train": {"total_timesteps": 4_000_000, "update_frequency": 32_768},
}
WIDE_SAC = {
    "env": {"id": "relive/Pendulum-v1"},
    "agent": {"name": "sac", "learning_starts": 100},
    "train": {"total_timesteps": 1_100},
}


def train(config: dict[str, Any], seed: int, cores: int, steps: int | None = None) -> Run:
    """Time the training call, which includes loading the kernels, logging and checkpoints, but no evaluation."""
    use_cores(cores)
    from relive import Trainer, load_config

    changes = {"train.seed": seed, "train.eval_episodes": 0} | ({"train.total_timesteps": steps} if steps else {})
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(load_config(config, changes), folder)
        start = time.perf_counter()
        trainer.train()
        seconds = time.perf_counter() - start
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    score = mean_return(trainer.agent.policy.act, config["env"]["id"].removeprefix("relive/"), seed)
    return {"seconds": seconds, "return": score, "megabytes": megabytes}


def train_peer(config: dict[str, Any], seed: int) -> Run:
    """The same on Gymnasium's Pendulum."""
    use_cores(1)
    import torch
    from stable_baselines3 import PPO, SAC
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)
    options = {key: config["agent"][key] for key in ("batch_size", "learning_rate")}
    options |= {"seed": seed, "policy_kwargs": {"net_arch": [64, 64], "activation_fn": torch.nn.ReLU}}
    if config["agent"]["name"] == "ppo":
        model = PPO("MlpPolicy", make_vec_env("Pendulum-v1", 4), n_steps=1_024, n_epochs=2, gamma=0.9, **options)
    else:
        model = SAC("MlpPolicy", make_vec_env("Pendulum-v1", 1), **options)
    start = time.perf_counter()
    model.learn(config["train"]["total_timesteps"])
    seconds = time.perf_counter() - start
    return {
        "seconds": seconds,
        "return": mean_return(lambda obs: model.predict(obs, deterministic=True)[0], "Pendulum-v1", seed),
    }


def median_runs(name: str, config: dict[str, Any], sides: dict[str, Callable[[int], Run]]) -> list[Run]:
    """Return each side's run with the median time."""
    in_fresh_process(train, config, 0, 2, config["train"].get("update_frequency", 200))  # Fills the kernel cache.
    return [median_run(runs) for runs in runs_by_side(name, sides).values()]


def small(name: str, config: dict[str, Any], bar: float) -> list[Result]:
    name += ", our env compiled"
    sides = {"relive": partial(train, config, cores=1), "Stable-Baselines3": partial(train_peer, config)}
    ours, peer = median_runs(name, config, sides)
    return [
        speedup(name, ours["seconds"], {"Stable-Baselines3": peer["seconds"]}, unit="s", bar=bar),
        at_least(f"{name}, our return", ours["return"], unit="return", bar=peer["return"]),
        at_least(f"{name}, Stable-Baselines3's return", peer["return"], unit="return"),
    ]


def second_core(name: str, config: dict[str, Any]) -> tuple[Result, Run]:
    sides = {"one core": partial(train, config, cores=1), "two cores": partial(train, config, cores=2)}
    one, two = median_runs(name, config, sides)
    rates = [config["train"]["total_timesteps"] / each["seconds"] for each in (two, one)]
    return ratio(f"{name}, two cores", rates[0], ("one core", rates[1]), unit="steps/s", bar=1.6), two


def run() -> list[Result]:
    wide, two_cores = second_core("wide-ppo", WIDE_PPO)
    return [
        *small("small-ppo", SMALL_PPO, 50),
        *small("small-sac", SMALL_SAC, 20),
        at_least("wide-ppo", WIDE_PPO["train"]["total_timesteps"] / two_cores["seconds"], unit="steps/s", bar=700_000),
        at_most("wide-ppo, peak memory", two_cores["megabytes"], unit="MB", bar=600),
        wide,
        second_core("SAC 256×256", WIDE_SAC)[0],
    ]
