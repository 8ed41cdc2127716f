"""Evaluates a stored policy in the env that it was trained in."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from relive.config.layers import override_layers
from relive.config.loading import code_references, load_config
from relive.config.schema import Config
from relive.core.errors import InputError
from relive.core.files import PathLike
from relive.core.imports import import_object, imports_limited
from relive.core.nested import Nested
from relive.core.seeding import derive_seed
from relive.envs import VectorSource
from relive.envs.making.lookup import explain_missing_packages
from relive.runs.policies import build_policy, read_policy, require_spaces, stored_sections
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
) -> Evaluation:
    """Play fresh episodes. Unless `deterministic` is given, the policy acts in the way that scored better."""
    stored = read_policy(path, checkpoint)
    recorder = None if video is None else Video(video)
    seed = derive_seed(seed, FRESH)
    evaluate_sides = import_object("relive.league.rating.evaluation:evaluate_stored")
    with config_to_play(stored, overrides or {}, trust=trust) as config:
        way: str = config.train.eval_actions
        if way == "auto":
            way = stored_way(path, stored)
        if deterministic is None and way != "auto":
            deterministic = way == "greedy"
        if config.league:
            return evaluate_sides(stored, config, episodes, seed, deterministic is not False, trust, recorder)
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
        stack.enter_context(limited_threads(1, fused=True))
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


@contextmanager
def config_to_play(stored: Mapping[str, Any], overrides: Mapping[str, Any], *, trust: bool) -> Iterator[Config]:
    """Yield the part of a policy file's config that builds its env.

    Without `trust`, the block can import only the code that `overrides` name.
    """
    # Acting needs no buffer, expert or data set, so their code need not be trusted.
    sections = stored_sections(stored)
    data = {key: sections.get(key) for key in ("imports", "code_paths", "env", "system", "train")}
    if "league" in sections:
        data["league"] = sections["league"] | {"scripted": {}}
    if not trust:
        data["code_paths"] = []
    changes = override_layers(overrides)[0].data
    if unusable := [key for key in changes if key not in data]:
        raise InputError(f"{unusable[0]} cannot change in an evaluation; only {', '.join(data)} can.")
    with imports_limited(trust=trust, allowed=code_references(changes)):
        config = load_config(data, overrides)
        if config.env.id is None:
            raise InputError("This run names no env. Give one with --set env.id=NAME.")
        yield config
