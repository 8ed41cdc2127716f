"""One env in which a stored policy plays to be seen."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Protocol

from relive.config.schema import Config
from relive.core.errors import InputError
from relive.core.nested import Nested
from relive.runs.policies import build_policy, require_spaces
from relive.train.evaluation.episodes import play
from relive.train.evaluation.rendering import env_render_kwargs, observation_drawer, rendered
from relive.train.evaluation.sampling import may_need_sampling, stored_way
from relive.train.sources.envs import Envs

Show = Callable[[Any], None]
"""Takes a picture or text, or None if the env has drawn by itself."""


class Stage(Protocol):
    """Where episodes are played for `relive watch` and for a report's videos."""

    fps: float
    policies: list[Any]
    shows_observations: bool
    """Whether frames are the pictures that the policy sees, because the env does not render."""

    def build_policies(self, stored: Mapping[str, Any]) -> list[Any]:
        """Return the policies of a policy file, in the order of `policies`."""

    def play(self, episode: int, seed: int, deterministic: bool, show: Show) -> str:
        """Play one episode, showing a frame before each step. Return its result in a few words."""

    def close(self) -> None: ...


def open_stage(
    stored: Mapping[str, Any],
    config: Config,
    rank: int,
    opponent: str | None = None,
    *,
    trust: bool,
    needs_picture: bool = False,
) -> Stage:
    """With `needs_picture`, an env that draws only text or its own window is refused."""
    if config.league:
        from relive.league.stage import GameStage  # Only games need PettingZoo.

        return GameStage(stored, config, rank, opponent, trust=trust, needs_picture=needs_picture)
    if opponent is not None:
        raise InputError("--opponent: this run is no league, so its policy plays alone.")
    return EnvStage(stored, config, rank, trust=trust, needs_picture=needs_picture)


def free_rank(config: Config, *, is_training: bool) -> int:
    """Return the rank for a stage's env. The trainer's envs may hold the ports and files of the first ranks."""
    return config.env_count + config.train.eval_envs + 1 if is_training else 0


def acts_by_sampling(run: Path, stored: Mapping[str, Any], config: Config, stage: Stage) -> bool:
    """Act in the way that scored better. Until an evaluation has compared them, act as the agent was trained."""
    way: str = config.train.eval_actions
    if way == "auto":
        with suppress(InputError):  # A young run has no checkpoint to ask.
            way = stored_way(run, stored)
    return may_need_sampling(stage.policies[0]) if way == "auto" else way == "sampled"


class EnvStage:
    """Shows what the env renders, or else the pictures that the policy sees. A Godot game has its own window."""

    def __init__(
        self, stored: Mapping[str, Any], config: Config, rank: int, *, trust: bool, needs_picture: bool = False
    ) -> None:
        self.shows_observations = False
        self._config = config
        self._trust = trust
        self.policies = self.build_policies(stored)
        self._space = self.policies[0].observation_space
        with ExitStack() as stack:
            envs = stack.enter_context(closing(Envs(config)))
            if envs.are_godot:
                kwargs = _godot_kwargs(config.env.kwargs, is_training=rank > 0)
                self._draw: Callable[[Nested], Any] = lambda obs: None
            else:
                kwargs, self._draw = self._choose_drawing(envs, rank, needs_picture)
            self._source = stack.enter_context(closing(envs.for_evaluation(1, first_rank=rank, **kwargs)))
            self._source.keep_to(self._space)
            require_spaces(stored, self._source.observation_space, self._source.action_space)
            self.fps = float(self._source.envs.metadata.get("render_fps") or 30)
            self.close = stack.pop_all().close

    def build_policies(self, stored: Mapping[str, Any]) -> list[Any]:
        return [build_policy(stored, trust=self._trust)]

    def play(self, episode: int, seed: int, deterministic: bool, show: Show) -> str:
        limit = self._config.train.eval_max_steps
        options: dict[str, Any] = {"deterministic": deterministic, "on_obs": lambda obs: show(self._draw(obs))}
        result = play(self.policies[0], self._source, 1, seed, limit, **options)
        ending = ", cut there by train.eval_max_steps" * result.cut_episodes
        return f"return {result.mean_return:,.6g} in {result.lengths[0]:,} steps{ending}"

    def _choose_drawing(
        self, envs: Envs, rank: int, needs_picture: bool
    ) -> tuple[dict[str, Any], Callable[[Nested], Any]]:
        """Return the env's kwargs, and the function that makes a frame of the observations [1, ...]."""
        try:
            kwargs = env_render_kwargs(str(self._config.env.id), envs, rank, needs_picture=needs_picture)
            return kwargs, lambda obs: rendered(self._source)
        except InputError:
            if (draw := observation_drawer(self._space)) is None:
                raise
        warnings.warn("This env does not render, so the window shows the pictures that the policy sees.", stacklevel=2)
        self.shows_observations = True
        return {}, draw


def _godot_kwargs(kwargs: Mapping[str, Any], *, is_training: bool) -> dict[str, Any]:
    """Return what launches one more game, in a window and at its normal speed."""
    if kwargs.get("env_path"):
        return {"render_mode": "human", "port": 0}  # Any free port, since the trainer's games may hold theirs.
    if is_training:
        raise InputError(
            "This run is training in the game of Godot's editor, whose window shows it already. "
            "To see a second game, name an exported one with --set env.kwargs.env_path=FILE."
        )
    return {}
