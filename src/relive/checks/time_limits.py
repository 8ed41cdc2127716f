"""Finds a time limit that random play is too poor to reach, by winding the env's step counter forward."""

from collections.abc import Iterator

from relive.checks.findings import OUT_OF_TIME, Finding, IfStopped, Result
from relive.checks.player import Move, Player, StepError, same
from relive.checks.statistics import SHORTEST_TIME_LIMIT, TIME_LIMIT_ADVICE
from relive.checks.subject import Subject
from relive.core.errors import InputError

_STEPS = 2
_LATE = 100_000


def check_time_limit(subject: Subject) -> Iterator[Result]:
    """A limit is reported wrongly if nothing but the counter changes, and the step then terminates."""
    yield IfStopped(OUT_OF_TIME)  # An env that is tampered with is not to blame for a crash.
    with subject.player() as player:
        # A game's seat shows the game itself as `state_holder`.
        holder = getattr(player.env.unwrapped, "state_holder", player.env.unwrapped)
        for seed in range(5):
            history = [_integers(holder) for move in _opening(player, seed) if move is None or not move.ended]
            if len(history) <= _STEPS or (usual := player.step(player.random_action())).ended:
                continue
            for name, value in _late_values(history):
                list(_opening(player, seed))
                setattr(holder, name, value)
                try:
                    late = player.step(usual.action)
                except (StepError, InputError):
                    continue  # The counter is more than a clock, such as an index into data.
                if late.terminated and same(late.next_obs, usual.next_obs):
                    problem = (
                        f"The episode terminates when the step counter self.{name} runs out, which the observation "
                        "does not show. That looks like a time limit reported as termination."
                    )
                    yield Finding("warning", "time-limit", problem, TIME_LIMIT_ADVICE)
                    return
            return


def _opening(player: Player, seed: int) -> Iterator[Move | None]:
    """Pause after the reset, and after each of the first steps."""
    player.seed_actions(seed)
    player.reset(seed)
    yield None
    for _ in range(_STEPS):
        move = player.step(player.random_action())
        yield move
        if move.ended:
            return


def _integers(holder: object) -> dict[str, int]:
    return {name: value for name, value in vars(holder).items() if type(value) is int}


def _late_values(history: list[dict[str, int]]) -> Iterator[tuple[str, int]]:
    """Yield each attribute that counted the steps, with the values that it may have just before a limit."""
    first, *_, last = history
    constants = {value for name, value in last.items() if first.get(name) == value and value >= SHORTEST_TIME_LIMIT}
    for name in first:
        values = [integers.get(name) for integers in history]
        if values == [first[name] + step for step in range(len(history))]:
            yield from ((name, limit - 1) for limit in [_LATE, *sorted(constants)[-3:]])
        elif values == [first[name] - step for step in range(len(history))] and first[name] >= SHORTEST_TIME_LIMIT:
            yield name, 1
