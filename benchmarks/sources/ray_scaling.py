"""Ray actors with an env that waits 10 ms a step, what a step costs the learner, and a kill in the middle of a run."""

import tempfile
import time
import warnings
from functools import partial
from typing import Any

from benchmarks.checks import require
from benchmarks.learning.presets import SEEDS
from benchmarks.report import Result, at_least, ratio
from benchmarks.sources.env_speed import Waiting
from relive import Trainer, load_config
from relive.config.sections import RayConfig
from relive.remote.cluster.ray_session import ray_session
from relive.train.evaluation.stored_run import evaluate_run

SECONDS = 15
_ENDLESS = {"train.total_timesteps": 10**9, "train.eval_episodes": 0, "train.log_interval": 256}


def run() -> list[Result]:
    with ray_session(RayConfig(actors=8)) as ray:
        one, eight = (_measure(actors, 1, partial(Waiting, 0.01), learns=True)["rate"] for actors in (1, 8))
        costs = {envs: _measure(1, envs, None, learns=False) for envs in (1, 16)}
        worst = min(_with_a_kill(ray, seed) for seed in SEEDS)
    return [
        ratio("ray, 8 actors", eight, ("one actor", one), unit="steps/s", bar=6),
        *(
            at_least(f"ray, {envs} envs an actor", x["micros"], unit="µs of the learner a step")
            for envs, x in costs.items()
        ),
        at_least("ray, CartPole", costs[16]["bytes"], unit="bytes a step"),
        at_least("ray, cartpole-dqn with an actor killed, worst of 3", worst, unit="return", bar=475),
    ]


def _measure(actors: int, envs: int, factory: Any, *, learns: bool) -> dict[str, float]:
    config = load_config("cartpole-dqn", _ENDLESS | {"ray.actors": actors, "system.num_envs": actors * envs})
    with tempfile.TemporaryDirectory() as folder, Trainer(config, folder, env=factory) as trainer:
        trainer.control("learning", "on" if learns else "off")
        reports = trainer.steps()
        first = next(report for report in reports if report.env_steps > 1_200)
        start, cpu = time.perf_counter(), time.process_time()
        last = next(report for report in reports if time.perf_counter() - start > SECONDS)
        steps = last.env_steps - first.env_steps
        rate, micros = steps / (time.perf_counter() - start), 1e6 * (time.process_time() - cpu) / steps
        return {"rate": rate, "micros": micros, "bytes": last.metrics["ray/bytes_per_step"]}


def _with_a_kill(ray: Any, seed: int) -> float:
    """The policy is the best one after the kill, since nothing is evaluated before it."""
    config = load_config("cartpole-dqn", {"ray.actors": 2, "train.seed": seed})
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        trainer = Trainer(config, folder)
        reports = trainer.steps()
        require("eval/mean_return" not in next(reports).metrics, "the kill to come before any evaluation")
        ray.kill(trainer.source.actors.slots[0].handle)
        *_, last = reports
        require(last.metrics["ray/restarts"] == 1, "one restart")
        return evaluate_run(folder, episodes=100, seed=seed).mean_return
