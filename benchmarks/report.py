"""What a workload measured, and how it is shown."""

import operator
import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

import psutil

Direction = Literal[">=", "<=", "<"]

_COMPARISONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}
_LIBRARIES = (
    "relive",
    "numpy",
    "numba",
    "torch",
    "gymnasium",
    "rlox",
    "cpprb",
    "tianshou",
    "flashbax",
    "jax",
    "torchrl",
    "stable-baselines3",
    "sbx-rl",
)


@dataclass(frozen=True, kw_only=True)
class Result:
    """One row of the report. It is met when `value direction bar` holds.

    `ours` and `peers` are in `unit`; `measure` says in a few words what `value` is.
    """

    workload: str
    ours: float
    unit: str
    peers: Mapping[str, float] = field(default_factory=dict)
    measure: str
    value: float
    direction: Direction
    bar: float | None

    @property
    def met(self) -> bool:
        return self.bar is None or bool(_COMPARISONS[self.direction](self.value, self.bar))


def speedup(workload: str, ours: float, peers: Mapping[str, float], *, unit: str, bar: float) -> Result:
    """Compare our time with the fastest peer's."""
    fastest = min(peers, key=peers.__getitem__)
    return Result(
        workload=workload,
        ours=ours,
        unit=unit,
        peers=peers,
        measure=f"times as fast as {fastest}",
        value=peers[fastest] / ours,
        direction=">=",
        bar=bar,
    )


def at_most(workload: str, ours: float, *, unit: str, bar: float, strict: bool = False) -> Result:
    """Apply the bar to our own figure."""
    direction: Direction = "<" if strict else "<="
    return Result(workload=workload, ours=ours, unit=unit, measure=unit, value=ours, direction=direction, bar=bar)


def at_least(workload: str, ours: float, *, unit: str, bar: float | None = None) -> Result:
    """With no bar, the figure is only reported."""
    return Result(workload=workload, ours=ours, unit=unit, measure=unit, value=ours, direction=">=", bar=bar)


def ratio(workload: str, ours: float, other: tuple[str, float], *, unit: str, bar: float) -> Result:
    """Compare two rates."""
    figures = {"ours": ours, "peers": dict([other]), "value": ours / other[1]}
    return Result(workload=workload, unit=unit, measure=f"times {other[0]}", direction=">=", bar=bar, **figures)


def print_results(results: Sequence[Result]) -> None:
    """Print a Markdown table, then the hardware and library versions behind it."""
    rows = [("Workload", "relive", "Compared with", "Result"), *dict.fromkeys(map(_cells, results))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, tuple("-" * width for width in widths))
    for row in rows:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), "|")
    versions = ", ".join(f"{name} {version}" for name, version in _versions().items())
    print(f"\nHardware: {_hardware()}.\n\nVersions: {versions}.")


def as_json(results: Sequence[Result]) -> dict[str, Any]:
    """Return what `print_results` shows, unrounded, and each figure's bar, by which a maintainer sees a regression."""
    rows = [asdict(result) | {"met": result.met} for result in results]
    return {"hardware": _hardware(), "versions": _versions(), "results": rows}


def _cells(result: Result) -> tuple[str, ...]:
    return (
        result.workload,
        f"{_number(result.ours)} {result.unit}",
        "; ".join(f"{name} {_number(figure)}" for name, figure in result.peers.items()),
        f"{_number(result.value)} {result.measure}",
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _hardware() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory_gib = psutil.virtual_memory().total / 2**30
    return f"{_processor()}, {cores} cores, {memory_gib:.0f} GiB, {platform.system()} {platform.machine()}"


def _processor() -> str:
    # On Linux `platform.processor()` names only the architecture.
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or "unknown processor"


def _versions() -> dict[str, str]:
    versions = {"Python": platform.python_version()}
    for name in _LIBRARIES:
        for distribution in metadata.distributions(name=name):
            versions[name] = distribution.version
    return versions
