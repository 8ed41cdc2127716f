"""The checks that need only random play."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from relive.checks.findings import Fact, Finding, Result
from relive.checks.masking import MaskRecord, explain_failed_step
from relive.checks.player import Move, Player, StepError, same
from relive.checks.statistics import StepStatistics, without_mask
from relive.checks.subject import Subject
from relive.core import nested
from relive.core.nested import Nested
from relive.core.steps import Steps

_MOST_STEPS = 30_000
_ENOUGH_STEPS = 3_000
_ENOUGH_EPISODES = 20
_FEWEST_STEPS = 100
"""With fewer steps than this, nothing is concluded from what did not happen."""
_BATCH = 64
_SLOW = 100


def check_play(subject: Subject) -> Iterator[Result]:
    """Play at random, and report what the steps show."""
    with subject.player() as player:
        env = player.env
        yield Fact("observation_space", str(env.observation_space))
        yield Fact("action_space", str(env.action_space))
        yield from _check_action_space(env.action_space)
        record = _Record(player, subject)
        try:
            for move in player.play(0, _MOST_STEPS, subject.seconds(0.4)):
                yield from record.add(move)
                if record.statistics.steps >= _ENOUGH_STEPS and len(record.returns) >= _ENOUGH_EPISODES:
                    break
        except StepError as error:
            yield from record.judge_batch()
            yield explain_failed_step(player, error, record.masks)
            return
        yield from record.conclusions()
        yield from record.masks.findings(player)


class _Record:
    """What random play has shown so far."""

    def __init__(self, player: Player, subject: Subject) -> None:
        self._player = player
        self.statistics = StepStatistics(player.env.observation_space, subject.scaling)
        self.masks = MaskRecord()
        self.returns: list[float] = []
        self._return = 0.0
        self._last_reward: float | None = None
        self._reward_changes: Counter[int] = Counter()
        """How often, within an episode, the reward rose (1), stayed (0) and fell (-1)."""
        self._batch: list[Move] = []
        self._changes = 0
        self._tries: Counter[int] = Counter()
        self._effective: set[int] = set()
        self._previous: tuple[Nested, Nested] | None = None

    def add(self, move: Move) -> Iterator[Finding]:
        player = self._player
        changed = move.changed
        if self.statistics.steps < _BATCH or move.ended:
            yield from _check_types(player)
        if self.statistics.steps < _BATCH:
            yield from self._check_reuse(move)
        self.masks.add(player, move, changed)
        self._changes += changed
        if isinstance(move.action, np.integer):
            self._tries[int(move.action)] += 1
            if changed or move.terminated:
                self._effective.add(int(move.action))
        self._add_reward(move)
        self._batch.append(move)
        if len(self._batch) == _BATCH:
            yield from self.judge_batch()

    def _add_reward(self, move: Move) -> None:
        if self._last_reward is not None:
            self._reward_changes[(move.reward > self._last_reward) - (move.reward < self._last_reward)] += 1
        self._last_reward = None if move.ended else move.reward
        self._return += move.reward
        if move.ended:
            self.returns.append(self._return)
            self._return = 0.0

    def judge_batch(self) -> Iterator[Finding]:
        if not self._batch:
            return
        obs, _, _, rewards, next_obs, terminated, truncated = zip(*self._batch, strict=True)
        self._batch = []
        steps = Steps(
            obs=nested.concatenate(obs),
            action=None,
            reward=np.array(rewards),
            next_obs=nested.concatenate(next_obs),
            terminated=np.array(terminated),
            truncated=np.array(truncated),
            env_ids=np.zeros(len(rewards), np.int64),
        )
        self.statistics.add(steps)
        for name, values in (("The reward", steps.reward), *without_mask(steps.obs), *without_mask(steps.next_obs)):
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                problem = f"{name} was not finite: it held {values[~np.isfinite(values)][0]} (NaN or infinity)."
                advice = "Look for a division by zero, a log or root of a negative number, or a state that blows up."
                yield Finding("error", "not-finite", problem, advice)

    def conclusions(self) -> Iterator[Result]:
        yield from self.judge_batch()
        steps = self.statistics.steps
        speed = steps / max(self._player.step_seconds, 1e-9)
        yield Fact("steps", steps)
        yield Fact("episodes", len(self.returns))
        yield Fact("steps_per_second", speed)
        if self.returns and all(map(math.isfinite, self.returns)):
            yield Fact("mean_return", statistics.fmean(self.returns))
            yield Fact("std_return", statistics.pstdev(self.returns))
            yield Fact("mean_length", statistics.fmean(self.statistics.lengths.elements()))
        if speed < _SLOW:
            problem = f"The env is slow: at {speed:.3g} steps a second, a million take {1e6 / speed / 3600:.1f} hours."
            advice = "Take drawing and sleeping out of step, or run more copies with system.num_envs."
            yield Finding("warning", "slow", problem, advice)
        yield from self.statistics.findings()
        if steps < _FEWEST_STEPS:
            problem = f"There was time for only {steps} steps, too few to judge rewards and endings."
            yield Finding("warning", "unfinished", problem, "Allow more with --seconds.")
            return
        yield from self._check_endings()
        yield from self._check_rewards()
        yield from self._check_observations()

    def _check_reuse(self, move: Move) -> Iterator[Finding]:
        """The env's previous observation must still equal the copy that was made of it."""
        if self._previous is not None:
            raw, kept = self._previous
            now = nested.map_leaves(lambda copy, leaf: np.asarray(leaf, copy.dtype), kept, raw)
            if not same(now, kept):
                problem = "The env reuses its observation array: a step changed the observation that came before."
                advice = "Return a copy. relive makes its own, but wrappers that keep observations do not."
                yield Finding("warning", "reused-array", problem, advice)
        self._previous = self._player.raw_obs, move.next_obs

    def _check_endings(self) -> Iterator[Finding]:
        lengths = self.statistics.lengths
        running = self.statistics.longest_running
        spec = self._player.env.spec
        has_limit = spec is not None and spec.max_episode_steps is not None
        if not has_limit and (not lengths or running > max(5_000, 10 * max(lengths))):
            problem = f"An episode may never end: one was still going after {running:,} steps of random play."
            advice = "If it has no end, set env.wrappers: [{name: TimeLimit, kwargs: {max_episode_steps: 1000}}]."
            # A slow env may not have had the time for one episode.
            yield Finding("warning" if running >= 2_000 else "note", "never-ends", problem, advice)
        if lengths and set(lengths) == {1}:
            advice = "Unless the task is a bandit, look at what step returns as terminated and truncated."
            yield Finding("warning", "one-step", "Every episode ended at its first step.", advice)

    def _check_rewards(self) -> Iterator[Finding]:
        reward = self.statistics.rewards.low[0]
        changes = self._reward_changes
        # A reward that is paid only at the end rises once in an episode.
        if reward >= 0 and not changes[-1] and changes[0] > changes[1] > max(20, 2 * len(self.returns)):
            problem = "Within an episode the reward only ever grows, as a running score would."
            yield Finding("warning", "running-score", problem, "Return what this step earned, not the total so far.")
        if reward != self.statistics.rewards.high[0]:
            return
        steps = self.statistics.steps
        advice = "Make sure that step returns the reward. If it is only rare, reward progress or start nearer the goal."
        if reward == 0:
            yield Finding("warning", "no-reward", f"There was no reward in {steps:,} steps of random play.", advice)
        elif len(self.returns) > 1 and len(self.statistics.lengths) == 1:
            problem = f"Every reward was {reward:g} and every episode equally long, so no action looks better."
            yield Finding("warning", "no-reward", problem, advice)

    def _check_observations(self) -> Iterator[Finding]:
        is_constant = all((part.low == part.high).all() for part in self.statistics.parts)
        if not self._changes and (is_constant or set(self.statistics.lengths) != {1}):
            span = f"through {self.statistics.steps:,} steps" if is_constant else "within each episode"
            problem = f"The observation was constant {span}."
            yield Finding("warning", "constant-observation", problem, "Build it from the current state at each step.")
        idle = sorted(action for action, tries in self._tries.items() if tries >= 50 and action not in self._effective)
        if idle and self._changes:
            problem = f"These actions never changed the observation: {str(idle)[1:-1]:.80}."
            advice = "Unless they are meant to wait, handle them in step or shrink action_space."
            yield Finding("note", "idle-action", problem, advice)


def _check_types(player: Player) -> Iterator[Finding]:
    given = dict(nested.named_leaves(player.raw_obs, "observation"))
    for name, stored in without_mask(player.obs):
        value = given.get(name)
        if isinstance(value, np.ndarray) and value.ndim and not np.can_cast(value.dtype, stored.dtype):
            problem = f"{name} has dtype {value.dtype}, but its space has {stored.dtype}, so it is converted."
            advice = f"Return it with .astype(np.{stored.dtype}), or change the space."
            yield Finding("warning", "dtype", problem, advice)


def _check_action_space(space: spaces.Space[Nested]) -> Iterator[Finding]:
    if isinstance(space, spaces.Box) and max(np.abs(space.low).max(), np.abs(space.high).max()) > 1e30:
        problem = "The actions have no bounds, so an agent cannot know what sizes to try."
        yield Finding("warning", "action-bounds", problem, "Give action_space finite bounds, best -1 and 1.")
