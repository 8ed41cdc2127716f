"""From process start until a policy is saved that solves the task: our presets, and the peers at zoo settings.

Every side saves its policy on one schedule, and the clock stands still while the judge scores it.
"""

import math
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import psutil

from benchmarks.peers.zoo import ACROBOT_DQN, CARTPOLE_DQN, CARTPOLE_PPO, PENDULUM_SAC, Setting, peer_actor, peer_model
from benchmarks.processes import in_fresh_process
from benchmarks.report import Result, speedup

SEEDS = range(5)


@dataclass(frozen=True)
class Task:
    preset: str
    setting: Setting
    bar: float
    interval: int
    """Env steps between two saved policies."""
    peers: tuple[str, str] = ("SBX", "Stable-Baselines3")
    """The one that is likely to be faster goes first, which only shortens the benchmark."""


TASKS = (
    Task("cartpole-dqn", CARTPOLE_DQN, 475, 1_024),
    Task("cartpole-ppo", CARTPOLE_PPO, 475, 1_024, ("Stable-Baselines3", "SBX")),
    Task("acrobot-dqn", ACROBOT_DQN, -100, 2_048),
    Task("pendulum-sac", replace(PENDULUM_SAC, steps=20_000), -200, 512),
)


class Outcome(NamedTuple):
    seconds: float
    ending: Literal["solved", "failed", "stopped"]
    """A run fails when its steps run out. It is stopped once it can no longer change the result."""

    @property
    def time_to_solve(self) -> float:
        return math.inf if self.ending == "failed" else self.seconds


def run() -> list[Result]:
    return [_compare(task) for task in TASKS]


def _compare(task: Task) -> Result:
    in_fresh_process(solve, "relive", task, 100, math.inf)  # Fills the kernel cache on disk.
    (ours, our_failures), peers, limit = _median_run("relive", task, math.inf), {}, math.inf
    for side in task.peers:
        median, failures = _median_run(side, task, limit)
        # A peer that has not solved the task is credited with the time that it was given.
        peers[f"{side} ({'' if median.ending == 'solved' else 'at least; '}{failures} failed)"] = median.seconds
        limit = min(limit, median.time_to_solve)  # Only the faster peer counts.
    workload = f"time-to-solve, {task.preset} ({our_failures} failed)"
    return speedup(workload, ours.time_to_solve, peers, unit="s", bar=3)


def _median_run(side: str, task: Task, limit: float) -> tuple[Outcome, int]:
    """Return the median run, and how many failed."""
    runs, middle = list[Outcome](), len(SEEDS) // 2
    for seed in SEEDS:
        # A run that outlasts a majority cannot change the median. Ours go on, so that every failure counts.
        majority = runs[middle].time_to_solve if len(runs) > middle and side != "relive" else math.inf
        outcome = in_fresh_process(solve, side, task, seed, min(limit, majority))
        print(f"{task.preset}, {side}, seed {seed}: {outcome.ending} at {outcome.seconds:.2f} s", file=sys.stderr)
        runs = sorted([*runs, outcome], key=lambda each: (each.time_to_solve, each.seconds))
        if sum(each.time_to_solve > limit for each in runs) > middle:  # Slower than the other peer, whatever follows.
            return Outcome(limit, "stopped"), sum(each.ending == "failed" for each in runs)
    return runs[middle], sum(each.ending == "failed" for each in runs)


class _Stopwatch:
    def __init__(self, task: Task, seed: int, limit: float) -> None:
        self._task, self._seed, self._limit = task, seed, limit
        self._start = time.perf_counter() - _process_age()
        self.outcome, self.is_over = Outcome(0.0, "failed"), False

    def judge(self, act: Any, env_steps: int) -> None:
        now = time.perf_counter()
        from benchmarks.training.scoring import mean_return

        task, elapsed = self._task, now - self._start
        if elapsed > self._limit:
            self.outcome = Outcome(elapsed, "stopped")
        else:
            score = mean_return(act, task.setting.env, self._seed * 10**6 + env_steps, task.bar)
            self.outcome = Outcome(elapsed, "solved" if score >= task.bar else "failed")
        self.is_over = self.outcome.ending != "failed"
        self._start += time.perf_counter() - now


def solve(side: str, task: Task, seed: int, limit: float) -> Outcome:
    watch = _Stopwatch(task, seed, limit)
    with tempfile.TemporaryDirectory() as folder:
        if side == "relive":
            _solve_ours(task, seed, watch, Path(folder))
        else:
            _solve_with_peer(side, task, seed, watch, Path(folder))
    return watch.outcome


def _solve_with_peer(side: str, task: Task, seed: int, watch: _Stopwatch, folder: Path) -> None:
    from stable_baselines3.common.callbacks import BaseCallback

    model = peer_model(side, task.setting, seed)

    def save_and_judge() -> None:
        if not watch.is_over:
            # SBX keeps its weights where a policy's own `save` does not look.
            (model if side == "SBX" else model.policy).save(str(folder / "policy"))
            watch.judge(peer_actor(model), model.num_timesteps)

    class Judge(BaseCallback):
        def _on_rollout_start(self) -> None:
            """By now the model has learned from all of its steps, as ours has at a report."""
            if model.num_timesteps and model.num_timesteps % task.interval == 0:
                save_and_judge()

        def _on_step(self) -> bool:
            return not watch.is_over

    model.learn(task.setting.steps, Judge())
    save_and_judge()


def _solve_ours(task: Task, seed: int, watch: _Stopwatch, folder: Path) -> None:
    from relive import Trainer, load_config
    from relive.runs.policies import write_policy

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
