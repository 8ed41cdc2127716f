"""The time of the training call with identical networks, batch sizes and counts of updates."""

import os
import statistics
import sys
import tempfile
import time

from benchmarks.processes import in_fresh_process
from benchmarks.report import Result, at_most, speedup
from benchmarks.scoring import mean_return
from benchmarks.zoo import CARTPOLE_DQN, CARTPOLE_PPO, PEERS, PENDULUM_SAC, Setting, our_config, peer_actor, peer_model

SEEDS = range(int(os.environ.get("BENCHMARK_SEEDS", 3)))
BARS = ((CARTPOLE_DQN, (4, 2)), (CARTPOLE_PPO, (4, 3)), (PENDULUM_SAC, (1.8, 1)))


def run() -> list[Result]:
    results = []
    for setting, bars in BARS:
        name, runs = f"same-settings, {setting.algorithm}", {side: [] for side in ("relive", *PEERS)}
        for seed in SEEDS:
            for side, found in runs.items():
                found.append(in_fresh_process(train, side, setting, seed))
                print(f"{name}, {side}, seed {seed}: {found[-1]}", file=sys.stderr)
        medians = {
            side: {key: statistics.median(each[key] for each in found) for key in found[0]}
            for side, found in runs.items()
        }
        ours = medians.pop("relive")
        for (peer, theirs), bar in zip(medians.items(), bars, strict=True):
            results.append(speedup(name, ours["seconds"], {peer: theirs["seconds"]}, unit="s", bar=bar))
        returns = {peer: theirs["return"] for peer, theirs in medians.items()}
        results.append(
            Result(
                workload=f"{name}, final policy",
                ours=ours["return"],
                unit="return",
                peers=returns,
                measure="above the better peer",
                value=ours["return"] - max(returns.values()),
                direction=">=",
                bar=0,
            )
        )
        if setting is CARTPOLE_DQN:
            results.append(at_most(f"{name}, replay's share", 100 * ours["replay_share"], unit="%", bar=10))
    return results


def train(side: str, setting: Setting, seed: int) -> dict[str, float]:
    if side != "relive":
        model = peer_model(side, setting, seed)
        start = time.perf_counter()
        model.learn(setting.steps)
        return {"seconds": time.perf_counter() - start, "return": mean_return(peer_actor(model), setting.env, seed)}
    from relive import Trainer

    with tempfile.TemporaryDirectory() as folder:
        # Fills the kernel cache on disk, which an installation does once. Loading it is still timed.
        in_fresh_process(_warm_up, setting)
        trainer = Trainer(our_config(setting, seed), folder)
        start = time.perf_counter()
        metrics = trainer.train().metrics
        seconds = time.perf_counter() - start
    score = mean_return(trainer.agent.policy.act, setting.env, seed)
    return {"seconds": seconds, "return": score, "replay_share": metrics["time/replay"] / metrics["time/total"]}


def _warm_up(setting: Setting) -> None:
    from relive import Trainer, load_config

    with tempfile.TemporaryDirectory() as folder:
        steps = setting.options.get("learning_starts", 0) + 300
        Trainer(load_config(our_config(setting, 0), {"train.total_timesteps": steps}), folder).train()
