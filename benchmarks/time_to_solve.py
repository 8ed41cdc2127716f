"""From process start until a policy is saved that solves the task: our presets, and the peers at zoo settings.

Every side saves its policy on one schedule, and the clock stands still while the judge scores it.
"""

import math
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from benchmarks.processes import in_fresh_process
from benchmarks.report import Result, speedup
from benchmarks.zoo import ACROBOT_DQN, CARTPOLE_DQN, CARTPOLE_PPO, PENDULUM_SAC, Setting, peer_actor, peer_model

SEEDS = range(5)


@dataclass(frozen=True)
class Task:
    preset: str
    setting: Setting
    bar: float
    interval: int
    """Env steps between two saved policies."""


TASKS = (
    Task("cartpole-dqn", CARTPOLE_DQN, 475, 1_024),
    Task("cartpole-ppo", CARTPOLE_PPO, 475, 1_024),
    Task("acrobot-dqn", ACROBOT_DQN, -100, 2_048),
    Task("pendulum-sac", replace(PENDULUM_SAC, steps=20_000), -200, 512),
)


def run() -> list[Result]:
    return [_compare(task) for task in TASKS]


def _compare(task: Task) -> Result:
    def median(side: str, limit: float = math.inf) -> float:
        """A failure counts as infinite. With most seeds past the limit, the others cannot change the median."""
        times: list[float] = []
        for seed in SEEDS:
            if times.count(math.inf) > len(SEEDS) / 2:
                return math.inf
            # Nor can a run that outlasts the slowest of a majority that has finished.
            majority = sorted(times)[len(SEEDS) // 2 :][:1]
            times.append(in_fresh_process(solve, side, task, seed, min([limit, *majority])))
            print(f"time-to-solve, {task.preset}, {side}, seed {seed}: {times[-1]:.1f} s", file=sys.stderr)
        return statistics.median(times)

    in_fresh_process(solve, "relive", task, 100, math.inf)  # Fills the kernel cache on disk.
    ours, sbx = median("relive"), median("SBX")
    # Only the faster peer counts, so the other's runs stop once they are slower.
    peers = {"SBX": sbx, "Stable-Baselines3": median("Stable-Baselines3", limit=sbx)}
    return speedup(f"time-to-solve, {task.preset}", ours, peers, unit="s", bar=3)


class _Stopwatch:
    def __init__(self, task: Task, seed: int, limit: float) -> None:
        self._task, self._seed, self._limit = task, seed, limit
        self._start = time.perf_counter() - _process_age()
        self.seconds, self.is_over = math.inf, False

    def judge(self, act: Any, env_steps: int) -> None:
        now = time.perf_counter()
        from benchmarks.scoring import mean_return

        task, elapsed = self._task, now - self._start
        if (
            elapsed <= self._limit
            and mean_return(act, task.setting.env, self._seed * 10**6 + env_steps, task.bar) >= task.bar
        ):
            self.seconds = elapsed
        self.is_over = elapsed > self._limit or self.seconds < math.inf
        self._start += time.perf_counter() - now


def solve(side: str, task: Task, seed: int, limit: float) -> float:
    """Return the seconds, or infinity if the steps or `limit` seconds ran out first."""
    watch = _Stopwatch(task, seed, limit)
    with tempfile.TemporaryDirectory() as folder:
        if side == "relive":
            _solve_ours(task, seed, watch, Path(folder))
        else:
            model = peer_model(side, task.setting, seed)

            def on_step(*_: Any) -> bool:
                if model.num_timesteps % task.interval == 0:
                    model.save(Path(folder, "policy"))
                    watch.judge(peer_actor(model), model.num_timesteps)
                return not watch.is_over

            model.learn(task.setting.steps, on_step)
    return watch.seconds


def _solve_ours(task: Task, seed: int, watch: _Stopwatch, folder: Path) -> None:
    from relive import Trainer, load_config
    from relive.train.policies import write_policy

    overrides = {"train.seed": seed, "train.eval_episodes": 0, "train.log_interval": task.interval}
    trainer = Trainer(load_config(task.preset, overrides), folder)
    for report in trainer.steps():
        write_policy(folder / "policy.safetensors", trainer.agents, trainer.config, report.env_steps)
        watch.judge(trainer.agent.policy.act, report.env_steps)
        if watch.is_over:
            break


def _process_age() -> float:
    if hasattr(time, "CLOCK_BOOTTIME"):  # Linux states the boot time in whole seconds only.
        return time.clock_gettime(time.CLOCK_BOOTTIME) - (psutil.Process().create_time() - psutil.boot_time())
    return time.time() - psutil.Process().create_time()
