"""Add a step of 16 streams, sample 256 and update their priorities: ours with n=5, the peers with n=1."""

import numpy as np

from benchmarks.checks import check_full, check_transitions
from benchmarks.replay.inputs import ALPHA, BATCH_SIZE, BETA, CAPACITY, fill, looping_errors, looping_steps
from benchmarks.report import Result, speedup
from benchmarks.timing import Call, median_microseconds
from relive.replay import PrioritizedReplayBuffer

N_STEP = 5


def run() -> list[Result]:
    from benchmarks.peers import cpprb, flashbax, rlox, tianshou  # `our_cycle` is also timed without them.

    times = median_microseconds(
        {
            "relive": our_cycle(),
            "rlox": rlox.per_cycle(),
            "cpprb": cpprb.per_cycle(),
            "Tianshou": tianshou.per_cycle(),
            "Flashbax": flashbax.per_cycle(),
        }
    )
    return [speedup(f"per-cycle, n={N_STEP} against n=1", times.pop("relive"), times, unit="µs", bar=5)]


def our_cycle() -> Call:
    buffer = PrioritizedReplayBuffer(CAPACITY, n_step=N_STEP, alpha=ALPHA, beta0=BETA, seed=0)
    steps = fill(lambda step: buffer.add(*step), looping_steps())
    errors = looping_errors(np.float32)

    def cycle() -> object:
        buffer.add(*next(steps))
        batch = buffer.sample(BATCH_SIZE)
        buffer.update_priorities(batch.ids, next(errors))
        return batch

    batch = cycle()
    check_full(len(buffer), CAPACITY)
    check_transitions(batch.obs, batch.next_obs, N_STEP)
    return cycle
