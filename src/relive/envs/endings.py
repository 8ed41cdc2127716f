"""Reads true transitions off any vector env. No code downstream knows about autoreset."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.core.steps import Steps
from relive.envs.vector.foreign import autoreset_mode, repair_infos
from relive.envs.vector.infos import RESTARTED, Info
from relive.envs.vector.same_step import SameStepVectorEnv
from relive.spaces.batches import layout_of, overwrite_rows


class EpisodeTracker:
    """Is told the result of every reset and step. Never writes into an array that it has handed out.

    Each mask below is bool [N], or None where that would say nothing, which keeps the usual step cheap.
    """

    obs: Nested = None
    """What the next actions respond to, [N, ...]."""
    live: Array | None = None
    """Rows whose next step is a transition. The others have ended and wait for their reset."""
    real: Array | None = None
    """Rows of the last step that were transitions."""
    ended: Array | None = None
    """Rows whose episode ended in the last step."""
    cut: Array | None = None
    """Rows whose worker was restarted in the last step."""

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        self.mode = autoreset_mode(envs)
        self._num_envs = envs.num_envs
        self._env_ids = np.arange(envs.num_envs)
        self._layout = layout_of(envs.single_observation_space, "observation")
        if getattr(envs.unwrapped, "batch_size", envs.num_envs) != envs.num_envs:
            raise InputError("Every step must return every env, but batch_size is less than num_envs.")
        if not isinstance(envs.unwrapped, SameStepVectorEnv):
            repair_infos(envs)

    def on_reset(self, obs: Nested, rows: Array | None = None) -> None:
        """Take the observations [N, ...] of a reset of all envs, or of those in the mask `rows`."""
        if rows is None or self.obs is None:
            self.obs, self.live = obs, None
            return
        self.obs = nested.copy(self.obs)
        overwrite_rows(self.obs, rows, obs)
        if self.live is not None:
            self.live = None if (self.live | rows).all() else self.live | rows

    def require_reset(self) -> None:
        if self.obs is None:
            raise gym.error.ResetNeeded("Call reset on this wrapper before the first step.")

    def on_step(
        self,
        action: Nested,
        obs: Nested,
        reward: Array,
        terminated: Array,
        truncated: Array,
        info: Info,
        next_obs: Nested = None,
    ) -> Steps:
        """Return all N rows of a step, of which `real` marks the transitions. The arrays are kept as given.

        `next_obs` is that of `SameStepVectorEnv.advance`, if the step came from there.
        """
        steps = Steps(self.obs, action, reward, obs, terminated, truncated, self._env_ids.copy(), {}, {})
        self.obs, self.real = obs, self.live
        self.live = self.ended = self.cut = None
        if (np.count_nonzero(terminated) or np.count_nonzero(truncated)) if next_obs is None else next_obs is not obs:
            self.ended = terminated | truncated
            if self.mode is not AutoresetMode.SAME_STEP:
                self.live = ~self.ended
                return steps
            steps.next_obs = self._with_final_obs(obs, info, self.ended) if next_obs is None else next_obs
            if RESTARTED in info:
                self.cut, self.real = info[RESTARTED], ~info[RESTARTED]
        return steps

    def _with_final_obs(self, obs: Nested, info: Info, ended: Array) -> Nested:
        if "final_obs" not in info:
            raise InputError("The vector env declares same-step autoreset, but an ending has no final_obs.")
        final_obs, next_obs = info["final_obs"], nested.copy(obs)
        if isinstance(final_obs, list) or getattr(final_obs, "dtype", None) == np.dtype(object):
            for row in ended.nonzero()[0].tolist():
                self._layout.write(next_obs, row, final_obs[row])
        else:
            # A dense batch, as from ale-py, whose other rows are arbitrary.
            overwrite_rows(next_obs, ended, final_obs)
        return next_obs


def copy_result(obs: Nested, reward: Any, terminated: Any, truncated: Any) -> tuple[Nested, Array, Array, Array]:
    """Detach what a step returned from an env that may reuse the arrays, and settle their types."""
    return (nested.copy(obs), np.array(reward, np.float64), np.array(terminated, bool), np.array(truncated, bool))


def select(steps: Steps, rows: Array) -> Steps:
    """Return the rows in a mask [N]."""
    return Steps(*(nested.take(getattr(steps, field), rows) for field in Steps.__slots__))
