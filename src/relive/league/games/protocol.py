"""PettingZoo's API as people write it: older forms are read, and what cannot work is refused."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from pettingzoo import AECEnv
from pettingzoo.utils.conversions import aec_to_parallel_wrapper
from pettingzoo.utils.wrappers import AssertOutOfBoundsWrapper, OrderEnforcingWrapper

from relive.core.errors import InputError
from relive.envs.making.global_generators import global_generators_restored, seed_global_generators

ByPlayer = Mapping[Any, Any]


@contextmanager
def seeded_draws(seed: int) -> Iterator[None]:
    """Make what games draw from `random` and `np.random` in the block repeat, and leave the caller's draws alone."""
    with global_generators_restored():
        seed_global_generators(seed)
        yield


def without_checks(env: Any) -> Any:
    """Take PettingZoo's checks of order and bounds out of a converted game. They can double the cost of a step."""
    if type(env) is aec_to_parallel_wrapper:
        while type(env.aec_env) in (OrderEnforcingWrapper, AssertOutOfBoundsWrapper):
            env.aec_env = env.aec_env.env
    return env


def reset_game(env: Any, seed: int, *, pass_seed: bool) -> Any:
    """Reset a game, and return what it does. Without `pass_seed`, its `seed` method is used if it has one."""
    if not pass_seed and callable(getattr(env, "seed", None)):
        env.seed(seed)
    try:
        return env.reset(seed=seed) if pass_seed else env.reset()
    except TypeError as error:
        if not re.search("unexpected keyword argument '(seed|options)'", str(error)):
            raise
        # A wrapper has passed on what the game inside does not take.
        raise InputError(f"{error}. Write the game's reset as `def reset(self, seed=None, options=None)`.") from error


def check_attributes(env: Any) -> None:
    """Refuse a game that lacks, after its reset, what is read at every turn."""
    turn_based = ("agent_selection", "_cumulative_rewards", "terminations", "truncations", "infos")
    has_usual_last = isinstance(env, AECEnv) and type(env).last is AECEnv.last
    for name in ("agents", *(turn_based if has_usual_last else ())):
        if not hasattr(env, name):
            raise InputError(f"{type(env).__name__}.reset must set `self.{name}`, as PettingZoo's API asks.")


def read_reset(result: Any) -> tuple[ByPlayer, ByPlayer]:
    """Return the observations and the infos from a parallel game's `reset`, which may give only the former."""
    obs, infos = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if not isinstance(obs, Mapping):
        raise InputError(f"A parallel game's reset must `return observations, infos`, by player. Got {obs!r:.80}.")
    return obs, infos or {}


def read_step(result: Any) -> tuple[ByPlayer, ByPlayer, ByPlayer, ByPlayer, ByPlayer]:
    """Return the five dicts of a parallel game's `step`. Older games give `dones` in place of two of them."""
    parts = result if isinstance(result, tuple | list) else ()
    if len(parts) not in (4, 5) or not all(type(part) is dict or isinstance(part, Mapping) for part in parts[:-1]):
        raise InputError(
            "A parallel game's step must `return observations, rewards, terminations, truncations, infos`, "
            f"each a dict by player. Got {result!r:.80}."
        )
    infos = parts[-1] or {}
    if len(parts) == 5:
        return parts[0], parts[1], parts[2], parts[3], infos
    obs, rewards, dones, _ = parts
    done = [player for player in dones if dones[player]]
    truncated = {player: bool((infos.get(player) or {}).get("TimeLimit.truncated")) for player in done}
    return obs, rewards, {player: not truncated[player] for player in done}, truncated, infos


def read_reward(reward: Any, player: Any) -> float:
    """Take a number, or an array or list that holds one."""
    if isinstance(reward, float | int):
        return float(reward)
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise InputError(f"The reward of {player} must be one number, but it is {reward!r:.80}.") from None


def space_of(env: Any, kind: str, player: Any) -> Space[Any]:
    """Return a player's "observation" or "action" space, from a method, a dict by player or one space for all."""
    given = getattr(env, f"{kind}_space")
    try:
        space = given(player) if callable(given) else given
    except AttributeError as error:
        if error.name != f"{kind}_spaces":
            raise
        space = None
    if isinstance(space, dict) and player in space:
        space = space[player]
    if not isinstance(space, Space):
        raise InputError(f"The game needs a method `{kind}_space(self, agent)` that returns a Gymnasium space.")
    return space


def state_space_of(env: Any, name: str) -> Space[Any]:
    """Return the space of a running game's `state()`. Without a `state_space`, the state must be one array."""
    try:
        state = env.state()
    except NotImplementedError:
        raise InputError(f"league.central_critic: {name} has no `state()` method. Add one, or unset the key.") from None
    if isinstance(declared := getattr(env, "state_space", None), Space):
        return declared
    if np.asarray(state).dtype.kind not in "biuf":
        raise InputError(f"league.central_critic: the state of {name} is no array, so the game needs a `state_space`.")
    return Box(-np.inf, np.inf, np.shape(state), np.float32)
