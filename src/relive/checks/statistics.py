"""What a stream of steps shows by itself: values outside the space, their sizes, and how episodes end."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from gymnasium import Space, spaces

from relive.checks.findings import Finding, Level
from relive.core import nested
from relive.core.nested import Array, Nested
from relive.core.steps import Steps
from relive.spaces.leaves import assemble, choices_of, is_choice, leaf_spaces
from relive.spaces.masks import ACTION_MASK

if TYPE_CHECKING:
    from relive.agents import AgentConfig

TIME_LIMIT_ADVICE = (
    "Return truncated=True and terminated=False when time runs out, or leave the limit to the TimeLimit wrapper. "
    "If the task really ends then, put the time left in the observation."
)
SHORTEST_TIME_LIMIT = 10
"""Episodes shorter than this are taken to be the whole task."""
_EPISODES_AT_LIMIT = 5
_LAST_OBSERVATIONS_KEPT = 32
_LARGE_OBSERVATION = 200.0
_LARGE_REWARD = 1_000.0
_SMALL = 1e-3


class Scaling(NamedTuple):
    """What the agent does to the env's numbers before it learns from them."""

    normalizes_observations: bool = False
    reward_scale: float = 1.0
    reward_clip: float | None = None
    normalizes_returns: bool = False

    @classmethod
    def of(cls, agent: "AgentConfig") -> Self:
        normalizes_returns = agent.normalize_rewards and getattr(agent, "normalize_advantages", False)
        return cls(bool(agent.normalize_observations), agent.reward_scale, agent.reward_clip, normalizes_returns)


class _Range:
    """The least and the greatest value of each of F numbers."""

    def __init__(self, size: int) -> None:
        self.low = np.full(size, np.inf)
        self.high = np.full(size, -np.inf)

    def add(self, rows: Array) -> None:
        """Take in rows [N, F]. NaN is passed over."""
        if len(rows):
            self.low = np.fmin(self.low, np.fmin.reduce(rows))
            self.high = np.fmax(self.high, np.fmax.reduce(rows))


class _Part:
    """One array of the observation."""

    def __init__(self, name: str, space: Space[Nested]) -> None:
        self.name = name
        self.space = space
        size = int(np.prod(space.shape or ()))
        self.running = _Range(size)
        self.running_sums = _Range(1)
        self.final = _Range(size)

    @property
    def low(self) -> Array:
        return np.minimum(self.running.low, self.final.low)

    @property
    def high(self) -> Array:
        return np.maximum(self.running.high, self.final.high)

    def add(self, obs: Array, last_obs: Array) -> None:
        """Take in the observations [N, ...] that were acted on, and those [M, ...] that ended an episode."""
        rows = obs.reshape(len(obs), -1)
        self.running.add(rows)
        self.running_sums.add(rows.sum(1, np.float64, keepdims=True))
        self.final.add(last_obs.reshape(len(last_obs), rows.shape[1]))

    def tells_apart(self, last_obs: Array) -> bool:
        """Say whether one number, or the sum, sets all these observations [M, ...] apart from the running ones."""
        rows = last_obs.reshape(len(last_obs), -1)
        views = (rows, self.running), (rows.sum(1, np.float64, keepdims=True), self.running_sums)
        return any(((values < seen.low) | (values > seen.high)).all(0).any() for values, seen in views)

    def outside_space(self) -> Iterator[Finding]:
        low, high = (np.ravel(bound).astype(np.float64) for bound in _bounds(self.space))
        with np.errstate(invalid="ignore", over="ignore"):
            excess = np.fmax(low - self.low, self.high - high)
            width = high - low
            width = np.where((width > 0) & (width < 1e30), width, 1.0)
            share = np.nan_to_num(excess / width, nan=0.0)
        if not share.size or share.max() <= 1e-5:
            return
        index = int(share.argmax())
        value = self.low[index] if low[index] - self.low[index] == excess[index] else self.high[index]
        place = [int(axis) for axis in np.unravel_index(index, self.space.shape)] if self.space.shape else ""
        # Physics overshoots its bounds a little, and networks do not mind. An index has no such slack.
        level: Level = "warning" if isinstance(self.space, spaces.Box) and share[index] < 0.25 else "error"
        problem = f"{self.name}{place} reached {value:g}, outside its space of {low[index]:g} to {high[index]:g}."
        yield Finding(level, "outside-space", problem, "Widen observation_space, or clip what the env returns.")

    def badly_scaled(self, scaling: Scaling) -> Iterator[Finding]:
        if not isinstance(self.space, spaces.Box):
            return
        if self.space.dtype == np.uint8:
            # Networks divide bytes by the space's upper bound.
            largest, bound = self.high.max(initial=0), self.space.high.max(initial=0)
            if 0 < largest < 0.01 * bound:
                problem = f"{self.name} holds bytes up to {largest:g} but its space goes to {bound}, so it looks black."
                advice = f"Set the space's high to {largest:g}, or use the whole range."
                yield Finding("warning", "observation-size", problem, advice)
            return
        is_float = np.issubdtype(self.space.dtype, np.floating)
        size = max(-self.low.min(initial=0), self.high.max(initial=0))
        if (is_float and scaling.normalizes_observations) or not _is_extreme(size, _LARGE_OBSERVATION):
            return
        advice = "Scale it to about -1 to 1" + (", or set agent.normalize_observations: true." if is_float else ".")
        problem = f"{self.name} has values of size {size:.3g} at most, and networks learn best from sizes near 1."
        yield Finding("warning", "observation-size", problem, advice)


