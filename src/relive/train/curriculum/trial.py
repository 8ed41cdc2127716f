"""Refuses stages that cannot work, before any training time is spent on them."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.config.schema import Config
from relive.config.stages import Stage
from relive.core.errors import InputError
from relive.envs import VectorSource
from relive.spaces.codec import ActionCodec
from relive.spaces.leaves import leaf_spaces
from relive.spaces.matching import difference
from relive.train.composition import open_source
from relive.train.curriculum.progression import listed_stage
from relive.train.sources.adapting import as_block_source
from relive.train.sources.envs import Envs
from relive.train.sources.protocol import SourceInfo


def why_no_stages(config: Config, envs: Envs, *, has_own_source: bool) -> str | None:
    """Say why this run cannot make its envs anew with other arguments, or return None if it can."""
    if has_own_source:
        return "the trainer does not make the envs of a `source=`. Change them yourself between two reports"
    if config.offline:
        return "an `offline` run learns from stored steps, which no argument of the env changes"
    if config.server:
        return "the games that connect to a `server` are not made by the trainer. Change them in the game"
    if envs.are_godot:
        return "the kwargs of `godot` set up the connection, and do not reach a running game. Change it in the game"
    return None


def try_stages(config: Config, envs: Envs) -> SourceInfo:
    """Make one env of each stage, and compare it with the last stage's. Return what that one says of itself."""
    *early, last = (listed_stage(config, number + 1) for number in range(len(config.curriculum) + 1))
    with refusing("curriculum", last):
        task = _try(config, envs)
    for stage in filter(None, early):
        with refusing("curriculum", stage):
            require_same_task(task, _try(config.in_stage(stage), envs))
            if config.train.eval_kwargs and config.train.eval_episodes:
                _try(
                    config.in_stage(stage.model_copy(update={"kwargs": stage.kwargs | config.train.eval_kwargs})), envs
                )
    return task


@contextmanager
def refusing(name: str, stage: Stage | None) -> Iterator[None]:
    """Name the stage in whatever an env raises. `name` is the key or the call that asked for the stage."""
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, InputError) else f"The env raised {type(error).__name__}: {error}"
        raise InputError(f"{name}: cannot use {stage}. {cause}") from error


def require_same_task(task: SourceInfo, stage: SourceInfo) -> None:
    """Refuse a stage that the agents of `task` cannot play."""
    causes = [
        f"{name} is {stage.fixed.get(name)} in this stage and {value} for the agent"
        for name, value in task.fixed.items()
        if stage.fixed.get(name) != value
    ]
    for side, (observations, actions) in () if causes else task.spaces.items():
        if side not in stage.spaces:
            raise InputError("Its players' spaces differ in other ways than the agents', who play every stage.")
        own_observations, own_actions = stage.spaces[side]
        cause = difference(own_observations, observations, "the observation", bounds=False)
        cause = cause or _misfit(own_observations, observations) or difference(own_actions, actions, "the action")
        causes += filter(None, [cause])
    if causes:
        raise InputError(
            f"One agent plays every stage, so all need the same spaces and players, but {causes[0]}. "
            "Let the env pad a smaller stage to the size of the largest."
        )


def _misfit(stage: Space[Any], task: Space[Any]) -> str | None:
    """Buffers keep the agent's dtypes, and a network may have an input for each whole number within its bounds."""
    parts = dict(leaf_spaces(task))
    for path, ours in leaf_spaces(stage):
        theirs = parts[path]
        if isinstance(ours, spaces.Box) and isinstance(theirs, spaces.Box):
            is_within = (ours.low >= theirs.low).all() and (ours.high <= theirs.high).all()
            if ours.dtype != theirs.dtype or not (is_within or np.issubdtype(ours.dtype, np.floating)):
                return f"the observation has {ours} in this stage, which does not fit into the agent's {theirs}"
    return None


def _try(config: Config, like: Envs) -> SourceInfo:
    """Open the run's source with one env, here and not in a cluster, and take a step."""
    config = config.model_copy(update={"system": config.system.model_copy(update={"num_envs": 1}), "ray": None})
    envs = Envs(config, like.factory)
    envs.policy_space = like.policy_space
    # What there is to say of the env is said when the run opens it.
    with warnings.catch_warnings(action="ignore"), closing(envs):
        envs.seed_process()
        with closing(open_source(config, envs)) as source:
            if isinstance(source, VectorSource):
                _step(source)
            return as_block_source(source).info


def _step(source: VectorSource) -> None:
    try:
        codec = ActionCodec(source.action_space)
    except InputError:  # A space that only the user's own agent acts in.
        return
    source.collect(lambda obs, env_ids: codec.random(np.random.default_rng(0), obs))
