"""Evaluates a stored policy in the env that it was trained in."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from relive.config.schema import Config
from relive.core.errors import InputError
from relive.core.files import PathLike
from relive.core.nested import Nested
from relive.core.seeding import derive_seed
from relive.envs import VectorSource
from relive.envs.making.lookup import explain_missing_packages
from relive.runs.playing import config_to_play
from relive.runs.policies import build_policy, read_policy, require_spaces
from relive.train.assembly import limited_threads
from relive.train.evaluation.episodes import FRESH, Evaluation, EvaluationProgress, play
from relive.train.evaluation.sampling import may_need_sampling, play_better_way, stored_way
from relive.train.evaluation.spectrum import compare_spectrum, has_spectrum
from relive.train.evaluation.video import Video, is_picture, latest_picture
from relive.train.sources.envs import Envs


def evaluate_run(
    path: PathLike,
    *,
    checkpoint: str | int = "best",
    overrides: Mapping[str, Any] | None = None,
    episodes: int = 10,
    seed: int = 0,
    deterministic: bool | None = None,
    trust: bool = False,
    video: Path | None = None,
    show_progress: Callable[[str], object] = lambda line: None,
    simulations: int = 0,
) -> Evaluation:
    """Play fresh episodes. Unless `deterministic` is given, the policy acts in the way that scored better.

    An `alphazero` policy searches for `simulations` before each move.
    """
    stored = read_policy(path, checkpoint)
    recorder = None if video is None else Video(video)
    seed = derive_seed(seed, FRESH)
    with config_to_play(stored, overrides or {}, trust=trust) as config:
        way: str = config.train.eval_actions
        if way == "auto":
            way = stored_way(path, stored)
        if deterministic is None and way != "auto":
            deterministic = way == "greedy"
        if config.league:
            from relive.league.rating.evaluation import evaluate_stored  # Only games need PettingZoo.

            return evaluate_stored(
                stored, config, episodes, seed, deterministic is not False, trust, recorder, simulations
            )
        if simulations:
            raise InputError("Only an alphazero policy can search, and this run has no game to search.")
        progress = EvaluationProgress(episodes, show_progress)
        return _evaluate_in_env(stored, config, episodes, seed, deterministic, trust, recorder, progress)


def _evaluate_in_env(
    stored: Mapping[str, Any],
    config: Config,
    episodes: int,
    seed: int,
    deterministic: bool | None,
    trust: bool,
    recorder: Video | None,
    progress: EvaluationProgress,
) -> Evaluation:
    policy = build_policy(stored, trust=trust)
    with ExitStack() as stack:
        stack.enter_context(limited_threads(1))
        envs = stack.enter_context(closing(Envs(config)))
        if recorder is None:
            source, renders = envs.for_evaluation(min(config.train.eval_envs, max(episodes, 1)), first_rank=0), False
        else:
            source, renders = _open_to_film(envs, policy.observation_space)
        stack.enter_context(closing(source))
        source.keep_to(policy.observation_space)
        require_spaces(stored, source.observation_space, source.action_space)

        def record(obs: Nested) -> None:
            if recorder is not None and not recorder.is_full:
                with explain_missing_packages("Rendering"):
                    recorder.add(source.envs.render() if renders else [latest_picture(obs[0])])

        def play_one_way(greedy: bool) -> Evaluation:
            limit = config.train.eval_max_steps
            return play(policy, source, episodes, seed, limit, deterministic=greedy, on_step=progress, on_obs=record)

        if deterministic is None and recorder is None and may_need_sampling(policy):
            result = play_better_way(play_one_way)
        else:
            result = play_one_way(deterministic is not False)
        if hasattr(policy, "represent") and has_spectrum(policy, envs.specimen()):
            result.info |= compare_spectrum(policy, envs.specimen()).summary()
        if recorder is not None:
            recorder.save(source.envs.metadata.get("render_fps", 30))
    return result


def _open_to_film(envs: Envs, observation_space: object) -> tuple[VectorSource, bool]:
    """Return one env, and whether it renders. One that takes no `render_mode` is filmed by its observations."""
    try:
        return envs.for_evaluation(1, first_rank=0, render_mode="rgb_array"), True
    except InputError:
        if not is_picture(observation_space):
            raise
    source = envs.for_evaluation(1, first_rank=0)
    warnings.warn("This env does not render, so the video shows the pictures that the policy sees.", stacklevel=2)
    return source, False
