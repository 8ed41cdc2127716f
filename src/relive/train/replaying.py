"""Evaluates a stored policy in the env that it was trained in."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from relive.core.errors import InputError
from relive.core.files import PathLike
from relive.core.imports import import_object, imports_limited
from relive.envs.lookup import explain_missing_packages
from relive.envs.seeding import derive_seed
from relive.train.assembly import limited_threads
from relive.train.config import Config
from relive.train.config_layers import override_layers
from relive.train.config_loading import code_references, load_config
from relive.train.evaluation import FRESH, Evaluation, play
from relive.train.policies import build_policy, read_policy, require_spaces, stored_sections
from relive.train.sources import Envs
from relive.train.spectrum import compare_spectrum, has_spectrum
from relive.train.video import Video


def evaluate_run(
    path: PathLike,
    *,
    checkpoint: str | int = "best",
    overrides: Mapping[str, Any] | None = None,
    episodes: int = 10,
    seed: int = 0,
    deterministic: bool = True,
    trust: bool = False,
    video: Path | None = None,
) -> Evaluation:
    stored = read_policy(path, checkpoint)
    recorder = None if video is None else Video(video)
    evaluate_sides = import_object("relive.league.evaluation:evaluate_stored")
    with config_to_play(stored, overrides or {}, trust=trust) as config:
        evaluate = evaluate_sides if config.league else _evaluate_in_env
        return evaluate(stored, config, episodes, derive_seed(seed, FRESH), deterministic, trust, recorder)


def _evaluate_in_env(
    stored: Mapping[str, Any],
    config: Config,
    episodes: int,
    seed: int,
    deterministic: bool,
    trust: bool,
    recorder: Video | None,
) -> Evaluation:
    policy = build_policy(stored, trust=trust)
    with ExitStack() as stack:
        stack.enter_context(limited_threads(1, fused=True))
        envs = stack.enter_context(closing(Envs(config)))
        count, options = (
            (1, {"render_mode": "rgb_array"}) if recorder else (min(config.train.eval_envs, max(episodes, 1)), {})
        )
        source = stack.enter_context(closing(envs.for_evaluation(count, first_rank=0, **options)))
        require_spaces(stored, source.observation_space, source.action_space)

        def record(done: int) -> None:
            if recorder is not None and not recorder.is_full:
                with explain_missing_packages("Rendering"):
                    recorder.add(source.envs.render())

        limit = config.train.eval_max_steps
        result = play(policy, source, episodes, seed, limit, deterministic=deterministic, on_step=record)
        if hasattr(policy, "represent") and has_spectrum(policy, envs.specimen()):
            result.info |= compare_spectrum(policy, envs.specimen()).summary()
        if recorder is not None:
            recorder.save(source.envs.metadata.get("render_fps", 30))
    return result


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
