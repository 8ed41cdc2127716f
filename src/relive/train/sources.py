"""Where a run's experience comes from."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from relive.core.errors import InputError
from relive.core.imports import import_object
from relive.envs import VectorSource, create_env
from relive.train.config import Config
from relive.train.run_source import RunSource

FACTORY = "<factory>"
SOURCES = {
    "offline": "relive.train.offline:OfflineSource",
    "league": "relive.league.source:LeagueSource",
    "server": "relive.remote.server_source:ServerSource",
    "ray": "relive.remote.cluster:ClusterSource",
}
"""Config sections that replace the vector env, each with a class built as `Source(config, envs)`."""


class EnvSource(VectorSource, RunSource):
    def summary(self) -> str:
        name = getattr(self.envs.spec, "id", "env")
        return f"{self.num_envs} × {name} ({self.envs.metadata['relive_mode']})"


class Envs:
    """Makes the envs of a run, from the config or from a factory that stands in for `env.id`."""

    def __init__(self, config: Config, factory: Callable[..., Any] | str | None = None) -> None:
        self._config, self.factory = config, factory
        self._specimen: Any = None
        self.exist = factory is not None or config.env.id is not None

    def for_training(self, ranks: range | None = None, mode: str = "auto") -> EnvSource:
        ranks = ranks or range(self._config.env_count)
        return self._source(self._create(len(ranks), ranks.start, {}, mode), self._config.env.info_keys)

    def for_evaluation(self, count: int, *, first_rank: int | None = None, **kwargs: Any) -> VectorSource:
        first_rank = self._config.env_count if first_rank is None else first_rank
        return self._source(self._create(count, first_rank, self._config.train.eval_kwargs | kwargs), [])

    def truthful_config(self, source: Any) -> Config:
        """Return the config to store. It must not name an env that a factory has replaced with another."""
        if self.factory is None:
            return self._config
        name = self.factory if isinstance(self.factory, str) else FACTORY
        if name == FACTORY and isinstance(source, VectorSource):
            spec = source.envs.get_attr("spec")[0]  # type: ignore[attr-defined]
            if spec is not None and spec.id == self._config.env.id and _is_as_registered(spec):
                return self._config
        return self._config.model_copy(update={"env": self._config.env.model_copy(update={"id": name})})

    def specimen(self) -> Any:
        """Return one unwrapped env in this process, for its methods. It is never stepped."""
        if self._specimen is None:
            rank = self._config.env_count + self._config.train.eval_envs
            self._specimen = self._create(1, rank, {}, mode="sync")
        return self._specimen.get_attr("unwrapped")[0]

    def close(self) -> None:
        if self._specimen is not None:
            self._specimen.close()

    def _create(self, count: int, first_rank: int, kwargs: dict[str, Any], mode: str = "auto") -> Any:
        config = self._config
        settings = config.env.model_copy(update={"kwargs": config.env.kwargs | kwargs})
        options: dict[str, Any] = {"mode": mode, "seed": config.train.seed, "first_rank": first_rank}
        if self.factory is None and settings.id == FACTORY:
            raise InputError("This run's env came from a factory. Pass it again as env=, or set env.id to name it.")
        if self.factory is None:
            return create_env(settings, count, imports=config.imports, **options)
        return create_env(self.factory, count, imports=config.imports, config=settings, **options)

    def _source(self, envs: Any, info_keys: list[str]) -> EnvSource:
        try:
            return EnvSource(envs, info_keys=info_keys, log_info=self._config.train.log_info)
        except BaseException:
            envs.close()
            raise


def open_source(config: Config, envs: Envs) -> RunSource:
    for section, reference in SOURCES.items():
        if getattr(config, section) is not None:
            return import_object(reference)(config, envs)
    return envs.for_training()


def _is_as_registered(spec: Any) -> bool:
    known = gym.registry.get(spec.id)
    parts = ("kwargs", "max_episode_steps", "additional_wrappers")
    return known is not None and all(repr(getattr(spec, part)) == repr(getattr(known, part)) for part in parts)
