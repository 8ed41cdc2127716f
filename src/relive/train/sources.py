"""Where a run's experience comes from."""

from collections.abc import Callable
from typing import Any

from relive.core.imports import import_object
from relive.envs import VectorSource, create_env
from relive.train.config import Config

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
