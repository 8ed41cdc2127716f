"""Add a step of 16 streams and sample 256 transitions, without priorities."""

from benchmarks.checks import check_full, check_transitions
from benchmarks.peers import cpprb, rlox, stable_baselines3, torchrl
from benchmarks.replay.inputs import BATCH_SIZE, CAPACITY, fill, looping_steps
from benchmarks.report import Result, speedup
from benchmarks.timing import Call, median_microseconds
from relive.replay import ReplayBuffer


def run() -> list[Result]:
    times = median_microseconds(
        {
            "relive": _ours(),
            "rlox": rlox.uniform_cycle(),
            "cpprb": cpprb.uniform_cycle(),
            "Stable-Baselines3": stable_baselines3.uniform_cycle(),
            "TorchRL": torchrl.uniform_cycle(),
        }
    )
    return [speedup("uniform-cycle", times.pop("relive"), times, unit="µs", bar=2.5)]


def _ours() -> Call:
    buffer = ReplayBuffer(CAPACITY, seed=0)
    steps = fill(lambda step: buffer.add(*step), looping_steps())

    def cycle() -> object:
        buffer.add(*next(steps))
        return buffer.sample(BATCH_SIZE)

    batch = cycle()
    check_full(len(buffer), CAPACITY)
    check_transitions(batch.obs, batch.next_obs)
    return cycle
