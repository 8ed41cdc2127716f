"""Makes the envs of a run."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

import gymnasium as gym

from relive.config.schema import Config
from relive.core.errors import InputError
from relive.envs import VectorSource, create_env
from relive.envs.godot.settings import is_godot
from relive.envs.making.global_generators import global_generators_restored, seed_global_generators
from relive.envs.vector.atari import ONE_LIFE_OPTIONS
from relive.envs.vector.same_step import SameStepVectorEnv

T = TypeVar("T")

FACTORY = "<factory>"


class EnvSource(VectorSource):
    def store_info(self, key: str) -> None:
        self._info_keys = (*self._info_keys, key)


class Envs:
    """Makes the envs of a run, from the config or from a factory that stands in for `env.id`."""

    def __init__(self, config: Config, factory: Callable[..., Any] | str | None = None) -> None:
        self._config = config
        self.factory = factory
        self.policy_space: gym.Space[Any] | None = None
        """The observations of a stored policy that the run goes on with. It may know nothing of the env's masks."""
        self.exist = factory is not None or config.env.id is not None
        self.are_godot = is_godot(config.env.id if factory is None else factory)
        self.info_keys = list(config.env.info_keys)
        self._training: EnvSource | None = None
        self._as_in_training: list[Any] = []
        """The vector envs made so far with the kwargs of training."""
        self._resources = ExitStack()
        self._spares = ExitStack()

    @property
    def has_no_spare(self) -> bool:
        """Whether training has taken the only env that there is."""
        return self.are_godot and self._training is not None

    def use(self, config: Config) -> None:
        """Make all later envs with another stage's kwargs. The caller closes those that it was given so far."""
        self._spares.close()
        self._config = config
        self._training = None
        self._as_in_training = []

    def for_training(self, ranks: range | None = None, mode: str = "auto") -> EnvSource:
        ranks = ranks or range(self._config.env_count)
        self._training = self._source(self._create(len(ranks), ranks.start, {}, mode), self.info_keys)
        return self._training

    def for_evaluation(self, count: int, *, first_rank: int | None = None, **kwargs: Any) -> VectorSource:
        first_rank = self._config.env_count if first_rank is None else first_rank
        whole_games = {option: False for option in ONE_LIFE_OPTIONS if self._config.env.kwargs.get(option)}
        kwargs = whole_games | self._config.train.eval_kwargs | kwargs
        return self._source(self._create(count, first_rank, kwargs, whole_games=True), [])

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

    def seed_process(self) -> None:
        """Seed `random` and `np.random` until `close`, for the draws that no env's private states cover."""
        self._resources.enter_context(global_generators_restored())
        seed_global_generators(self._config.train.seed)

    def store_info(self, key: str) -> bool:
        """Store one more entry of `info` with each step. Return False if the steps do not come from these envs."""
        if self._training is None:
            return False
        self.info_keys.append(key)
        self._training.store_info(key)
        return True

    def apply(self, function: Callable[..., T], *args: Any) -> T:
        """Return `function(env, *args)` for an env that has its wrappers and was reset, wherever it runs."""
        return (next(iter(self._open_envs()), None) or self._open_spare()).apply(function, *args)

    def specimen(self) -> Any:
        """Return one unwrapped env in this process, to look at. Do not step it: it may be in use."""
        here = (envs for envs in self._open_envs() if envs.metadata["relive_mode"] == "sync")
        return (next(here, None) or self._open_spare()).get_attr("unwrapped")[0]

    def close(self) -> None:
        with self._resources:
            self._spares.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled hindsight buffer holds these. Its copy opens an env when it needs one."""
        return Envs, (self._config, self.factory)

    def _open_envs(self) -> list[SameStepVectorEnv]:
        return [envs for envs in self._as_in_training if isinstance(envs, SameStepVectorEnv) and not envs.closed]

    def _open_spare(self) -> SameStepVectorEnv:
        if self.are_godot:
            raise InputError("This agent or buffer calls methods of its env, and a Godot game has none.")
        rank = self._config.env_count + self._config.train.eval_envs
        spare: SameStepVectorEnv = self._create(1, rank, {}, mode="sync", isolate=False)
        self._spares.callback(spare.close)
        spare.reset()
        return spare

    def _create(
        self,
        count: int,
        first_rank: int,
        kwargs: dict[str, Any],
        mode: str = "auto",
        *,
        isolate: bool | None = None,
        whole_games: bool = False,
    ) -> Any:
        config = self._config
        settings = config.env.model_copy(update={"kwargs": config.env.kwargs | kwargs})
        if whole_games:
            settings.wrappers = [wrapper.model_copy() for wrapper in settings.wrappers]
            for wrapper in settings.wrappers:
                if wrapper.kwargs.get("terminal_on_life_loss"):  # As `AtariPreprocessing` calls it.
                    wrapper.kwargs = wrapper.kwargs | {"terminal_on_life_loss": False}
        if isolate is not None:
            settings.isolate = isolate
        elif any(envs.metadata["relive_isolated"] for envs in self._open_envs()):
            settings.isolate = True  # What holds for the training envs needs no second probe.
        options: dict[str, Any] = {"mode": mode, "seed": config.train.seed, "first_rank": first_rank}
        if self.factory is None and settings.id == FACTORY:
            raise InputError("This run's env came from a factory. Pass it again as env=, or set env.id to name it.")
        if self.factory is None:
            envs = create_env(settings, count, imports=config.imports, **options)
        else:
            envs = create_env(self.factory, count, imports=config.imports, config=settings, **options)
        if not kwargs:
            self._as_in_training.append(envs)
        return envs

    def _source(self, envs: Any, info_keys: list[str]) -> EnvSource:
        try:
            source = EnvSource(envs, info_keys=info_keys, log_info=self._config.train.log_info)
            if self.policy_space is not None:
                source.keep_to(self.policy_space)
            return source
        except BaseException:
            envs.close()
            raise


def _is_as_registered(spec: Any) -> bool:
    known = gym.registry.get(spec.id)
    parts = ("kwargs", "max_episode_steps", "additional_wrappers")
    return known is not None and all(repr(getattr(spec, part)) == repr(getattr(known, part)) for part in parts)
