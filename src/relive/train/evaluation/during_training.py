"""Evaluation during a run, with envs and a copy of the policy of its own."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from statistics import fmean

from relive.agents import BaseAgent
from relive.config.run_sections import DEFAULT_EVAL_MAX_STEPS
from relive.config.schema import Config
from relive.core.errors import InputError
from relive.core.seeding import derive_seed
from relive.core.steps import Policy
from relive.envs import VectorSource
from relive.runs.folder import RunFolder
from relive.runs.policies import require_spaces, space_specs
from relive.train.episodes import Finished
from relive.train.evaluation.best import BestPolicy
from relive.train.evaluation.endless import LONG_EPISODE, EndlessWarning, EpisodeLimit, declared_time_limit
from relive.train.evaluation.episodes import DURING_TRAINING, Evaluation, play
from relive.train.evaluation.sampling import describe_gap, may_need_sampling, play_better_way
from relive.train.evaluation.spectrum import compare_spectrum, has_spectrum, plot_spectrum
from relive.train.sources.envs import Envs
from relive.train.sources.protocol import SourceInfo

_TRIAL_STEPS = 5_000
"""Once a run, this many steps may go into seeing whether episodes are endless or only long."""


class Evaluator:
    """Scores the agent's policy, and offers it as the run's best."""

    def __init__(self, config: Config, envs: Envs, source: SourceInfo, endless: EndlessWarning) -> None:
        self._config = config
        self._envs = envs
        self._play_instead = source.evaluate
        self._endless = endless
        self._source: VectorSource | None = None
        self._limit = EpisodeLimit(config)
        self._had_trial = False
        self.is_on = config.train.eval_episodes > 0 and envs.exist
        self.gap_warning: str | None = None
        """Set while the latest evaluation shows sampled actions far ahead of greedy ones."""
        if config.train.stop_return is not None and not self.is_on:
            raise InputError("train.stop_return goes by evaluations, which need an env and train.eval_episodes.")

    def keep_best_in(self, run: RunFolder) -> None:
        self._run = run
        self.best = BestPolicy(run, self._config)
        if not self._limit.is_chosen and self.best.max_steps != DEFAULT_EVAL_MAX_STEPS:
            self._limit.steps = max(self._limit.steps, self.best.max_steps)

    def check(self, agent: BaseAgent) -> None:
        """Start the envs now, so that a fault in them shows before any training time is spent."""
        if self.is_on and self._source is None and self._play_instead is None:
            self._source = self._envs.for_evaluation(
                min(self._config.train.eval_envs, self._config.train.eval_episodes)
            )
            self._source.keep_to(agent.observation_space)
            require_spaces(space_specs(agent), self._source.observation_space, self._source.action_space)
            self._limit.allow(declared_time_limit(self._config, self._source.envs.spec, in_evaluation=True))

    def evaluate(
        self, agent: BaseAgent, env_steps: int, recent: Sequence[Finished], on_step: Callable[[int], None]
    ) -> dict[str, float]:
        """Return the `eval/` metrics. `recent` are the latest training episodes, and `on_step` is as for `play`."""
        settings = self._config.train
        seed = derive_seed(derive_seed(settings.seed, DURING_TRAINING), env_steps)
        if self._play_instead is not None:
            return _as_metrics(self._play_instead(settings.eval_episodes, seed, on_step))
        policy = deepcopy(agent.policy)
        self._limit.allow(max((episode.length for episode in recent), default=0))
        play_one_way = partial(self._play, policy, seed, on_step)
        # Training episodes are the sampled policy's, so they tell its return for free if the env is the same.
        is_known = recent and not settings.eval_kwargs and may_need_sampling(policy)
        sampled_estimate = fmean(episode.total_reward for episode in recent) if is_known else math.nan
        if settings.eval_actions == "auto" and may_need_sampling(policy):
            result = play_better_way(play_one_way, sampled_estimate)
        else:
            result = play_one_way(settings.eval_actions != "sampled")
        self.gap_warning = describe_gap(result, sampled_estimate)
        score, spectrum = result.mean_return, None
        if not agent.maximizes_return:
            score = env_steps
            if has_spectrum(policy, self._envs.specimen()):
                spectrum = compare_spectrum(policy, self._envs.specimen())
                result.info |= spectrum.summary()
        self.best.offer(agent, env_steps, score, result, self._limit.steps)
        self._limit.allow(max((length for length in result.lengths if length < self._limit.steps), default=0))
        if spectrum is not None and env_steps >= self._config.total_steps and hasattr(self._envs.specimen(), "walls"):
            plot_spectrum(spectrum, self._envs.specimen().walls, self._run.path / "eigenvectors.png")
        return _as_metrics(result)

    def close(self) -> None:
        if self._source is not None:
            self._source.close()

    def _play(self, policy: Policy, seed: int, on_step: Callable[[int], None], deterministic: bool) -> Evaluation:
        assert self._source is not None
        limit, episodes = self._limit, self._config.train.eval_episodes
        play_up_to = partial(play, policy, self._source, seed=seed, deterministic=deterministic, on_step=on_step)
        if not limit.episodes_end:
            self._try_long_episode(play_up_to, self._source.num_envs)
        result = play_up_to(episodes, max_steps=limit.steps, give_up_after=limit.give_up_after)
        if result.cut_episodes and self._try_long_episode(play_up_to, self._source.num_envs):
            result = play_up_to(episodes, max_steps=limit.steps, give_up_after=limit.give_up_after)
        if result.cut_episodes and not limit.is_chosen:
            self._endless.in_evaluation(limit.steps)
        return result

    def _try_long_episode(self, play_up_to: Callable[..., Evaluation], num_envs: int) -> bool:
        """Once a run, let one episode go past the limit. Return whether it ended, and so raised the limit."""
        before = self._limit.steps
        patience = max(LONG_EPISODE, _TRIAL_STEPS // num_envs)
        if self._had_trial or self._limit.is_chosen or patience <= before:
            return False
        self._had_trial = True
        trial = play_up_to(1, max_steps=patience)
        if not trial.cut_episodes:
            self._limit.allow(trial.lengths[0])
        return self._limit.steps > before


def _as_metrics(result: Evaluation) -> dict[str, float]:
    return {f"eval/{key}": value for key, value in result.summary().items()}
