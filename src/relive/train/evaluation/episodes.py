"""Measuring a policy on episodes that it does not learn from."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from relive.agents.common.policy import BasePolicy
from relive.core.errors import InputError
from relive.core.jit import running_time
from relive.core.nested import Array, Nested
from relive.core.seeding import derive_seed
from relive.envs import VectorSource, create_env
from relive.train.episodes import EpisodeStats, Finished, mean_info

FRESH, DURING_TRAINING = 100, 101
"""Seed purposes. No evaluation shares an episode with training, nor a final one with those that chose it."""
_SECONDS_BETWEEN_LINES = 5.0
_ROOM_FOR_AN_EPISODE = 1.2
"""Before a deadline, an episode starts only if there is time for this many times the longest so far."""


@dataclass
class Evaluation:
    """The returns and lengths of the episodes that a policy played."""

    returns: list[float]
    lengths: list[int]
    info: dict[str, float] = field(default_factory=dict)
    """Means of the logged `info` keys, and any measures of a learned representation."""
    cut_episodes: int = 0
    """How many of the episodes had not ended at the step limit. Their returns are those up to there."""
    sampled: bool = False
    """Whether actions were drawn from the policy, instead of its best ones being taken."""
    out_of_time: bool = False
    """Whether a budget in time cut the evaluation short, so that its score cannot be compared with others."""

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std_return(self) -> float:
        return float(np.std(self.returns))

    @property
    def mean_length(self) -> float:
        return float(np.mean(self.lengths))

    def summary(self) -> dict[str, float]:
        own = {name: getattr(self, name) for name in ("mean_return", "std_return", "episodes", "mean_length")}
        own |= {
            name: int(count) for name in ("cut_episodes", "sampled", "out_of_time") if (count := getattr(self, name))
        }
        return own | {key: value for key, value in self.info.items() if key not in own}


class EvaluationProgress:
    """An `on_step` for `play`, which shows a line every few seconds so that a long evaluation is not silent."""

    def __init__(self, episodes: int, show: Callable[[str], object]) -> None:
        self._episodes = episodes
        self._show = show
        self._steps = 0
        self._line_due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def __call__(self, done: int) -> None:
        self._steps += 1
        if (now := time.monotonic()) >= self._line_due:
            self._line_due = now + _SECONDS_BETWEEN_LINES
            self._show(f"evaluating: {done} of {self._episodes} episodes done after {self._steps:,} steps")


def evaluate(
    policy: Any,
    env: Any,
    episodes: int = 10,
    *,
    seed: int = 0,
    num_envs: int = 1,
    deterministic: bool = True,
    log_info: Iterable[str] = (),
    max_steps: int = 100_000,
) -> Evaluation:
    """Play episodes in `env`: an id, a factory or an env config, as for `create_env`."""
    policy = deepcopy(policy) if isinstance(policy, BasePolicy) else policy  # Playing resets and reseeds it.
    with closing(create_env(env, num_envs)) as envs:
        source = VectorSource(envs, log_info=log_info)
        source.keep_to(getattr(policy, "observation_space", None))
        return play(policy, source, episodes, derive_seed(seed, FRESH), max_steps, deterministic=deterministic)


def play(
    policy: Any,
    source: VectorSource,
    episodes: int,
    seed: int,
    max_steps: int,
    *,
    deterministic: bool = True,
    on_step: Callable[[int], None] | None = None,
    on_obs: Callable[[Nested], None] | None = None,
    give_up_after: float = math.inf,
    deadline: float = math.inf,
) -> Evaluation:
    """Each env plays a fixed share. Taking the first to finish would favour short episodes.

    Before every step, `on_step` is told how many episodes are done, and `on_obs` gets the observations [N, ...].
    Once `give_up_after` steps have gone into two or more episodes, and all were cut, the rest are left out.
    So are episodes that are unlikely to end by the `running_time` of `deadline`. Those that run into it are cut.
    """
    if episodes < 1:
        raise InputError(f"episodes: expected at least 1, got {episodes}.")
    source.restart(seed)
    policy.reset()
    if hasattr(policy, "rng"):
        policy.rng = np.random.default_rng(seed)
    remaining = [len(range(stream, episodes, source.num_envs)) for stream in range(source.num_envs)]
    stats, played, reward, turn = EpisodeStats(), list[Finished](), np.zeros(source.num_envs), 0
    cut_episodes = 0
    out_of_time = False
    start = running_time()

    def choose(obs: Nested, env_ids: Array) -> Nested:
        if on_obs is not None:
            on_obs(obs)
        return policy.act(obs, deterministic=deterministic, env_ids=env_ids, reward=reward[env_ids])

    while any(remaining):
        if cut_episodes == len(played) > 1 and cut_episodes * max_steps >= give_up_after:
            break
        if on_step is not None:
            on_step(len(played))
        steps, turn = source.collect(choose), turn + 1
        reward[steps.env_ids] = steps.reward
        finished = stats.add(steps)
        if ended := source.cut_env_ids.tolist():
            stats.abandon(source.cut_env_ids)
        overlong = stats.overlong(max_steps) if turn >= max_steps else []
        now = running_time()
        turns_left = (deadline - now) * turn / max(now - start, 1e-9)
        if turns_left < 1:
            unfinished = _unfinished(stats, remaining)
            out_of_time = bool(unfinished)
            overlong += unfinished
        elif overlong:
            source.reset_streams([episode.stream for episode in overlong])
        for episode in finished + overlong:
            ended.append(episode.stream)
            if remaining[episode.stream]:
                remaining[episode.stream] -= 1
                played.append(episode)
                cut_episodes += episode in overlong
                if deadline < math.inf and turns_left < _ROOM_FOR_AN_EPISODE * max(each.length for each in played):
                    remaining[episode.stream] = 0
        if ended:
            policy.reset(np.array(ended))
            reward[ended] = 0
    returns, lengths = [episode.total_reward for episode in played], [episode.length for episode in played]
    return Evaluation(returns, lengths, mean_info(played), cut_episodes, not deterministic, out_of_time)


def _unfinished(stats: EpisodeStats, remaining: list[int]) -> list[Finished]:
    """Remove the running episodes, and return those that belong to an env's share."""
    return [episode for episode in stats.overlong(1) if remaining[episode.stream]]
