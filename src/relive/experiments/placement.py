"""Decides where the runs of an experiment train, and how many at once."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import gymnasium as gym

from relive.agents import POLICY_REGISTRY
from relive.config.loading import code_references
from relive.config.schema import Config
from relive.core.arguments import parameters_of
from relive.core.cores import usable_cores
from relive.core.errors import InputError
from relive.envs.godot.settings import GodotSettings, is_godot
from relive.envs.making.factory import fill_rank
from relive.envs.making.lookup import find_env
from relive.experiments.cluster.pool import ClusterPool
from relive.experiments.jobs import Pool
from relive.experiments.pools import InlinePool, ProcessPool
from relive.experiments.runner import Runner
from relive.remote.cluster.ray_session import ray_session
from relive.replay import BUFFER_REGISTRY

MAX_JOBS = 4_096


@contextmanager
def open_runner(config: Config, jobs: int | None, runs: int = MAX_JOBS) -> Iterator[Runner]:
    """Yield a runner for up to `runs` runs that are like `config`. `jobs` is how many the user wants at once."""
    with ExitStack() as resources:
        pool: Pool
        if config.ray is not None and _spreads_over_cluster(config, jobs):
            ray = resources.enter_context(ray_session(config.ray))
            pool = cluster = ClusterPool(ray, config, min(jobs or runs, runs), is_exact=jobs is not None)
            summary = f"{_at_a_time(pool.width, cluster.cores)} on the Ray cluster"
        else:
            pool, summary = _local_pool(config, jobs, runs)
        resources.enter_context(closing(pool))
        yield Runner(
            pool, config.env.max_restarts, summary, gives_actors=config.ray is not None and isinstance(pool, InlinePool)
        )


def _spreads_over_cluster(config: Config, jobs: int | None) -> bool:
    """Say whether each run trains on a machine of the cluster. Otherwise a `ray` section gives each run its actors."""
    if config.ray is None or config.ray.epsilon_ladder or jobs == 1 or _is_known_only_here(config):
        return False
    return jobs is not None or _needs_the_machine(config) is None


def _local_pool(config: Config, jobs: int | None, runs: int) -> tuple[Pool, str]:
    if config.ray is not None:
        return InlinePool(), "one at a time, each with its own Ray actors"
    if _is_known_only_here(config):
        return InlinePool(), "one at a time, since only this program knows the env or the agent"
    if jobs is None and (reason := _needs_the_machine(config)):
        return InlinePool(), f"one at a time, since {reason} (--jobs overrides this)"
    cores = usable_cores()
    threads = 1 if config.system.threads == "auto" else config.system.threads
    width = max(1, min(jobs or cores // threads, runs))
    if width == 1:
        return InlinePool(), "one at a time"
    share = max(1, cores // width)
    return ProcessPool(width, share), _at_a_time(width, share)


def _at_a_time(width: int, cores: int) -> str:
    return f"{width} at a time, with {cores} core{'s' * (cores > 1)} each"


def _needs_the_machine(config: Config) -> str | None:
    """Say why two runs might reach the same port, file or game. They could do so without any error."""
    if config.server is not None:
        return "games connect to one port"
    if is_godot(config.env.id):
        settings = GodotSettings.of(config.env)
        return "the game connects to one port" if settings.env_path is None or settings.port else None
    arguments = [config.env.kwargs, config.train.eval_kwargs, *(wrapper.kwargs for wrapper in config.env.wrappers)]
    if repr(fill_rank(arguments, 0)) != repr(fill_rank(arguments, 1)) or _takes_rank(config):
        return "the env goes by its rank, so two runs might share a port or a file"
    if config.env.id is not None and not config.offline and config.env_count == 1 and not config.train.eval_episodes:
        return "the config opens only one copy of the env"
    return None


def _takes_rank(config: Config) -> bool:
    if config.env.id is not None and config.league is None:
        with suppress(InputError):  # The run itself will say what is wrong with the id.
            source = find_env(config.env.id)
            return callable(source) and "rank" in parameters_of(source) and "rank" not in config.env.kwargs
    return False


def _is_known_only_here(config: Config) -> bool:
    """Say whether the program that called the command has registered or defined something that the config names."""
    if any(reference.startswith("__main__:") for reference in code_references(config.plain())):
        return True
    if config.imports:  # They are taken to register whatever the config needs.
        return False
    names = (POLICY_REGISTRY, config.agent.name), (BUFFER_REGISTRY, config.replay.get("buffer_name", ""))
    if any(name in registry and registry.is_ad_hoc(name) for registry, name in names):
        return True
    # `env_specs` carries the registered envs whose classes can be found by name.
    return callable(getattr(gym.registry.get(config.env.id or ""), "entry_point", None))
