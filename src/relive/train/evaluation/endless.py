"""Episodes that may never end: when evaluation cuts them, and what the user is told."""

import math
import warnings

from gymnasium.envs.registration import EnvSpec

from relive.agents import BaseAgent
from relive.agents.reinforce import Reinforce
from relive.config.budget import is_chosen
from relive.config.loading import layers_of
from relive.config.run_sections import DEFAULT_EVAL_MAX_STEPS
from relive.config.schema import Config

LONG_EPISODE = 1_000
"""Steps that an episode may always last without being taken for endless."""
_SHORTEST_CUT = 100
_FREEWAY_STEPS = 2_501


class EpisodeLimit:
    """The length at which an evaluation cuts an episode.

    A `train.eval_max_steps` that the user chose is that length. Otherwise it starts where an evaluation takes half
    as many steps as the training before it. Once episodes are known to end, it doubles until it is `LONG_EPISODE`
    and twice the longest of them. It counts steps and not seconds, so that seeded runs repeat.
    """

    def __init__(self, config: Config) -> None:
        settings = config.train
        self.is_chosen = _is_chosen(config)
        steps_between = min(settings.eval_interval or config.total_steps, config.total_steps)
        share = max(_SHORTEST_CUT, steps_between // max(2 * settings.eval_episodes, 1))
        self.steps = settings.eval_max_steps if self.is_chosen else min(share, DEFAULT_EVAL_MAX_STEPS)
        self.give_up_after = math.inf if self.is_chosen else max(steps_between, LONG_EPISODE)
        """The steps that an evaluation may spend on nothing but cut episodes."""
        self.episodes_end = False

    def allow(self, length: int) -> None:
        """Make room for episodes like one that ended after `length` steps. 0 stands for no episode."""
        if not length or self.is_chosen:
            return
        self.episodes_end = True
        while self.steps < min(max(2 * length, LONG_EPISODE), DEFAULT_EVAL_MAX_STEPS):
            self.steps = min(2 * self.steps, DEFAULT_EVAL_MAX_STEPS)


def _is_chosen(config: Config) -> bool:
    """Say whether the user set `train.eval_max_steps`."""
    return config.train.eval_max_steps != DEFAULT_EVAL_MAX_STEPS or is_chosen("eval_max_steps", layers_of(config))


def declared_time_limit(config: Config, spec: EnvSpec | None, *, in_evaluation: bool) -> int:
    """Return the steps within which the env promises to end an episode, or 0 if it promises nothing of use.

    In training, a `train.eval_max_steps` above `LONG_EPISODE` is the user's word that episodes are only long.
    """
    if not in_evaluation and config.train.eval_max_steps > LONG_EPISODE and _is_chosen(config):
        return config.train.eval_max_steps
    if spec is not None and spec.id.startswith("MinAtar/Freeway"):  # The game has a clock that its spec leaves out.
        return _FREEWAY_STEPS
    kwargs = {} if spec is None else {"max_episode_steps": spec.max_episode_steps, **spec.kwargs}
    kwargs |= config.env.kwargs | (config.train.eval_kwargs if in_evaluation else {})
    if kwargs.get("max_num_frames_per_episode"):  # Atari counts frames, of which a step takes several.
        return DEFAULT_EVAL_MAX_STEPS
    limits = [each.get("max_episode_steps") for each in (kwargs, *(part.kwargs for part in config.env.wrappers))]
    return min((steps for steps in limits if isinstance(steps, int) and 0 < steps <= DEFAULT_EVAL_MAX_STEPS), default=0)


class EndlessWarning:
    """Tells the user, once a run, that episodes do not end."""

    def __init__(self, agent: BaseAgent) -> None:
        self._agent = agent
        self._is_given = False

    def in_training(self, steps_per_env: int) -> None:
        self._give(f"No episode has ended in {steps_per_env:,} steps of each env, so there is no return to report.")

    def in_evaluation(self, limit: int) -> None:
        self._give(f"Evaluation episodes do not end, so they are cut after {limit:,} steps and counted as they stand.")

    @property
    def blocks_learning(self) -> bool:
        return isinstance(self._agent, Reinforce) and not self._agent.updates

    def _give(self, finding: str) -> None:
        if self._is_given:
            return
        self._is_given = True
        if self.blocks_learning:
            finding += " REINFORCE learns only from episodes that have ended, and has made 0 updates."
        warnings.warn(
            f"{finding} If episodes never end, give the env a time limit in the config: "
            "`env: {wrappers: [{name: TimeLimit, kwargs: {max_episode_steps: 500}}]}`. "
            "If they are only long, set train.eval_max_steps above their length.",
            stacklevel=2,
        )
