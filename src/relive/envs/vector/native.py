"""An env's own vectorised implementation, made to behave like every other result of `create_env`."""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from relive.core import nested
from relive.core.arguments import as_declared, check_arguments, parameters_of
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.core.seeding import first_env_seed
from relive.envs.making.factory import EnvFactory, fill_rank
from relive.envs.making.lookup import explain_missing_packages
from relive.envs.vector.atari import ONE_LIFE_OPTIONS, AtariOptions, ale_arguments, is_atari
from relive.envs.vector.foreign import autoreset_mode, repair_infos
from relive.envs.vector.infos import Info, snapshot
from relive.envs.vector.same_step import seed_action_spaces
from relive.spaces.batches import layout_of, overwrite_rows


def create_native(factory: EnvFactory, ranks: range, seed: int | None) -> VectorEnv[Any, Any, Any]:
    spec, kwargs = factory.source, dict(factory.kwargs)
    if not isinstance(spec, EnvSpec) or spec.vector_entry_point is None:
        raise InputError(f"{factory.name} has no native vector env; use mode 'auto', 'sync' or 'async'.")
    if factory.wrappers:
        raise InputError("Mode 'native' cannot apply env.wrappers: it has no single envs to wrap.")
    if _uses_rank(kwargs):
        raise InputError("Mode 'native' cannot give each env its own kwargs by rank.")
    with explain_missing_packages(spec.id):
        entry_point = spec.vector_entry_point
        creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
        kwargs = as_declared(creator, kwargs)
        if "autoreset_mode" in parameters_of(creator):
            kwargs["autoreset_mode"] = AutoresetMode.SAME_STEP
        if is_atari(spec):
            kwargs = ale_arguments(kwargs)
        limit = {} if spec.max_episode_steps is None else {"max_episode_steps": spec.max_episode_steps}
        check_arguments(spec.id, creator, **{**limit, **spec.kwargs, **kwargs, "num_envs": len(ranks)})
        envs = gym.make_vec(spec, len(ranks), "vector_entry_point", **kwargs)
    if autoreset_mode(envs) is AutoresetMode.NEXT_STEP and not (_is_cartpole(envs) or is_atari(spec)):
        envs.close()
        raise InputError(
            f"The native vector env of {spec.id} cannot reset within a step. "
            "Use another mode, or give the result of gymnasium.make_vec to VectorSource."
        )
    native = NativeVectorEnv(envs, ranks.start, seed)
    if not is_atari(spec):
        return native
    asked = {**spec.kwargs, **factory.kwargs}
    for option in filter(asked.get, ONE_LIFE_OPTIONS):
        warnings.warn(f"With {option}, the return of a training episode is that of one life.", stacklevel=3)
    return AtariOptions(native, asked)


class NativeVectorEnv(VectorWrapper):
    """Adds run seeds, checked actions, same-step resets and the usual form of `final_obs`."""

    def __init__(self, envs: VectorEnv[Any, Any, Any], first_rank: int, seed: int | None) -> None:
        super().__init__(envs)
        repair_infos(envs)
        self._resets_itself = autoreset_mode(envs) is AutoresetMode.SAME_STEP
        self._actions = layout_of(self.single_action_space, "actions")
        self._first_rank = first_rank
        self._unused_seed = seed
        self.metadata = envs.metadata | {"autoreset_mode": AutoresetMode.SAME_STEP, "relive_mode": "native"}
        if seed is not None:
            seed_action_spaces(self, first_env_seed(seed) + first_rank)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Nested, Info]:
        seed, self._unused_seed = self._unused_seed if seed is None else seed, None
        if seed is not None:
            seed = first_env_seed(seed) + self._first_rank
            seed_action_spaces(self, seed)
        if options and "reset_mask" in options and _is_cartpole(self.env):
            VectorEnv.reset(self.env.unwrapped, seed=seed)
            return _reset_cartpoles(self.env.unwrapped, np.asarray(options["reset_mask"])), {}
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Nested) -> tuple[Nested, Array, Array, Array, Info]:
        obs, reward, terminated, truncated, info = self.env.step(self._actions.checked(actions, self.num_envs))
        ended = terminated | truncated
        if not np.count_nonzero(ended):
            return obs, reward, terminated, truncated, info
        if not self._resets_itself:
            # The reset may write into the arrays that the step returned.
            obs, reward, terminated, truncated, info = snapshot((obs, reward, terminated, truncated, info))
            info = self._reset_ended(obs, info, ended)
        if "_final_obs" not in info:
            final_obs = np.empty(self.num_envs, object)
            for row in np.flatnonzero(ended):
                final_obs[row] = snapshot(nested.take(info["final_obs"], row))
            info = info | {"final_obs": final_obs, "_final_obs": ended}
        return obs, reward, terminated, truncated, info

    def _reset_ended(self, obs: Nested, info: Info, ended: Array) -> Info:
        """Overwrite the ended rows of `obs` with new episodes, and return the info to go with it."""
        endings = {"final_obs": nested.copy(obs), "final_info": snapshot(info), "_final_info": ended}
        if _is_cartpole(self.env):
            overwrite_rows(obs, ended, _reset_cartpoles(self.env.unwrapped, ended))
            return info | endings
        new_obs, new_info = self.env.reset(options={"reset_mask": ended})
        overwrite_rows(obs, ended, new_obs)
        return _merged(info, new_info, ended) | endings


def _merged(info: Info, new_info: Info, ended: Array) -> Info:
    """Join the step's info for the envs that go on with the reset's for those that ended."""
    merged: Info = {}
    for key in (key for key in info | new_info if not key.startswith("_")):
        old, new = info.get(key), new_info.get(key)
        if isinstance(old, dict) or isinstance(new, dict):
            merged[key] = _merged(old or {}, new or {}, ended)
        elif old is None or new is None:
            merged[key] = new if old is None else old
        else:
            merged[key] = np.where(ended.reshape(-1, *[1] * (np.ndim(old) - 1)), new, old)
        merged[f"_{key}"] = np.where(ended, new_info.get(f"_{key}", key in new_info), info.get(f"_{key}", key in info))
    return merged


def _uses_rank(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_uses_rank, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and fill_rank(value, 0) != value


def _is_cartpole(envs: VectorEnv[Any, Any, Any]) -> bool:
    return type(envs.unwrapped).__module__ == "gymnasium.envs.classic_control.cartpole"


def _reset_cartpoles(envs: Any, ended: Array) -> Array:
    """Gymnasium's CartPole can neither reset within a step nor by mask, so do now what it would do next."""
    if envs.state is None:
        raise gym.error.ResetNeeded("The first reset must cover every env.")
    envs.state[:, ended] = envs.np_random.uniform(envs.low, envs.high, (4, np.count_nonzero(ended)))
    envs.steps[ended] = 0
    envs.prev_done = np.zeros_like(ended)
    return np.array(envs.state.T, np.float32)
