"""The CPU time of the training call on one core, with identical networks, batch sizes and counts of updates."""

import tempfile
import time
from dataclasses import replace
from functools import partial

from benchmarks.peers.models import PEERS, Setting, peer_actor, peer_model
from benchmarks.peers.zoo import CARTPOLE_DQN, CARTPOLE_PPO, PENDULUM_SAC, our_config
from benchmarks.processes import in_fresh_process
from benchmarks.report import Result, at_most, speedup
from benchmarks.training.comparing import Run, median_run, runs_by_side, use_cores
from benchmarks.training.scoring import mean_return

BARS = ((CARTPOLE_DQN, (4, 2)), (CARTPOLE_PPO, (4, 3)), (PENDULUM_SAC, (1.8, 1)))


def run() -> list[Result]:
    results = []
    for setting, bars in BARS:
        name = f"same-settings, {setting.algorithm}"
        medians = median_runs(name, setting)
        ours = medians["relive"]
        for peer, bar in zip(PEERS, bars, strict=True):
            results.append(speedup(name, ours["seconds"], {peer: medians[peer]["seconds"]}, unit="s", bar=bar))
        results.append(compare_returns(f"{name}, final policy of those runs", medians))
        if setting is CARTPOLE_DQN:
            results.append(at_most(f"{name}, replay's share", 100 * ours["replay_share"], unit="%", bar=10))
    return results


def median_runs(name: str, setting: Setting) -> dict[str, Run]:
    """Return each side's run with the median time."""
    sides = ("relive", *PEERS)
    for side in sides:
        in_fresh_process(warm_up, setting, side)
    runs = runs_by_side(name, {side: partial(train, side, setting) for side in sides})
    return {side: median_run(runs[side]) for side in sides}


def compare_returns(workload: str, medians: dict[str, Run]) -> Result:
    ours = medians["relive"]["return"]
    peers = {peer: medians[peer]["return"] for peer in PEERS}
    figures = {"ours": ours, "peers": peers, "value": ours - max(peers.values())}
    return Result(workload=workload, unit="return", measure="above the better peer", direction=">=", bar=0, **figures)


def train(side: str, setting: Setting, seed: int) -> Run:
    use_cores(1)
    if side != "relive":
        model = peer_model(side, setting, seed)
        start = time.process_time()
        model.learn(setting.steps)
        seconds = time.process_time() - start
        return {"seconds": seconds, "return": mean_return(peer_actor(model), setting.env, seed)}
    from relive import Trainer

    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(our_config(setting, seed), folder)
        start = time.process_time()
        metrics = trainer.train().metrics
        seconds = time.process_time() - start
    score = mean_return(trainer.agent.policy.act, setting.env, seed)
    return {"seconds": seconds, "return": score, "replay_share": metrics["time/replay"] / metrics["time/total"]}


def warm_up(setting: Setting, side: str = "relive") -> None:
    """Fill the side's cache of compiled code, which an installation does once. Loading from it is still timed."""
    train(side, replace(setting, steps=setting.options.get("learning_starts", 0) + 300), 0)
