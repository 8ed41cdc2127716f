"""The checks that play the same episodes twice: of seeds, of `reset`, and of whether actions matter."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from relive.checks.findings import Finding
from relive.checks.player import Move, Player, same
from relive.checks.subject import Subject
from relive.core import nested
from relive.core.nested import Nested
from relive.envs.making.global_generators import seed_global_generators

_STEPS = 300
_SEED = 7
_USE_THE_SEED = "Call super().reset(seed=seed) first in reset, and draw every random number from self.np_random."


def check_repeats(subject: Subject) -> Iterator[Finding]:
    with subject.player() as player:
        first = _play(player, subject)
        uses_globals = _global_draws() != _global_draws(seed=0)
        again = _play(player, subject, steps=len(first))
        step = _first_difference(first, again)
        if step is None:
            yield from _check_actions_matter(player, subject, first)
            yield from _check_starts(player)
            yield from _check_fixed_seed(player)
            if uses_globals and _first_difference(first, _play(player, subject, global_seed=1)) is not None:
                problem = "The env draws from the global `random` or `np.random`, so its own seed does not repeat it."
                yield Finding("warning", "seed", problem, _USE_THE_SEED)
            return
        where = f"from step {step} on" if step else "from the first observation on"
        if _is_rounding(player, first[max(step - 1, 0)], again[max(step - 1, 0)], step):
            problem = f"Episodes with the same seed and actions drift apart {where}, as a physics engine's do."
            yield Finding("note", "seed", problem, "For runs that repeat exactly, build a new world in each reset.")
            return
        is_declared = player.env.spec is not None and player.env.spec.nondeterministic
    with subject.player() as player:
        fresh = _play(player, subject, steps=len(first))
    if _first_difference(first, fresh) is not None:
        problem = f"The same seed and the same actions gave different episodes, {where}, so runs do not repeat."
        advice = f"{_USE_THE_SEED} Keep no state outside the instance."
        yield Finding("note" if is_declared else "error", "seed", problem, advice)
    else:
        problem = f"reset leaves something behind: with the same seed, a used env differs from a new one {where}."
        advice = "Set all of an episode's state in reset, not only in __init__, and copy start arrays."
        yield Finding("error", "reset", problem, advice)


def _global_draws(seed: int | None = None) -> tuple[float, float]:
    """Return the next numbers of the global generators, after seeding them if a seed is given."""
    if seed is not None:
        seed_global_generators(seed)
    return random.random(), np.random.random()  # noqa: NPY002


def _play(
    player: Player, subject: Subject, *, steps: int = _STEPS, action_seed: int = 0, global_seed: int = 0
) -> list[Move]:
    seed_global_generators(global_seed)
    player.seed_actions(action_seed)
    return list(player.play(_SEED, steps, subject.seconds(0.12)))


def _first_difference(left: list[Move], right: list[Move]) -> int | None:
    """Return the step whose outcome differs first, counting from 1, or 0 if the first observations do."""
    for index, (ours, theirs) in enumerate(zip(left, right, strict=False)):
        if not same(ours.obs, theirs.obs):
            return index and index + 1
        same_reward = np.array_equal(ours.reward, theirs.reward, equal_nan=True)
        if not (same(ours.next_obs, theirs.next_obs) and same_reward and ours.ended == theirs.ended):
            return index + 1
    return None


def _is_rounding(player: Player, ours: Move, theirs: Move, step: int) -> bool:
    """Say whether the first difference may come from the order of sums. A collision magnifies that at once."""
    state = vars(player.env.unwrapped).values()
    has_physics = any(type(value).__module__.startswith(("Box2D", "pymunk")) for value in state)
    if has_physics and step:
        return True
    tolerance = 0.05 if has_physics else 1e-5

    def numbers(move: Move) -> list[Nested]:
        return [move.reward, move.ended, *(leaf for _, leaf in nested.named_leaves((move.obs, move.next_obs), ""))]

    pairs = zip(numbers(ours), numbers(theirs), strict=True)
    return all(np.allclose(left, right, rtol=tolerance, atol=tolerance) for left, right in pairs)


def _check_actions_matter(player: Player, subject: Subject, first: list[Move]) -> Iterator[Finding]:
    for action_seed in (1, 2):
        other = _play(player, subject, steps=len(first), action_seed=action_seed)
        if _first_difference(first, other) is not None:
            return
    differing = sum(str(ours.action) != str(theirs.action) for ours, theirs in zip(first, other, strict=False))
    if differing >= 20:
        problem = f"The actions have no effect: others gave the same observations and rewards for {len(other)} steps."
        advice = "Make sure that step uses its action, and compares it with values that action_space holds."
        # Without a whole episode, this may be a long opening scene.
        yield Finding("error" if any(move.ended for move in other) else "warning", "no-effect", problem, advice)


def _check_starts(player: Player) -> Iterator[Finding]:
    def starts_vary(seeds: list[int | None]) -> bool:
        player.reset(seeds[0])
        first = player.obs
        for seed in seeds[1:]:
            player.reset(seed)
            if not same(first, player.obs):
                return True
        return False

    # Two pairs, so that a start which is only usually the same is not accused.
    if starts_vary([0, 1]) and starts_vary([2, 3]) and not starts_vary([None] * 30):
        problem = "Seeds change the start, but reset() without one always starts alike, so training sees one start."
        yield Finding("warning", "same-start", problem, "Let seed default to None, and do not reseed when it is None.")


def _check_fixed_seed(player: Player) -> Iterator[Finding]:
    """A generator that gives the same number after every reset, whatever the seed, is being seeded with a constant."""

    def draws_after_reset(seed: int) -> dict[str, float]:
        player.reset(seed)
        kinds = (np.random.Generator, np.random.RandomState, random.Random)
        own = {f"self.{name}": value for name, value in vars(player.env.unwrapped).items() if isinstance(value, kinds)}
        generators: dict[str, Any] = {"random": random, "np.random": np.random, **own}
        return {name: generator.random() for name, generator in generators.items()}

    first = draws_after_reset(1)
    second = draws_after_reset(2)
    if fixed := [name for name in first if first[name] == second.get(name)]:
        problem = f"reset seeds {fixed[0]} with a constant, so every episode gets the same random numbers."
        yield Finding("warning", "same-start", problem, _USE_THE_SEED)
