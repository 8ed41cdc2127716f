"""Sample 256 pairs of an observation and a later one of the same trajectory."""

from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.checks import check_full, require
from benchmarks.replay.inputs import ACTIONS, BATCH_SIZE, OBS_SIZE
from benchmarks.replay.pair_baselines import SearchingSampler, compiled_scan, padded_search, per_sample_loop
from benchmarks.report import Result, speedup
from benchmarks.timing import Call, median_microseconds
from relive.replay import EpisodicReplayBuffer

OBSERVATIONS = 10**6
DISCOUNT = 0.9
LOOP, PADDED, SCAN = "per-sample loop", "padded search", "compiled scan"


class Rows(NamedTuple):
    """Arrays [row, time, ...]. Element 0 of an observation is its position among them all."""

    obs: np.ndarray
    actions: np.ndarray
    terminals: np.ndarray


def run() -> list[Result]:
    short = _rows(row_length=1_000, trajectory_length=100)
    long = _rows(row_length=10_000, trajectory_length=10_000)
    searches = {LOOP: per_sample_loop, PADDED: padded_search, SCAN: compiled_scan}
    sides = {name: _checked(SearchingSampler(search, *short), short) for name, search in searches.items()}
    times = median_microseconds(sides | {"short": _ours(short), "long": _ours(long)})
    ours, ours_long = times["short"], times["long"]
    return [
        speedup("future-pairs", ours, {LOOP: times[LOOP]}, unit="µs", bar=25),
        speedup("future-pairs", ours, {SCAN: times[SCAN], PADDED: times[PADDED]}, unit="µs", bar=5),
        Result(
            workload="future-pairs, trajectories of 10,000",
            ours=ours_long,
            unit="µs",
            peers={"of 100": ours},
            measure="times apart",
            value=max(ours_long / ours, ours / ours_long),
            direction="<=",
            bar=1.5,
        ),
    ]


def _rows(row_length: int, trajectory_length: int) -> Rows:
    rng = np.random.default_rng(0)
    positions = np.arange(OBSERVATIONS).reshape(-1, row_length)
    obs = rng.random((*positions.shape, OBS_SIZE), np.float32)
    obs[..., 0] = positions
    return Rows(obs, rng.integers(ACTIONS, size=positions.shape), (positions + 1) % trajectory_length == 0)


def _ours(rows: Rows) -> Call:
    count, length = rows.terminals.shape
    buffer = EpisodicReplayBuffer(max_episodes=count, max_episode_length=length, seed=0)
    for obs, actions, terminals in zip(*rows, strict=True):
        buffer.add_episode({"obs": obs, "actions": actions, "terminals": terminals})
    check_full(len(buffer), np.count_nonzero(~rows.terminals))
    return _checked(buffer, rows)


def _checked(sampler: EpisodicReplayBuffer | SearchingSampler, rows: Rows) -> Call:
    batch = sampler.sample(BATCH_SIZE, DISCOUNT)
    require(batch.obs.shape == batch.next_obs.shape == (BATCH_SIZE, OBS_SIZE), f"{BATCH_SIZE} pairs")
    starts, futures = batch.obs[:, 0].astype(np.int64), batch.next_obs[:, 0].astype(np.int64)
    ends = np.flatnonzero(rows.terminals)
    require(np.array_equal(futures - starts, batch.offset), "next_obs `offset` steps after obs")
    require(np.array_equal(ends.searchsorted(starts), ends.searchsorted(futures)), "pairs in one trajectory")
    require(np.array_equal(batch.action, rows.actions.take(starts)), "the action taken at obs")
    require(0.5 < batch.offset.mean() * (1 - DISCOUNT) < 1.5, "a mean offset near 1 / (1 - discount)")
    return partial(sampler.sample, BATCH_SIZE, DISCOUNT)
