"""The check that copies of an env get along in one process."""

from collections.abc import Iterator
from functools import partial

from relive.checks.findings import OUT_OF_TIME, Finding, IfStopped, Result
from relive.checks.subject import Subject
from relive.envs.workers.sharing import Sharing, experiments


def check_copies(subject: Subject) -> Iterator[Result]:
    verdict = None
    yield IfStopped(OUT_OF_TIME)
    for verdict in experiments(partial(subject.make, 0), partial(subject.make, 1)):
        yield IfStopped(OUT_OF_TIME if verdict is None else _finding(verdict, subject))
    if verdict is not None:
        yield _finding(verdict, subject)


def _finding(sharing: Sharing, subject: Subject) -> Finding:
    if sharing.kind == "exclusive":
        problem = f"Copies of the env clash: {sharing.evidence}."
        advice = 'Set env.isolate: true. If they share a port or a file, give each its own, as in port: "5000 + rank".'
        return Finding("note" if subject.is_isolated else "warning", "one-copy", problem, advice)
    problem = f"Copies of the env share state: {sharing.evidence}."
    advice = "Keep all state on self, not in a global, a class attribute or a default argument."
    return Finding("note" if subject.is_isolated else "error", "shared-state", problem, advice)
