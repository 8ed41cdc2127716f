"""Random play in one env, within its action masks."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.spaces.batches import layout_of
from relive.spaces.leaves import assemble, choices_of, is_choice, leaf_spaces
from relive.spaces.masks import ACTION_MASK, MaskReader, has_mask, mask_key


class Move(NamedTuple):
    """One step. The observations are copies, as batches [1, ...] in the types of the space."""

    obs: Nested
    legal: Array | None
    """The mask [size] that came with `obs`, if one did."""
    action: Nested
    reward: float
    next_obs: Nested
    terminated: bool
    truncated: bool

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated

    @property
    def changed(self) -> bool:
        """Whether the step shows in the observation."""
        return not same(self.obs, self.next_obs)


class StepError(Exception):
    """The env's `step` raised the exception that is this one's cause."""

    def __init__(self, action: Nested) -> None:
        super().__init__(f"step({action})")
        self.action = action


class Player:
    """Steps an env, and refuses what training would refuse."""

    obs: Nested
    """The latest observation, as a batch [1, ...]."""
    raw_obs: Nested
    """The same, as the env gave it."""
    info: Mapping[str, Any]
    legal: Array | None
    """The latest mask as flags [size], or None if the env gave none."""

    def __init__(self, env: gym.Env[Any, Any], tick: Callable[[], None]) -> None:
        """`tick` is called before each call into the env."""
        self.env = env
        self._tick = tick
        self.masks = MaskReader(env.action_space)
        self.step_seconds = 0.0
        self._layout = layout_of(env.observation_space, "observation")
        layout_of(env.action_space, "action")
        # A copy, since an env may draw from its own space.
        self._actions = copy.deepcopy(env.action_space)
        self.seed_actions(0)

    def seed_actions(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._actions.seed(seed)

    def reset(self, seed: int | None = None) -> None:
        self._tick()
        obs, info = self.env.reset(seed=seed)
        self._observe(obs, info, ended=False)

    def step(self, action: Nested) -> Move:
        before = self.obs, self.legal
        given = copy.deepcopy(action) if isinstance(action, np.ndarray | dict | tuple) else action
        self._tick()
        start = time.perf_counter()
        try:
            result = self.env.step(given)
        except InputError:
            raise
        except Exception as error:
            raise StepError(action) from error
        self.step_seconds += time.perf_counter() - start
        obs, reward, terminated, truncated, info = result
        for name, flag in (("terminated", terminated), ("truncated", truncated)):
            if np.size(flag) != 1 or flag not in (0, 1, None):
                raise InputError(f"{name}: expected True or False, got {flag!r:.40}. Are step's results in order?")
        self._observe(obs, info, ended=bool(terminated or truncated))
        return Move(*before, action, _number(reward), self.obs, bool(terminated), bool(truncated))

    def random_action(self, *, forbidden: bool = False) -> Nested:
        """Draw an action that the mask allows, or one that it forbids."""
        flags = ~self.legal if forbidden and self.legal is not None else self.legal
        return draw_action(self._actions, self.masks, flags, self._rng)

    def play(self, seed: int, steps: int, seconds: float) -> Iterator[Move]:
        """Reset with `seed`, then play at random through as many episodes as the limits allow."""
        self.reset(seed)
        stop = time.monotonic() + seconds
        for _ in range(steps):
            move = self.step(self.random_action())
            yield move
            if time.monotonic() > stop:
                return
            if move.ended:
                self.reset()

    def _observe(self, obs: Nested, info: Mapping[str, Any], *, ended: bool) -> None:
        self.raw_obs = obs
        self.info = info
        self.obs = self._layout.zeros(1)
        try:
            self._layout.write(self.obs, 0, obs)
        except InputError:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"observation: {obs!r:.80} does not fit the space ({error}).") from None
        mask = None if ended else find_mask(self.env.observation_space, obs, info)
        self.legal = None if mask is None or not self.masks.size else self.masks.read(mask)


def find_mask(space: gym.Space[Any], obs: Nested, info: Mapping[str, Any]) -> object | None:
    """Return the mask that an observation or its `info` holds."""
    if has_mask(space):
        return obs[ACTION_MASK]
    key = mask_key(info)
    return None if key is None else info[key]


def draw_action(space: gym.Space[Any], masks: MaskReader, flags: Array | None, rng: np.random.Generator) -> Nested:
    """Draw among the choices that `flags` [size] allow, or among all where they allow none."""
    columns = iter(masks.columns)

    def choose() -> int:
        column = next(columns)
        allowed = () if flags is None else np.flatnonzero(flags[column])
        return int(allowed[rng.integers(len(allowed))] if len(allowed) else rng.integers(column.stop - column.start))

    def draw(part: gym.Space[Any]) -> Nested:
        if not is_choice(part):
            return part.sample()
        values = np.array([lowest + choose() for lowest in choices_of(part)[1]], part.dtype)
        return values.reshape(part.shape or ())[()]

    return assemble(space, (draw(part) for _, part in leaf_spaces(space)))


def same(left: Nested, right: Nested) -> bool:
    """Say whether two observations of one space are equal, bit for bit."""
    pairs = zip(nested.named_leaves(left, ""), nested.named_leaves(right, ""), strict=True)
    return all(ours.tobytes() == theirs.tobytes() for (_, ours), (_, theirs) in pairs)


def _number(reward: Any) -> float:
    try:
        return float(reward.item() if hasattr(reward, "item") else reward)
    except (TypeError, ValueError):
        raise InputError(f"reward: expected one number, the env gave {reward!r:.80}.") from None
