"""The CPU time from the start of a process until it first saves a policy that solves the task.

The peers get our presets' settings. Every side has one core and saves its policy at the same steps, and the clock
stands still while a policy is scored. This is less than a user waits for: `commands` measures that.
"""

import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.peers.models import PEERS, Setting, peer_actor, peer_model
from benchmarks.peers.presets import setting_like
from benchmarks.processes import in_fresh_process
from benchmarks.report import Result, speedup
from benchmarks.training.comparing import Run, median_run, runs_by_side, use_cores


@dataclass(frozen=True)
class Task:
    preset: str
    score: float
    """The mean return over 100 fresh episodes that counts as solved."""
    interval: int
    """Env steps between two saved policies."""


TASKS = (
    Task("cartpole-dqn", 475, 1_024),
    Task("cartpole-ppo", 475, 1_024),
    Task("acrobot-dqn", -100, 2_048),
    Task("pendulum-sac", -200, 512),
)


def run() -> list[Result]:
    return [compare("time-to-solve", task, setting_like(task.preset)) for task in TASKS]


def compare(workload: str, task: Task, setting: Setting) -> Result:
    """Time our preset against the peers with `setting`. A run that never solves the task takes infinitely long."""
    name = f"{workload}, {task.preset}"
    sides = ("relive", *PEERS)
    first_policy = replace(task, score=-math.inf)
    for side in sides:
        in_fresh_process(solve, side, first_policy, setting, 100)  # Fills the caches on disk.
    runs = runs_by_side(name, {side: partial(solve, side, task, setting) for side in sides})
    seconds = {side: median_run(runs[side])["seconds"] for side in sides}
    return speedup(name, seconds.pop("relive"), seconds, unit="s", bar=3)


def solve(side: str, task: Task, setting: Setting, seed: int) -> Run:
    """Return the seconds and the env steps up to the first policy that reaches the score."""
    use_cores(1)
    watch = _Stopwatch(task, setting.env, seed)
    with tempfile.TemporaryDirectory() as folder:
        if side == "relive":
            _solve_with_relive(task, seed, watch, Path(folder))
        else:
            _solve_with_peer(side, task, setting, seed, watch, Path(folder))
    return {"seconds": watch.seconds, "env_steps": watch.env_steps}


class _Stopwatch:
    """Counts this process's CPU time, apart from what scoring takes."""

    def __init__(self, task: Task, env_id: str, seed: int) -> None:
        self._task = task
        self._env_id = env_id
        self._seed = seed
        self._scoring_seconds = 0.0
        self.seconds = math.inf
        self.env_steps = 0

    @property
    def is_solved(self) -> bool:
        return self.seconds < math.inf

    def score(self, act: Callable[[Any], Any], env_steps: int) -> None:
        now = time.process_time()
        from benchmarks.training.scoring import mean_return

        self.env_steps = env_steps
        if mean_return(act, self._env_id, self._seed * 10**6 + env_steps, self._task.score) >= self._task.score:
            self.seconds = now - self._scoring_seconds
        self._scoring_seconds += time.process_time() - now


def _solve_with_peer(side: str, task: Task, setting: Setting, seed: int, watch: _Stopwatch, folder: Path) -> None:
    from stable_baselines3.common.callbacks import BaseCallback

    model = peer_model(side, setting, seed)

    def save_and_score() -> None:
        if not watch.is_solved:
            # SBX keeps its weights where a policy's own `save` does not look.
            (model if side == "SBX" else model.policy).save(str(folder / "policy"))
            watch.score(peer_actor(model), model.num_timesteps)

    class Scorer(BaseCallback):
        def _on_rollout_start(self) -> None:
            """By now the model has learned from all of its steps, as ours has at a report."""
            if model.num_timesteps and model.num_timesteps % task.interval == 0:
                save_and_score()

        def _on_step(self) -> bool:
            return not watch.is_solved

    model.learn(setting.steps, Scorer())
    save_and_score()


def _solve_with_relive(task: Task, seed: int, watch: _Stopwatch, folder: Path) -> None:
    from relive import Trainer, load_config
    from relive.runs.policies import write_policy

    overrides = {"train.seed": seed, "train.eval_episodes": 0, "train.log_interval": task.interval}
    trainer = Trainer(load_config(task.preset, overrides), folder)
    for report in trainer.steps():
        write_policy(folder / "policy.safetensors", trainer.agents, trainer.config, report.env_steps)
        watch.score(trainer.agent.policy.act, report.env_steps)
        if watch.is_solved:
            break
