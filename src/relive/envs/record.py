"""Fills a replay buffer from the user's own loop."""

from typing import Any, SupportsFloat, overload

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.envs.endings import EpisodeTracker, copy_result, select
from relive.envs.vector.infos import Info
from relive.spaces.batches import Layout, layout_of


@overload
def RecordReplay(envs: VectorEnv[Any, Any, Any], buffer: Any) -> VectorEnv[Any, Any, Any]: ...
@overload
def RecordReplay(envs: gym.Env[Any, Any], buffer: Any) -> gym.Env[Any, Any]: ...
def RecordReplay(envs: Any, buffer: Any) -> Any:
    """Wrap a plain or vector env so that each true transition is also added to `buffer`.

    The wrapper is of the same kind as `envs`, and returns just what it returns. Env i fills
    stream i, a plain env stream 0. A reset in mid-episode cuts that episode.
    """
    if not all(callable(getattr(buffer, name, None)) for name in ("add", "add_step", "end_episode")):
        raise InputError(f"buffer: expected a replay buffer, got {buffer!r:.80}.")
    if isinstance(envs, VectorEnv):
        return _RecordVector(envs, buffer)
    if isinstance(envs, gym.Env):
        return _RecordPlain(envs, buffer)
    raise InputError(f"envs: expected a Gymnasium env or vector env, got a {type(envs).__name__}.")


class _RecordVector(VectorWrapper):
    def __init__(self, envs: VectorEnv[Any, Any, Any], buffer: Any) -> None:
        super().__init__(envs)
        self.buffer = buffer
        self._tracker = EpisodeTracker(envs)
        self._actions = layout_of(envs.single_action_space, "actions")
        self._unfinished = np.zeros(envs.num_envs, bool)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Nested, Info]:
        # Read first: Gymnasium removes the mask from the options.
        rows = np.array(options["reset_mask"]) if options and "reset_mask" in options else None
        obs, info = self.env.reset(seed=seed, options=options)
        self._cut(np.ones(self.num_envs, bool) if rows is None else rows)
        self._tracker.on_reset(nested.copy(obs), rows)
        return obs, info

    def step(self, actions: Nested) -> tuple[Nested, Array, Array, Array, Info]:
        tracker = self._tracker
        tracker.require_reset()
        kept_actions = self._actions.zeros(self.num_envs)  # The first step fixes the buffer's types.
        nested.put(kept_actions, slice(None), self._actions.checked(actions, self.num_envs))
        obs, reward, terminated, truncated, info = self.env.step(actions)
        steps = tracker.on_step(kept_actions, *copy_result(obs, reward, terminated, truncated), info)
        if tracker.cut is not None:
            self._cut(tracker.cut)
        if tracker.real is not None:
            steps = select(steps, tracker.real)
        if len(steps.env_ids):
            self.buffer.add(
                steps.obs,
                steps.action,
                steps.reward,
                steps.next_obs,
                steps.terminated,
                steps.truncated,
                env_ids=steps.env_ids,
            )
            self._unfinished[steps.env_ids] = ~(steps.terminated | steps.truncated)
        return obs, reward, terminated, truncated, info

    def _cut(self, rows: Array) -> None:
        env_ids = np.flatnonzero(self._unfinished & rows)
        if len(env_ids):
            self.buffer.end_episode(env_ids)
            self._unfinished[env_ids] = False


class _RecordPlain(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], buffer: Any) -> None:
        super().__init__(env)
        self.buffer = buffer
        self._observations = layout_of(env.observation_space, "observation")
        self._actions = layout_of(env.action_space, "action")
        self._obs: Nested = None
        self._ended = self._unfinished = False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Nested, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        if self._unfinished:
            self.buffer.end_episode(np.zeros(1, np.int64))
        self._obs = _kept(self._observations, obs)
        self._ended = self._unfinished = False
        return obs, info

    def step(self, action: Nested) -> tuple[Nested, SupportsFloat, bool, bool, Info]:
        if self._obs is None:
            raise gym.error.ResetNeeded("Call reset on this wrapper before the first step.")
        kept_action = _kept(self._actions, action)
        obs, reward, terminated, truncated, info = self.env.step(action)
        last_obs, self._obs = self._obs, _kept(self._observations, obs)
        # A step after an ending is no transition: under Gymnasium's Autoreset wrapper it is the reset.
        was_ended, self._ended = self._ended, bool(terminated or truncated)
        if not was_ended:
            number = np.asarray(reward).item()
            self.buffer.add_step(last_obs, kept_action, number, self._obs, bool(terminated), bool(truncated))
            self._unfinished = not self._ended
        return obs, reward, terminated, truncated, info


def _kept(layout: Layout, value: Nested) -> Nested:
    """Copy in the types of the space, as a vector env does: the first step fixes the buffer's types."""
    batch = layout.zeros(1)
    layout.write(batch, 0, value)
    return nested.take(batch, 0)
