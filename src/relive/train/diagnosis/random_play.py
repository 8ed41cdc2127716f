"""The return of random play, from the run's own first steps or else from its evaluation envs."""

from statistics import fmean

import numpy as np

from relive.agents import BaseAgent, OffPolicyAgent
from relive.agents.common.on_policy import OnPolicyAgent
from relive.config.schema import Config
from relive.core.errors import InputError
from relive.core.jit import running_time
from relive.core.nested import Array
from relive.core.seeding import derive_seed
from relive.core.steps import Steps
from relive.envs import VectorSource
from relive.envs.making.global_generators import global_generators_restored
from relive.spaces.codec import ActionCodec
from relive.train.episodes import EpisodeStats

_FEWEST_EPISODES = 5
_ENOUGH_EPISODES = 20
_SHARE_IN_WHOLE_EPISODES = 0.7
_MOST_TURNS = 2_000
_MOST_SECONDS = 0.5
_SHARE_OF_BUDGET = 0.01
_SHORTEST_RUN = 20_000
"""In steps. For a shorter run, playing extra episodes is not worth its time."""
_SEED_PURPOSE = 104


class RandomPlay:
    """Measures once, when the agent's own random steps are over. `is_on` says whether that is still to come."""

    def __init__(self, config: Config, agent: BaseAgent, *, is_untrained: bool) -> None:
        self._config = config
        is_long = config.train.max_seconds is not None or config.total_steps >= _SHORTEST_RUN
        # With other kwargs, the evaluation envs play another game than training does.
        self._may_play = is_long and not config.train.eval_kwargs
        self._steps_left = _random_steps(config, agent) if is_untrained else 0
        self._steps = self._steps_left
        self._episodes = EpisodeStats()
        # In a league, what random play earns depends on the opponent of the moment.
        self.is_on = config.league is None

    def see(self, steps: Steps, cuts: Array) -> None:
        if not self._steps_left:
            return
        self._episodes.abandon(cuts)
        if len(steps.env_ids) > self._steps_left:
            steps = steps.rows(slice(self._steps_left))
        self._steps_left -= len(steps.env_ids)
        self._episodes.add(steps, window_only=True)

    def measure(self, envs: VectorSource | None) -> float | None:
        """Return the mean return, or None if it is too early or no episode ends. `envs` are those of evaluation."""
        if self._steps_left:
            return None
        self.is_on = False
        episodes = self._episodes
        if episodes.count >= _FEWEST_EPISODES:
            steps_in_episodes = episodes.count * fmean(episode.length for episode in episodes.recent)
            # Otherwise the long episodes are still running, and the short ones would speak for all.
            if steps_in_episodes >= _SHARE_IN_WHOLE_EPISODES * self._steps:
                return fmean(episode.total_reward for episode in episodes.recent)
        if envs is None or not self._may_play:
            return None
        budget = self._config.train.max_seconds
        seconds = _MOST_SECONDS if budget is None else min(_MOST_SECONDS, _SHARE_OF_BUDGET * budget)
        with global_generators_restored():
            return _play(envs, self._config, running_time() + seconds)


def _random_steps(config: Config, agent: BaseAgent) -> int:
    """Return how many of a new run's first steps are random play."""
    if config.offline or getattr(agent.config, "expert", None):
        return 0
    if isinstance(agent, OffPolicyAgent):
        return agent.config.learning_starts
    return config.train.update_frequency if isinstance(agent, OnPolicyAgent) else 0


def _play(envs: VectorSource, config: Config, deadline: float) -> float | None:
    """Each env counts with equally many episodes. Taking all that finished would favour short ones."""
    try:
        codec = ActionCodec(envs.action_space, config.agent.action_range)
    except InputError:  # A space that only the user's own agent acts in.
        return None
    seed = derive_seed(config.train.seed, _SEED_PURPOSE)
    rng = np.random.default_rng(seed)
    stats = EpisodeStats()
    returns: list[list[float]] = [[] for _ in range(envs.num_envs)]
    rounds = 0
    envs.restart(seed)
    for _ in range(_MOST_TURNS):
        for episode in stats.add(envs.collect(lambda obs, env_ids: codec.random(rng, obs))):
            returns[episode.stream].append(episode.total_reward)
        stats.abandon(envs.cut_env_ids)
        rounds = min(map(len, returns))
        if rounds * envs.num_envs >= _ENOUGH_EPISODES or running_time() >= deadline:
            break
    return fmean(value for own in returns for value in own[:rounds]) if rounds else None
