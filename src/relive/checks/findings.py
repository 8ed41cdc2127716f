"""What a check reports."""

import sysconfig
import traceback
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

Level: TypeAlias = Literal["error", "warning", "note"]
LEVELS: tuple[Level, ...] = ("error", "warning", "note")

_LIBRARIES = ("relive", "gymnasium", "pettingzoo", "numpy")


class Finding(NamedTuple):
    """One thing that is wrong with an env, or worth knowing about it."""

    level: Level
    check: str
    """The kind of fault, as docs/check.md names it."""
    problem: str
    advice: str
    """What to change."""


class Fact(NamedTuple):
    """Something measured, such as random play's mean return."""

    name: str
    value: float | str


class IfStopped(NamedTuple):
    """What to report, in place of a hang or a crash, if the checks get no further. None cancels it."""

    finding: Finding | None


Result: TypeAlias = Finding | Fact | IfStopped
OUT_OF_TIME = Finding("warning", "unfinished", "Some checks did not finish.", "Allow more time with --seconds.")


class Report:
    """The facts, and the gravest finding of each kind."""

    def __init__(self) -> None:
        self.facts: dict[str, float | str] = {}
        self.if_stopped: Finding | None = None
        self._findings: dict[str, Finding] = {}

    def add(self, result: Result) -> None:
        if isinstance(result, Fact):
            self.facts.setdefault(result.name, result.value)
        elif isinstance(result, IfStopped):
            self.if_stopped = result.finding
        else:
            self._findings[result.check] = min(self._findings.get(result.check, result), result, key=_rank)

    @property
    def findings(self) -> list[Finding]:
        """Errors first."""
        return sorted(self._findings.values(), key=_rank)

    @property
    def has_errors(self) -> bool:
        return any(finding.level == "error" for finding in self.findings)


def _rank(finding: Finding) -> int:
    return LEVELS.index(finding.level)


def describe_error(error: BaseException) -> str:
    """Return an exception's type, its message, and the line of the user's code that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    place = user_place((frame.filename, frame.lineno or 0) for frame in reversed(frames))
    message = " ".join(str(error).split()).rstrip(".")[:300]
    return f"{type(error).__name__}{': ' * bool(message)}{message}{place}"


def user_place(frames: Iterable[tuple[str, int]]) -> str:
    """Return " (file:line)" of the first frame that is not library code, from frames listed innermost first."""
    for file, line in frames:
        if not _is_library_code(Path(file)):
            return f" ({file}:{line})"
    return ""


def _is_library_code(file: Path) -> bool:
    is_pythons_own = file.is_relative_to(sysconfig.get_path("stdlib")) and "site-packages" not in file.parts
    folders = [
        folder for name in _LIBRARIES if (spec := find_spec(name)) for folder in spec.submodule_search_locations or ()
    ]
    return file.name.startswith("<") or is_pythons_own or any(map(file.is_relative_to, folders))
