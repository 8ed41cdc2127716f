"""SAC's returns at the same settings. The 4,000 steps that are timed end in the middle of learning."""

from dataclasses import replace

from benchmarks.peers.zoo import PENDULUM_SAC
from benchmarks.report import Result
from benchmarks.training.same_settings import compare_returns, median_runs


def run() -> list[Result]:
    return [compare_returns("sac-returns, 20,000 steps", median_runs(replace(PENDULUM_SAC, steps=20_000)))]
