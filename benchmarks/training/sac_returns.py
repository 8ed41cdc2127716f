"""SAC's returns at the same settings. The 4,000 steps that are timed end in the middle of learning."""

from dataclasses import replace

from benchmarks.peers.zoo import PENDULUM_SAC
from benchmarks.report import Result
from benchmarks.training.same_settings import compare_returns, median_runs


def run() -> list[Result]:
    name = "sac-returns, 20,000 steps"
    return [compare_returns(name, median_runs(name, replace(PENDULUM_SAC, steps=20_000)))]
