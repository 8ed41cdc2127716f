"""Collection alone on Connect Four, in 16 games with a 2×128 MLP: 12 opponents against one."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack

from benchmarks.checks import require
from benchmarks.report import Result, at_most, ratio
from benchmarks.timing import median_microseconds
from relive import Trainer, load_config
from relive.train.assembly import limited_threads

GAMES, OPPONENTS, ALTERNATION = 16, 12, 320
BARS = {"per_env": 0.9, "per_episode": 0.8}
_CONFIG = {
    "env": {"id": "connect_four_v3"},
    "system": {"num_envs": GAMES, "threads": 1},
    "agent": {"name": "ppo", "convolutions": False, "hidden": [128, 128]},
    "league": {"pool_size": OPPONENTS, "alternation_steps": ALTERNATION},
    "train": {"total_timesteps": OPPONENTS * ALTERNATION, "update_frequency": 128, "eval_episodes": 0},
}


def run() -> list[Result]:
    with ExitStack() as resources, limited_threads(1):
        trainers = {name: _with_a_pool(name, resources) for name in ("single", *BARS)}
        times = median_microseconds({name: _collecting(each) for name, each in trainers.items()}, turn_seconds=0.2)
        reads = max(trainer.source.snapshots.reads for trainer in trainers.values())
    rates = {name: 1e6 * GAMES / each for name, each in times.items()}
    single = ("one opponent", rates["single"])
    return [
        *(ratio(f"league, {name}", rates[name], single, unit="moves/s", bar=bar) for name, bar in BARS.items()),
        at_most("league, one alternation from a cold cache", reads / OPPONENTS, unit="reads a snapshot", bar=1),
    ]


def _with_a_pool(assignment: str, resources: ExitStack) -> Trainer:
    """Resumed, so that the opponents come from disk."""
    folder = resources.enter_context(tempfile.TemporaryDirectory())
    config = load_config(_CONFIG, {"league.assignment": assignment})
    Trainer(config, folder).train()
    trainer = resources.enter_context(Trainer(config, folder, resume=True))
    plan = trainer.source.plan
    require(len(set(plan.dealt or plan.probabilities)) == (1 if assignment == "single" else OPPONENTS), "a full pool")
    return trainer


def _collecting(trainer: Trainer) -> Callable[[], object]:
    act = trainer.agent.policy.act
    return lambda: trainer.source.games.collect(lambda obs, env_ids: act(obs, deterministic=False, env_ids=env_ids))
