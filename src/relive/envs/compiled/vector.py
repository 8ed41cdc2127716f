"""Many compiled envs, stepped by one call."""

import copy
import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar, cast

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvCreator, EnvSpec, load_env_creator

from relive.core import nested
from relive.core.nested import Array, Nested
from relive.envs.compiled.batch import PythonBatch, open_batch
from relive.envs.compiled.buffers import Command, View, Word
from relive.envs.compiled.env import CompiledEnv, warn_of_options
from relive.envs.making.factory import EnvFactory, fill_rank
from relive.envs.making.lookup import explain_missing_packages
from relive.envs.vector.group import EnvGroup, is_well_known
from relive.envs.vector.infos import Info
from relive.envs.vector.same_step import SameStepVectorEnv
from relive.spaces.masks import with_masks

T = TypeVar("T")

_FAILURE, _ENDED = int(Word.FAILURE), int(Word.ENDED)


class RolloutInterface(NamedTuple):
    """How compiled code steps N envs: it fills `actions`, and calls the C function `void step(int64 record)`.

    Every array is contiguous, is [N, ...], has its space's dtype, and stays at its address while the envs are open.
    The caller writes only to `actions`. A step resets the envs whose episode it ends.
    """

    step: int
    """The address of the function."""
    record: int
    """Its argument."""
    actions: Nested
    obs: Nested
    """What to act on next, after any reset. With a mask, it is the dict that `VectorSource` would give."""
    next_obs: Nested
    """The true successors, in the same form."""
    reward: Array
    """float64."""
    terminated: Array
    truncated: Array
    info: dict[str, Array]
    """The env's `info_keys` as the step left them, before any reset."""
    failed: Array
    """int64 [1], at the address `record`. Not 0 if a rule raised or an action was invalid: stop, and call `check`."""
    check: Callable[[], None]
    """Raises the error behind `failed`, if there is one."""
    part: Callable[[slice], "RolloutInterface"] | None
    """Returns the interface whose `record` steps only some of the envs, beside other threads. None for rules
    that run as Python."""


class CompiledVectorEnv(SameStepVectorEnv):
    """Steps copies of a `CompiledEnv` in one call, with same-step autoreset. Every array it returns is new.

    `rollout` lets compiled code step the same envs without Python; see `RolloutInterface`. `step` uses that
    function and those arrays, so the two ways can be mixed and give equal steps.
    """

    def __init__(self, factory: EnvFactory, ranks: range, seed: int | None = None) -> None:
        group = _CompiledGroup(factory, ranks, seed)
        super().__init__(group, ranks, "native", seed)
        self.metadata["relive_isolated"] = False
        self.name = getattr(factory.source, "id", None) or getattr(factory.source, "__name__", "env")
        self.spec = factory.source if isinstance(factory.source, EnvSpec) else None
        self._batch = batch = group.batch
        self._buffers = buffers = batch.buffers
        self._everyone = np.ones(self.num_envs, bool)
        self.rollout = RolloutInterface(
            step=cast(int, ctypes.cast(batch.function, ctypes.c_void_p).value),
            record=batch.record_address,
            actions=buffers.actions,
            obs=_with_mask(buffers.current),
            next_obs=_with_mask(buffers.successor),
            reward=buffers.reward,
            terminated=buffers.terminated,
            truncated=buffers.truncated,
            info=buffers.successor.info,
            failed=buffers.record[:1],
            check=batch.check,
            part=None if isinstance(batch, PythonBatch) else self._part,
        )

    def step(self, actions: Nested) -> tuple[Nested, Array, Array, Array, Info]:
        if self._obs is None:
            self._require_open()
            raise gym.error.ResetNeeded("Call reset before the first step.")
        batch, buffers = self._batch, self._buffers
        actions = self._actions.checked(actions, self.num_envs)
        if type(actions) is np.ndarray:
            buffers.actions[...] = actions
        else:
            nested.put(buffers.actions, ..., actions)
        batch.function(batch.record_address)
        if batch.words[_FAILURE]:
            batch.check()
        current = buffers.current
        obs = current.obs.copy() if type(current.obs) is np.ndarray else nested.copy(current.obs)
        info = self._info(current, self._everyone) if current.reported else {}
        if batch.words[_ENDED]:
            info |= self._endings()
        return obs, buffers.reward.copy(), buffers.terminated.copy(), buffers.truncated.copy(), info

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Nested, Info]:
        # The base class takes from here the rows that a mask leaves out.
        if self._obs is not None:
            self._obs = self._buffers.current.obs
        return super().reset(seed=seed, options=options)

    def _part(self, rows: slice) -> RolloutInterface:
        record = self._batch.record_for(rows)

        def check() -> None:
            if record[_FAILURE]:
                self._buffers.record[[Word.FAILURE, Word.DETAIL]] = record[[Word.FAILURE, Word.DETAIL]]
                self._buffers.record[Word.ROW] = rows.start + record[Word.ROW]
                record[_FAILURE] = 0
                self._batch.check()

        return self.rollout._replace(record=record.ctypes.data, failed=record[:1], check=check)

    def _endings(self) -> Info:
        successor = self._buffers.successor
        ended = self._buffers.terminated | self._buffers.truncated
        if type(successor.obs) is np.ndarray:
            final_obs = successor.obs.copy()
        else:
            # Gymnasium's users index this by env.
            final_obs, copies = np.empty(self.num_envs, object), nested.copy(successor.obs)
            for row in np.flatnonzero(ended).tolist():
                final_obs[row] = nested.take(copies, row)
        final_info = self._info(successor, ended)
        return {"final_obs": final_obs, "_final_obs": ended, "final_info": final_info, "_final_info": ended.copy()}

    @staticmethod
    def _info(view: View, reported: Array) -> Info:
        info = {}
        for key, column in view.reported.items():
            info[key] = column.copy()
            info[f"_{key}"] = reported.copy()
        return info


