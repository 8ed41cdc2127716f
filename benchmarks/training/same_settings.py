"""The time of the training call with identical networks, batch sizes and counts of updates."""

import os
import statistics
import sys
import tempfile
import time

from benchmarks.peers.zoo import (
    CARTPOLE_DQN,
    CARTPOLE_PPO,
    PEERS,
    PENDULUM_SAC,
    Setting,
    our_config,
    peer_actor,
    peer_model,
)
from benchmarks.processes import in_fresh_process
from benchmarks.report import Result, at_most, speedup
from benchmarks.training.scoring import mean_return

SEEDS = range(int(os.environ.get("BENCHMARK_SEEDS", 3)))
BARS = ((CARTPOLE_DQN, (4, 2)), (CARTPOLE_PPO, (4, 3)), (PENDULUM_SAC, (1.8, 1)))


def run() -> list[Result]:
    results = []
    for setting, bars in BARS:
        name, medians = f"same-settings, {setting.algorithm}", median_runs(setting)
        ours = medians["relive"]
        for peer, bar in zip(PEERS, bars, strict=True):
            results.append(speedup(name, ours["seconds"], {peer: medians[peer]["seconds"]}, unit="s", bar=bar))
        if setting is not PENDULUM_SAC:
            results.append(compare_returns(f"{name}, final policy", medians))
        if setting is CARTPOLE_DQN:
            results.append(at_most(f"{name}, replay's share", 100 * ours["replay_share"], unit="%", bar=10))
    return results


def median_runs(setting: Setting) -> dict[str, dict[str, float]]:
    """Return the medians over the seeds of what `train` measures, by side. The sides take turns."""
    # Fills the kernel cache on disk, which an installation does once. Loading it is still timed.
    in_fresh_process(warm_up, setting)
    runs = {side: [] for side in ("relive", *PEERS)}
    for seed in SEEDS:
        for side, found in runs.items():
            found.append(in_fresh_process(train, side, setting, seed))
            print(f"{setting.algorithm}, {side}, seed {seed}: {found[-1]}", file=sys.stderr)
    return {
        side: {key: statistics.median(each[key] for each in found) for key in found[0]} for side, found in runs.items()
    }


def compare_returns(workload: str, medians: dict[str, dict[str, float]]) -> Result:
    ours, peers = medians["relive"]["return"], {peer: medians[peer]["return"] for peer in PEERS}
    figures = {"ours": ours, "peers": peers, "value": ours - max(peers.values())}
    return Result(workload=workload, unit="return", measure="above the better peer", direction=">=", bar=0, **figures)


def train(side: str, setting: Setting, seed: int) -> dict[str, float]:
    if side != "relive":
        model = peer_model(side, setting, seed)
        start = time.perf_counter()
        model.learn(setting.steps)
        return {"seconds": time.perf_counter() - start, "return": mean_return(peer_actor(model), setting.env, seed)}
    from relive import Trainer

    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(our_config(setting, seed), folder)
        start = time.perf_counter()
        metrics = trainer.train().metrics
        seconds = time.perf_counter() - start
    score = mean_return(trainer.agent.policy.act, setting.env, seed)
    return {"seconds": seconds, "return": score, "replay_share": metrics["time/replay"] / metrics["time/total"]}


def warm_up(setting: Setting) -> None:
    from relive import Trainer, load_config

    with tempfile.TemporaryDirectory() as folder:
        steps = setting.options.get("learning_starts", 0) + 300
        Trainer(load_config(our_config(setting, 0), {"train.total_timesteps": steps}), folder).train()
