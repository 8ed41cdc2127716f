"""How the time to sample 256 grows from a million transitions to ten million. Needs 3 GB of memory."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.checks import check_full, check_transitions
from benchmarks.replay.inputs import BATCH_SIZE, fill, looping_steps
from benchmarks.report import Result
from benchmarks.timing import Call, median_microseconds
from relive.replay import BaseReplayBuffer, PrioritizedReplayBuffer, ReplayBuffer

SMALL = 10**6
LARGE = 10**7


def run() -> list[Result]:
    return [_growth("uniform", ReplayBuffer, 1), _growth("prioritized, n=5", PrioritizedReplayBuffer, 5)]


def _growth(name: str, kind: Callable[..., BaseReplayBuffer], n_step: int) -> Result:
    times = median_microseconds({"small": _sampler(kind, SMALL, n_step), "large": _sampler(kind, LARGE, n_step)})
    return Result(
        workload=f"sample from 10^7, {name}",
        ours=times["large"],
        unit="µs",
        peers={"from 10^6": times["small"]},
        measure="times as long",
        value=times["large"] / times["small"],
        direction="<=",
        bar=2,
    )


def _sampler(kind: Callable[..., BaseReplayBuffer], capacity: int, n_step: int) -> Call:
    buffer = kind(capacity, n_step=n_step, seed=0)
    fill(lambda step: buffer.add(*step), looping_steps(), capacity)
    check_full(len(buffer), capacity)
    # Uneven priorities, as in training. The uniform buffer ignores them.
    buffer.update_priorities(buffer.ids(), np.random.default_rng(0).standard_normal(capacity, np.float32))
    batch = buffer.sample(BATCH_SIZE)
    check_transitions(batch.obs, batch.next_obs, n_step)
    return partial(buffer.sample, BATCH_SIZE)
