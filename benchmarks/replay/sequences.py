"""Sample 64 windows of 80 steps.

The sides treat an episode's end differently: Flashbax reads on into the next episode, TorchRL draws
only windows that fit, and we mask the rest. Only ours also returns the 81st observation.
"""

from functools import partial

from benchmarks.checks import check_full, check_windows
from benchmarks.peers import flashbax, torchrl
from benchmarks.replay.inputs import CAPACITY, WINDOW_LENGTH, WINDOWS, fill, looping_steps
from benchmarks.report import Result, speedup
from benchmarks.timing import Call, median_microseconds
from relive.replay import SequenceReplayBuffer


def run() -> list[Result]:
    times = median_microseconds({"relive": _ours(), "Flashbax": flashbax.sequences(), "TorchRL": torchrl.sequences()})
    return [speedup("sequences", times.pop("relive"), times, unit="µs", bar=2)]


def _ours() -> Call:
    buffer = SequenceReplayBuffer(CAPACITY, length=WINDOW_LENGTH, seed=0)
    fill(lambda step: buffer.add(*step), looping_steps())
    batch = buffer.sample(WINDOWS)
    check_full(len(buffer), CAPACITY)
    check_windows(batch.obs[:, :-1], batch.mask)
    return partial(buffer.sample, WINDOWS)
