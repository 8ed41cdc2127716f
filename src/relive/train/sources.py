"""Where a run's experience comes from."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from relive.core.errors import InputError
from relive.core.imports import import_object
from relive.envs import VectorSource, create_env
from relive.train.config import Config

FACTORY = "<factory>"
SOURCES = {"offline": "relive.train.offline:OfflineSource"}
"""Config sections that replace the vector env, each with a class built as `Source(config, envs)`."""


class Envs:
    """Makes the envs of a run, from the config or from a factory that stands in for `env.id`."""

    def __init__(self, config: Config, factory: Callable[..., Any] | str | None = None) -> None:
        self._config, self._factory = config, factory
        self._specimen: Any = None
        self.exist = factory is not None or config.env.id is not None

    def for_training(self) -> VectorSource:
        config = self._config
        return self._source(self._create(config.system.num_envs, 0, {}), config.env.info_keys)

    def for_evaluation(self, count: int, *, first_rank: int | None = None, **kwargs: Any) -> VectorSource:
        first_rank = self._config.system.num_envs if first_rank is None else first_rank
        return self._source(self._create(count, first_rank, self._config.train.eval_kwargs | kwargs), [])

    def truthful_config(self, source: Any) -> Config:
        """Return the config to store. It must not name an env that a factory has replaced with another."""
        if self._factory is None:
            return self._config
        name = self._factory if isinstance(self._factory, str) else FACTORY
        if name == FACTORY and isinstance(source, VectorSource):
            spec = source.envs.get_attr("spec")[0]  # type: ignore[attr-defined]
            if spec is not None and spec.id == self._config.env.id and _is_as_registered(spec):
                return self._config
        return self._config.model_copy(update={"env": self._config.env.model_copy(update={"id": name})})

    def specimen(self) -> Any:
        """Return one unwrapped env in this process, for its methods. It is never stepped."""
        if self._specimen is None:
            rank = self._config.system.num_envs + self._config.train.eval_envs
            self._specimen = self._create(1, rank, {}, mode="sync")
        return self._specimen.get_attr("unwrapped")[0]

    def close(self) -> None:
        if self._specimen is not None:
            self._specimen.close()

    def _create(self, count: int, first_rank: int, kwargs: dict[str, Any], mode: str = "auto") -> Any:
        config = self._config
        settings = config.env.model_copy(update={"kwargs": config.env.kwargs | kwargs})
        options: dict[str, Any] = {"mode": mode, "seed": config.train.seed, "first_rank": first_rank}
        if self._factory is None and settings.id == FACTORY:
            raise InputError("This run's env came from a factory. Pass it again as env=, or set env.id to name it.")
        if self._factory is None:
            return create_env(settings, count, imports=config.imports, **options)
        return create_env(self._factory, count, imports=config.imports, config=settings, **options)

    def _source(self, envs: Any, info_keys: list[str]) -> VectorSource:
        try:
            return VectorSource(envs, info_keys=info_keys, log_info=self._config.train.log_info)
        except BaseException:
            envs.close()
            raise


def open_source(config: Config, envs: Envs) -> Any:
    for section, reference in SOURCES.items():
        if getattr(config, section) is not None:
            return import_object(reference)(config, envs)
    return envs.for_training()


def _is_as_registered(spec: Any) -> bool:
    known = gym.registry.get(spec.id)
    parts = ("kwargs", "max_episode_steps", "additional_wrappers")
    return known is not None and all(repr(getattr(spec, part)) == repr(getattr(known, part)) for part in parts)
