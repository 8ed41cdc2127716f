"""Times several sides of a comparison so that a noisy machine disturbs them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping

Call = Callable[[], object]


def median_microseconds(sides: Mapping[str, Call], *, rounds: int = 41, turn_seconds: float = 0.04) -> dict[str, float]:
    """Return each side's time per call: the median over rounds in which every side has one turn.

    A turn is many calls long, since its first few find the caches filled by another side.
    """
    _settle_allocator()
    calls_per_turn = {name: _warm_up(call, turn_seconds) for name, call in sides.items()}
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    order = list(sides)
    for _ in range(rounds):
        for name in order:
            seconds[name].append(_seconds_per_call(sides[name], calls_per_turn[name]))
        # Thread pools spin for a while after use, so no side should always follow the same one.
        order.reverse()
    return {name: 1e6 * statistics.median(turns) for name, turns in seconds.items()}


def _settle_allocator() -> None:
    # Until a process has freed a large block, as any that trains soon has, glibc hands every big batch
    # back to the kernel and faults it in again. That alone made a pixel batch four times as slow.
    bytearray(30 * 2**20)


def _warm_up(call: Call, turn_seconds: float) -> int:
    """Get compilation and first-touch costs out of the way; return how many calls fill a turn."""
    call()
    calls = 1
    while (seconds := _seconds_per_call(call, calls)) * calls < 2 * turn_seconds:
        calls *= 2
    return max(1, round(turn_seconds / seconds))


def _seconds_per_call(call: Call, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - start) / calls
