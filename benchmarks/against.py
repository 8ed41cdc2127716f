"""Time our side of `per-cycle` and `same-settings` in this checkout and in another, taking turns. Needs no peers."""

import argparse
import compileall
import statistics
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from benchmarks.peers.models import Setting
from benchmarks.processes import in_fresh_process
from benchmarks.report import Result, print_results, speedup
from benchmarks.timing import median_microseconds
from benchmarks.training import same_settings

BAR = 0.95


def main() -> None:
    settings = {setting.algorithm.lower(): setting for setting, _ in same_settings.BARS}
    choices = ["per-cycle", *settings]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.against", description=__doc__)
    parser.add_argument("checkout", type=Path, help="the root of the other checkout")
    parser.add_argument("--only", nargs="+", choices=choices, default=choices)
    parser.add_argument("--rounds", type=int, default=5, help="turns of each side, each with another seed")
    arguments = parser.parse_args()
    if not (arguments.checkout / "src" / "relive").is_dir():
        parser.error(f"{arguments.checkout} has no src/relive")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    sources = {"this": Path(__file__).parents[1] / "src", "other": arguments.checkout.resolve() / "src"}
    for source in sources.values():
        compileall.compile_dir(source, quiet=1)

    results = []
    for name in arguments.only:
        if name == "per-cycle":
            results.append(_compare(name, "µs", _cycle_microseconds, sources, arguments.rounds))
            continue
        for source in sources.values():  # Fills the kernel cache on disk.
            in_fresh_process(_using, source, same_settings.warm_up, settings[name])
        measure = partial(_training_seconds, settings[name])
        results.append(_compare(f"same-settings, {name}", "s", measure, sources, arguments.rounds))
    print_results(results)


def _compare(
    workload: str, unit: str, measure: Callable[[int], float], sources: Mapping[str, Path], rounds: int
) -> Result:
    times: dict[str, list[float]] = {side: [] for side in sources}
    order = list(sources)
    for seed in range(rounds):
        for side in order:
            times[side].append(in_fresh_process(_using, sources[side], measure, seed))
            print(f"{workload}, {side}, round {seed}: {times[side][-1]:.3g} {unit}", file=sys.stderr)
        order.reverse()
    other = {"the other checkout": statistics.median(times["other"])}
    return speedup(workload, statistics.median(times["this"]), other, unit=unit, bar=BAR)


def _using(source: Path, function: Callable[..., float | None], argument: object) -> float | None:
    """Return `function(argument)` with relive imported from `source`. Nothing may have imported it yet."""
    sys.path.insert(0, str(source))
    import relive

    if not Path(relive.__file__).is_relative_to(source):
        raise RuntimeError(f"relive came from {relive.__file__} instead of {source}")
    return function(argument)


def _cycle_microseconds(seed: int) -> float:
    from benchmarks.replay.per_cycle import our_cycle

    return median_microseconds({"relive": our_cycle()})["relive"]


def _training_seconds(setting: Setting, seed: int) -> float:
    return same_settings.train("relive", setting, seed)["seconds"]


if __name__ == "__main__":
    main()
