"""One env in which a stored policy plays to be seen."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from typing import Any, Protocol

import numpy as np

from relive.config.schema import Config
from relive.core.errors import InputError
from relive.core.nested import Nested
from relive.envs.making.lookup import explain_missing_packages
from relive.runs.policies import build_policy, require_spaces
from relive.train.evaluation.episodes import play
from relive.train.evaluation.video import is_picture, latest_picture
from relive.train.sources.envs import Envs

Show = Callable[[Any], None]
"""Takes what an env has drawn, or None if the env has a window of its own."""
HOW_TO_DRAW = (
    'Let it take render_mode="rgb_array", list that in metadata["render_modes"], and return a picture from render(). '
    "`relive eval` gives its score without one."
)


class Stage(Protocol):
    """Where episodes are played for `relive watch`."""

    fps: float
    policies: list[Any]

    def build_policies(self, stored: Mapping[str, Any]) -> list[Any]:
        """Return the policies of a policy file, in the order of `policies`."""

    def play(self, episode: int, seed: int, deterministic: bool, show: Show) -> str:
        """Play one episode, showing a frame before each step. Return its result in a few words."""

    def close(self) -> None: ...


class EnvStage:
    """Shows the env's pictures, or else lets it draw in its own window, or else shows what the policy sees."""

    def __init__(self, stored: Mapping[str, Any], config: Config, rank: int, *, trust: bool) -> None:
        self._config = config
        self._trust = trust
        self.policies = self.build_policies(stored)
        space = self.policies[0].observation_space
        with ExitStack() as stack:
            envs = stack.enter_context(closing(Envs(config)))
            self._mode = _render_mode(envs, rank)
            if self._mode is None and not is_picture(space):
                raise InputError(f"{config.env.id} cannot draw itself, so there is nothing to watch. {HOW_TO_DRAW}")
            kwargs: dict[str, Any] = {} if self._mode is None else {"render_mode": self._mode}
            self._source = stack.enter_context(closing(envs.for_evaluation(1, first_rank=rank, **kwargs)))
            self._source.keep_to(space)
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

    def _draw(self, obs: Nested) -> Any:
        if self._mode is None:
            return latest_picture(obs[0])
        with explain_missing_packages("Rendering"):
            (frame,) = self._source.envs.render()  # type: ignore[misc]
        return None if self._mode == "human" else frame


def _render_mode(envs: Envs, rank: int) -> str | None:
    """Return "rgb_array" if a spare env draws pictures, "human" if it declares only a window, or None."""
    with closing(envs.for_evaluation(1, first_rank=rank)) as plain:
        declared = plain.envs.metadata.get("render_modes") or []
    if "human" in declared and "rgb_array" not in declared:
        return "human"
    # Many envs draw without declaring it, and some declare it without drawing.
    try:
        source = envs.for_evaluation(1, first_rank=rank, render_mode="rgb_array")
    except InputError:
        return None
    with closing(source), suppress(NotImplementedError), explain_missing_packages("Rendering"):
        source.envs.reset()
        (frame,) = source.envs.render()  # type: ignore[misc]
        return "rgb_array" if np.ndim(frame) >= 2 else None
    return None
