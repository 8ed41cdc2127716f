"""Evaluation during a run, with envs and a copy of the policy of its own."""

import math
import warnings
from collections.abc import Callable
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
from relive.train.evaluation.best import BestPolicy
from relive.train.evaluation.endless import LONG_EPISODE, EndlessWarning, EpisodeLimit, declared_time_limit
from relive.train.evaluation.episodes import DURING_TRAINING, Evaluation, play
from relive.train.evaluation.sampling import describe_gap, may_need_sampling, play_better_way
from relive.train.evaluation.spectrum import compare_spectrum, has_spectrum, plot_spectrum
from relive.train.learner import Learner
from relive.train.sources.envs import Envs
from relive.train.sources.protocol import SourceInfo

_TRIAL_STEPS = 5_000
"""Once a run, this many steps may go into seeing whether episodes are endless or only long."""
_LATEST_EPISODES = 20
_LEAGUE_TURNS_PER_STEP = 4
"""A league plays from both sides, and the opponent moves too."""
_LAST_ONE_CUT = (
    "The time ran out in the last evaluation, so its score cannot be compared, and the last policy is kept as the "
    "best. `relive eval` plays whole episodes with it."
)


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
        self.is_on = config.train.eval_episodes > 0 and envs.exist and not envs.has_no_spare
        self.gap_warning: str | None = None
        """Set while the latest evaluation shows sampled actions far ahead of greedy ones."""
        if config.train.stop_return is not None and not (self.is_on or envs.has_no_spare):
            raise InputError("train.stop_return goes by evaluations, which need an env and train.eval_episodes.")

    @property
    def envs(self) -> VectorSource | None:
        """The envs that evaluations are played in, if they are not the source's own affair."""
        return self._source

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

    def reopen(self, config: Config, source: SourceInfo, agent: BaseAgent) -> None:
        """Start the envs of another stage, after `close`. Its episodes may have another length."""
        self._config = config
        self._play_instead = source.evaluate
        self._limit = EpisodeLimit(config)
        self._had_trial = False
        self.gap_warning = None
        self.check(agent)

    def evaluate(self, learner: Learner, on_step: Callable[[int], None], deadline: float) -> dict[str, float]:
        """Return the `eval/` metrics. `on_step` and `deadline` are as for `play`."""
        settings = self._config.train
        agent, env_steps, recent = learner.agent, learner.env_steps, learner.episodes.recent
        is_last = env_steps >= learner.last_step
        seed = derive_seed(derive_seed(settings.seed, DURING_TRAINING), env_steps)
        if self._play_instead is not None:
            learner.evaluation_deadline = deadline
            return _as_metrics(self._play_instead(settings.eval_episodes, seed, on_step))
        policy = deepcopy(agent.finished_policy)
        self._limit.allow(max((episode.length for episode in recent), default=0))
        play_one_way = partial(self._play, policy, seed, on_step, deadline)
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
        if not result.out_of_time:
            self.best.offer(agent, env_steps, score, result, self._limit.steps)
            self._limit.allow(max((length for length in result.lengths if length < self._limit.steps), default=0))
        elif is_last:
            self.best.replace(agent, env_steps, result, self._limit.steps)
            warnings.warn(_LAST_ONE_CUT, stacklevel=2)
        if spectrum is not None and is_last and hasattr(self._envs.specimen(), "walls"):
            plot_spectrum(spectrum, self._envs.specimen().walls, self._run.path / "eigenvectors.png")
        return _as_metrics(result)

    def rehearse(self, agent: BaseAgent, on_step: Callable[[int], None]) -> None:
        """Start an evaluation that counts for nothing. `on_step` ends it by raising."""
        episodes = self._config.train.eval_episodes
        seed = derive_seed(self._config.train.seed, DURING_TRAINING)
        if self._play_instead is not None:
            self._play_instead(episodes, seed, on_step)
        elif self._source is not None:
            play(deepcopy(agent.policy), self._source, episodes, seed, self._limit.steps, on_step=on_step)

    def expected_turns(self, learner: Learner) -> float:
        """Return about how many turns an evaluation takes, if its episodes are like the latest of training."""
        lengths = [episode.length for episode in learner.episodes.recent][-_LATEST_EPISODES:]
        if not lengths and not self._config.offline:
            lengths = [min(learner.env_steps // self._config.env_count, self._limit.steps)]
        length = min(fmean(lengths or [0]), self._config.train.eval_max_steps)
        if self._source is None:
            return _LEAGUE_TURNS_PER_STEP * length
        return math.ceil(self._config.train.eval_episodes / self._source.num_envs) * length

    def close(self) -> None:
        if self._source is not None:
            self._source.close()
            self._source = None

    def _play(
        self, policy: Policy, seed: int, on_step: Callable[[int], None], deadline: float, deterministic: bool
    ) -> Evaluation:
        assert self._source is not None
        limit, episodes = self._limit, self._config.train.eval_episodes
        play_up_to = partial(play, policy, self._source, seed=seed, deterministic=deterministic, on_step=on_step)
        play_up_to = partial(play_up_to, deadline=deadline)
        trial = None if limit.episodes_end else self._try_long_episode(play_up_to, self._source.num_envs)
        if trial is not None and trial.out_of_time:
            return trial
        result = play_up_to(episodes, max_steps=limit.steps, give_up_after=limit.give_up_after)
        if result.cut_episodes and not result.out_of_time:
            before = limit.steps
            self._try_long_episode(play_up_to, self._source.num_envs)
            if limit.steps > before:
                result = play_up_to(episodes, max_steps=limit.steps, give_up_after=limit.give_up_after)
        # A few cut episodes among many that end are only long, and the report counts them.
        if 2 * result.cut_episodes >= result.episodes and not (limit.is_chosen or result.out_of_time):
            self._endless.in_evaluation(limit.steps)
        return result

    def _try_long_episode(self, play_up_to: Callable[..., Evaluation], num_envs: int) -> Evaluation | None:
        """Once a run, let one episode go past the limit, and return it. If it ends, it raises the limit."""
        patience = max(LONG_EPISODE, _TRIAL_STEPS // num_envs)
        if self._had_trial or self._limit.is_chosen or patience <= self._limit.steps:
            return None
        trial = play_up_to(1, max_steps=patience)
        self._had_trial = not trial.out_of_time
        if not trial.cut_episodes:
            self._limit.allow(trial.lengths[0])
        return trial


def _as_metrics(result: Evaluation) -> dict[str, float]:
    return {f"eval/{key}": value for key, value in result.summary().items()}
