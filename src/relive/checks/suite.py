"""All the checks of one env, in order."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, wraps
from typing import Any, TypeAlias

from gymnasium.envs.registration import EnvSpec
from pettingzoo import AECEnv, ParallelEnv

from relive.checks.copies import check_copies
from relive.checks.findings import OUT_OF_TIME, Finding, IfStopped, Report, Result, describe_error
from relive.checks.interface import check_adaptations, check_with_gymnasium
from relive.checks.masking import explain_refusal
from relive.checks.native import SingleNativeEnv
from relive.checks.player import StepError
from relive.checks.playing import check_play
from relive.checks.repeating import check_repeats
from relive.checks.statistics import Scaling
from relive.checks.subject import CannotReopen, Subject
from relive.checks.supervisor import Clock
from relive.checks.time_limits import check_time_limit
from relive.core.errors import InputError
from relive.envs import CompiledGame
from relive.envs.config import EnvConfig
from relive.envs.making.factory import EnvFactory
from relive.envs.making.game_ids import is_game
from relive.envs.making.lookup import find_env
from relive.envs.workers.placement import is_isolated

Check: TypeAlias = Callable[[Subject], Iterator[Result]]

_CANNOT_PLAY = {"exception", "interface", "mask-wrong", "mask-inverted", "mask-missing"}
_SEEN_BY_GYMNASIUM = {"outside-space", "dtype", "seed", "same-start", "reused-array", "old-api", "mask-missing"}


class _IsGame(Exception):
    pass


def open_env(config: EnvConfig, imports: Sequence[str], scaling: Scaling, clock: Clock) -> Subject | None:
    """Return the env that a config names, or None if that is a PettingZoo game."""
    assert config.id is not None
    if config.mode == "native":
        return Subject(partial(SingleNativeEnv, config), scaling, clock)
    try:
        source = find_env(config.id)
    except InputError:
        if is_game(config.id.rpartition(":")[2]):
            return None
        raise
    if not isinstance(source, EnvSpec):
        source = _no_game(source)
    factory = EnvFactory(source, config.kwargs, config.wrappers, imports)
    try:
        return Subject(factory, scaling, clock, is_isolated=is_isolated(factory, config))
    except _IsGame:
        return None


def _no_game(make: Callable[..., Any]) -> Callable[..., Any]:
    """Only what a factory makes shows whether it is a game."""

    @wraps(make, updated=())
    def make_env(**kwargs: Any) -> Any:
        env = make(**kwargs)
        if isinstance(env, AECEnv | ParallelEnv | CompiledGame):
            env.close()
            raise _IsGame
        return env

    return make_env


def check_env(subject: Subject) -> Iterator[Result]:
    """Check a Gymnasium env."""
    report = Report()
    checks = check_play, check_adaptations, check_repeats, check_copies, check_time_limit
    yield from run_checks(subject, checks, report)
    # Gymnasium's checker stops at its first complaint, which would repeat one of these.
    if not report.has_errors and not _SEEN_BY_GYMNASIUM & {finding.check for finding in report.findings}:
        yield from run_checks(subject, [check_with_gymnasium], report)


def run_checks(subject: Subject, checks: Sequence[Check], report: Report) -> Iterator[Result]:
    """Yield the results, and keep them in `report`. Stop at a fault that makes the env unplayable."""
    for check in checks:
        if any(finding.level == "error" and finding.check in _CANNOT_PLAY for finding in report.findings):
            return
        if report.facts and subject.seconds() <= 0:
            yield OUT_OF_TIME
            return
        for result in _guarded(check, subject):
            report.add(result)
            yield result
        yield IfStopped(None)


def _guarded(check: Check, subject: Subject) -> Iterator[Result]:
    try:
        yield from check(subject)
    except CannotReopen as error:
        problem = f"The env can be made only once in a process, so some checks were left out: {error}."
        yield Finding("warning", "one-copy", problem, "Release what it holds in close, or set env.isolate: true.")
    except InputError as error:
        yield explain_refusal(error)
    except StepError as error:
        problem = f"{error} raised {describe_error(error.__cause__ or error)}."
        yield Finding("error", "exception", problem, "step must work for every legal action, in every episode.")
    except (Exception, SystemExit) as error:
        yield Finding("error", "exception", f"The env raised {describe_error(error)}.", "Mend that, and check again.")