class StepStatistics:
    """Sums up the steps of any number of streams, each from the start of an episode, in constant memory."""

    def __init__(self, observation_space: Space[Nested], scaling: Scaling) -> None:
        self.steps = 0
        self.rewards = _Range(1)
        self.lengths: Counter[int] = Counter()
        """How many episodes had each length."""
        tree = assemble(observation_space, (leaf for _, leaf in leaf_spaces(observation_space)))
        self.parts = [_Part(name, space) for name, space in without_mask(tree)]
        self._scaling = scaling
        self._running: Counter[int] = Counter()
        self._longest = 0
        self._last_of_longest: list[list[Array]] = []
        """The last observations, by part, of the longest episodes that terminated."""

    @property
    def longest_running(self) -> int:
        """The steps so far of the longest unfinished episode."""
        return max(self._running.values(), default=0)

    def add(self, steps: Steps) -> None:
        """Take in steps [N], in the order in which they were taken."""
        ended = np.logical_or(steps.terminated, steps.truncated)
        obs = self._by_part(steps.obs)
        next_obs = self._by_part(steps.next_obs)
        for part, before, after in zip(self.parts, obs, next_obs, strict=True):
            part.add(before, after[ended])
        self.steps += len(ended)
        self.rewards.add(steps.reward[:, None])
        for row, (stream, is_last) in enumerate(zip(steps.env_ids.tolist(), ended.tolist(), strict=True)):
            self._running[stream] += 1
            if is_last:
                length = self._running.pop(stream)
                self.lengths[length] += 1
                if length > self._longest:
                    self._longest = length
                    self._last_of_longest = []
                has_room = len(self._last_of_longest) < _LAST_OBSERVATIONS_KEPT
                if length == self._longest and steps.terminated[row] and has_room:
                    self._last_of_longest.append([leaf[row].copy() for leaf in next_obs])

    def abandon(self, streams: Array) -> None:
        """Forget the running episodes of these streams."""
        for stream in streams.tolist():
            self._running.pop(stream, None)

    def findings(self) -> Iterator[Finding]:
        for part in self.parts:
            yield from part.outside_space()
        yield from self._time_limit()
        # The first few steps may be small only because nothing has happened yet.
        if self.steps >= 200:
            for part in self.parts:
                yield from part.badly_scaled(self._scaling)
            yield from self._reward_size()

    def _by_part(self, obs: Nested) -> list[Array]:
        by_name = dict(nested.named_leaves(obs, "observation"))
        return [by_name[part.name] for part in self.parts]

    def _reward_size(self) -> Iterator[Finding]:
        raw = max(-self.rewards.low[0], self.rewards.high[0])
        size = min(raw * abs(self._scaling.reward_scale), self._scaling.reward_clip or np.inf)
        if _is_extreme(size, _LARGE_REWARD) and not self._scaling.normalizes_returns:
            problem = f"The largest reward has size {raw:.3g}, and values are learned best from rewards near 1."
            advice = f"Scale the rewards, or set agent.reward_scale: {10.0 ** -round(np.log10(raw)):g}."
            yield Finding("warning", "reward-size", problem, advice)

    def _time_limit(self) -> Iterator[Finding]:
        """A time limit shows as episodes that pile up at one length, with last observations like any other."""
        limit = self._longest
        count = self.lengths[limit]
        # The nearest lengths that occur: a game such as Breakout can end only every so many steps.
        just_below = sum(self.lengths[length] for length in sorted(self.lengths)[-5:-1])
        if limit < SHORTEST_TIME_LIMIT or self.longest_running >= limit or count <= 2 * just_below:
            return
        if len(self._last_of_longest) < max(_EPISODES_AT_LIMIT, min(count, _LAST_OBSERVATIONS_KEPT)):
            return
        last = [np.stack(leaves) for leaves in zip(*self._last_of_longest, strict=True)]
        is_one_goal = all((rows == rows[0]).all() for rows in last)
        if not is_one_goal and not any(part.tells_apart(rows) for part, rows in zip(self.parts, last, strict=True)):
            problem = (
                f"{count} episodes terminated at exactly step {limit}, none lasted longer, and the observation "
                "does not show the end. That looks like a time limit reported as termination."
            )
            yield Finding("warning", "time-limit", problem, TIME_LIMIT_ADVICE)


def without_mask(obs: Nested) -> list[tuple[str, Nested]]:
    """Return the named leaves of an observation, except its action mask, whose numbers follow rules of their own."""
    leaves = nested.named_leaves(obs, "observation")
    return [(name, leaf) for name, leaf in leaves if not name.startswith(f"observation[{ACTION_MASK!r}]")]


def _is_extreme(size: float, large: float) -> bool:
    return 0 < size < _SMALL or large <= size < np.inf


def _bounds(space: Space[Nested]) -> tuple[Array, Array]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if not is_choice(space):
        return np.full(space.shape or (), -np.inf), np.full(space.shape or (), np.inf)
    sizes, lowest = choices_of(space)
    return lowest, lowest + sizes - 1
