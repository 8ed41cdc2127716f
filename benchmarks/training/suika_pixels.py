"""The `suika-pixels` preset with three agents, in one env and in four worker processes, while they learn."""

import tempfile

from benchmarks.report import Result, at_least
from relive import Trainer, load_config

STEPS = 2_048
AGENTS = {
    "reinforce": {},
    "dqn": {"agent.learning_starts": 64},
    "ppo": {"train.update_frequency": 512},
}


def run() -> list[Result]:
    return [_train(agent, workers) for agent in AGENTS for workers in (1, 4)]


def _train(agent: str, workers: int) -> Result:
    settings = {"agent.name": agent, "system.num_envs": workers, "env.mode": "async" if workers > 1 else "sync"}
    settings |= {"train.total_timesteps": STEPS, "train.log_interval": STEPS, "train.eval_episodes": 0}
    with tempfile.TemporaryDirectory() as folder:
        metrics = Trainer(load_config("suika-pixels", settings | AGENTS[agent]), folder).train().metrics
    name = f"suika-pixels, {agent}, {workers} envs, {metrics['updates']} updates, {metrics['time/cpu_cores']:.1f} cores"
    return at_least(name, STEPS / metrics["time/total"], unit="drops/s")