class _CompiledGroup(EnvGroup):
    """Builds the envs as any others are built, and then runs them as one batch."""

    def __init__(self, factory: EnvFactory, ranks: range, seed: int | None) -> None:
        # Making an env takes a millisecond. The bundled ones draw nothing then, so they can be copied.
        by_rank = [repr(fill_rank(factory.kwargs, rank)) for rank in (0, 1)]
        are_alike = is_well_known(factory) and by_rank[0] == by_rank[1]
        super().__init__(factory, ranks[:1] if are_alike else ranks, seed)
        limits = [env.spec.max_episode_steps if env.spec else None for env in self._envs]
        self._envs = [env.unwrapped for env in self._envs]
        if are_alike:
            limits *= len(ranks)
            self._envs += [_copy_of(self._envs[0]) for _ in ranks[1:]]
        self.batch = open_batch(cast(list[CompiledEnv], list(self._envs)))
        own_limits = self.batch.buffers.limits
        for row, limit in enumerate(limits):
            if limit:
                own_limits[row] = min(limit, own_limits[row] or limit)

    def reset(self, seeds: Mapping[int, int | None], options: Info | None) -> tuple[Nested, list[Info]]:
        warn_of_options(self.batch.name, options)
        buffers = self.batch.buffers
        with self._as_objects(list(seeds)):
            for row, seed in seeds.items():
                gym.Env.reset(self._envs[row], seed=seed)
        buffers.selected[:] = [row in seeds for row in range(len(self._envs))]
        self.batch.run(Command.RESET)
        reported = nested.copy(buffers.current.reported)
        infos: list[Info] = [nested.take(reported, row) if row in seeds else {} for row in range(len(self._envs))]
        return nested.copy(buffers.current.obs), infos

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        with self._as_objects(range(len(self._envs))):
            return super().call(name, args, kwargs)

    def apply(self, function: Callable[..., T], args: Sequence[Any]) -> T:
        with self._as_objects([0]):
            return super().apply(function, args)

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        with self._as_objects(range(len(self._envs))):
            super().set_attr(name, values)

    @contextmanager
    def _as_objects(self, rows: Sequence[int]) -> Iterator[None]:
        """Let Python read and set the attributes of some envs."""
        for row in rows:
            self.batch.load(row)
        yield
        for row in rows:
            self.batch.store(row)


def runs_as_batch(factory: EnvFactory) -> bool:
    """Say whether a recipe makes a `CompiledEnv`, with nothing around it that a batch would leave out."""
    creator: Any = factory.source
    kwargs = factory.kwargs
    if isinstance(creator, EnvSpec):
        kwargs = {**creator.kwargs, **kwargs}
        creator = None if creator.additional_wrappers else creator.entry_point
    if factory.wrappers or kwargs.get("render_mode") not in (None, "rgb_array"):
        return False
    if isinstance(creator, str):
        with explain_missing_packages(factory.name):
            creator = load_env_creator(creator)
    is_compiled = isinstance(creator, type) and issubclass(creator, CompiledEnv)
    return is_compiled and creator.step is CompiledEnv.step and creator.reset is CompiledEnv.reset


def vector_entry_point(env_class: type[CompiledEnv]) -> Callable[..., CompiledVectorEnv]:
    """Return the function with which `gymnasium.make_vec` makes the vector env of a class."""

    def make(num_envs: int, max_episode_steps: int | None = None, **kwargs: Any) -> CompiledVectorEnv:
        spec = EnvSpec(env_class.__name__, cast(EnvCreator, env_class), max_episode_steps=max_episode_steps)
        return CompiledVectorEnv(EnvFactory(spec, kwargs, (), ()), range(num_envs))

    return make


def _copy_of(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """Return a copy that shares nothing that rules can change."""
    twin = copy.copy(env)
    for name, value in vars(env).items():
        if isinstance(value, np.ndarray) and value.flags.writeable:
            setattr(twin, name, value.copy())
    return twin


def _with_mask(view: View) -> Nested:
    return view.obs if view.mask is None else with_masks(view.obs, view.mask)
