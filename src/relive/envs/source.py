"""A vector env as a source of `Steps`."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from relive.core import nested
from relive.core.errors import InputError, NotFiniteError
from relive.core.nested import Array, Nested
from relive.core.seeding import first_env_seed
from relive.core.steps import ChooseActions, Steps
from relive.envs.endings import EpisodeTracker, copy_result, select
from relive.envs.values import choice_checks, require_finite
from relive.envs.vector.foreign import report_masks
from relive.envs.vector.infos import GAME_REWARD, Info
from relive.envs.vector.same_step import SameStepVectorEnv
from relive.envs.vector.step_info import read_extra, read_logged
from relive.envs.vector.step_masks import StepMasks
from relive.spaces.batches import layout_of
from relive.spaces.masks import ACTION_MASK, MASK_NAMES, has_mask, space_with_mask, with_masks

_NO_ENV_IDS: Array = np.zeros(0, np.int64)


class VectorSource:
    """Yields the true transitions of any Gymnasium vector env, whatever its autoreset mode.

    It resets the envs when created, and owns them from then on. `info_keys` fill `Steps.extras`,
    `log_info` fills `Steps.info`, and an action mask in `info` moves into the observation.
    """

    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    cut_env_ids: Array
    """The streams whose episode a worker restart cut in the last `collect`. Its steps leave them out."""

    def __init__(
        self, envs: VectorEnv[Any, Any, Any], *, info_keys: Iterable[str] = (), log_info: Iterable[str] = ()
    ) -> None:
        if not isinstance(envs, VectorEnv):
            raise InputError(f"Expected a vector env, such as create_env returns, got a {type(envs).__name__}.")
        self.envs = envs
        self.num_envs = envs.num_envs
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self._info_keys = (info_keys,) if isinstance(info_keys, str) else tuple(info_keys)
        self._log_info = (log_info,) if isinstance(log_info, str) else tuple(log_info)
        self._tracker = EpisodeTracker(envs)
        self._actions = layout_of(self.action_space, "actions")
        # Those envs check their actions, and return new arrays of the right types.
        self._trusted = isinstance(envs, SameStepVectorEnv)
        self._has_stepped = False
        self._env_ids = np.arange(self.num_envs)
        self._masks: Array | None = None
        self._last_actions: Nested = None
        self._choice_checks = choice_checks(self.observation_space)
        report_masks(envs)
        obs, info = envs.reset()
        if GAME_REWARD in info:
            self._log_info += (GAME_REWARD,)
        self._step_masks = StepMasks(self.observation_space, self.action_space, obs, info, self.num_envs)
        self._has_own_mask = has_mask(self.observation_space)
        if self._step_masks.key is not None:
            self._masks = self._step_masks.read(info, np.ones(self.num_envs, bool))
            self.observation_space = space_with_mask(self.observation_space, self._step_masks.shape)
        self._begin(obs, info)

    def keep_to(self, observation_space: spaces.Space[Any] | None) -> None:
        """Give observations as a policy that exists already takes them; None if it does not say how.

        One that was trained without the env's action mask goes on without it. Call this before `collect`.
        """
        if self._masks is None:
            return
        own_space = self.envs.single_observation_space
        if isinstance(observation_space, spaces.Dict) and has_mask(observation_space):
            shape = observation_space[ACTION_MASK].shape
            if shape and math.prod(shape) == self._masks[0].size:
                self._step_masks.shape = shape
                self._masks = self._masks.reshape(-1, *shape)
                self.observation_space = space_with_mask(own_space, shape)
        elif self._step_masks.key != ACTION_MASK:
            self._masks, self.observation_space = None, own_space
            self._step_masks.ignore("The policy takes no action mask, so it acts without the one that the env gives.")

    def restart(self, seed: int | None = None) -> None:
        """Abandon the running episodes and reset every env; from a run's seed, if one is given."""
        if seed is not None and "relive_mode" not in self.envs.metadata:
            seed = first_env_seed(seed)
        self._begin(*self.envs.reset(seed=seed))

    def reset_streams(self, env_ids: Iterable[int]) -> None:
        """Abandon the running episodes of some envs."""
        rows = np.isin(self._env_ids, list(env_ids))
        self._begin(*self.envs.reset(options={"reset_mask": rows.copy()}), rows)

    def collect(self, choose_actions: ChooseActions) -> Steps:
        """Step the envs once. The arrays of the result are never written to again.

        Under next-step autoreset, an env that is resetting sits the step out. After a worker
        restart the result lacks that worker's envs, and so may have no rows.
        """
        tracker = self._tracker
        if tracker.live is None:
            obs = tracker.obs if self._masks is None else with_masks(tracker.obs, self._masks)
            actions = choose_actions(obs, self._env_ids.copy())
        elif tracker.live.any():
            actions = self._choose_for_live(choose_actions, tracker.live)
        else:
            self._advance(nested.copy(self._last_actions))
            return self.collect(choose_actions)
        return self._advance(actions)

    @property
    def read_info_keys(self) -> set[str]:
        """The entries of `info` that fill `Steps.extras` or `Steps.info`."""
        return {*self._info_keys, *self._log_info}

    def checked_block(self, steps: Steps) -> Steps:
        """Finish steps that compiled code took from these envs. Their `info` holds the raw `read_info_keys`."""
        rows, info = len(steps.env_ids), steps.info
        try:
            self._check_values(steps)
        except (InputError, NotFiniteError):
            for begin in range(0, rows, self.num_envs):  # Turn by turn, so that the message names the right env.
                self._check_values(steps.rows(slice(begin, begin + self.num_envs)))
            raise
        if info:
            steps.extras |= {key: read_extra(info, key, None, None, rows) for key in self._info_keys}
            steps.info = {key: read_logged(info, key, None, rows) for key in self._log_info}
        return steps

    def close(self) -> None:
        self.envs.close()

    def _check_values(self, steps: Steps) -> None:
        require_finite(steps.reward, "reward")
        require_finite(steps.obs, "observation")
        require_finite(steps.next_obs, "observation")
        for check in self._choice_checks:
            is_wrapped = self._masks is not None and not isinstance(self.envs.single_observation_space, spaces.Dict)
            check(steps.obs["observation"] if is_wrapped else steps.obs, None)

    def _begin(self, obs: Nested, info: Info, rows: Array | None = None) -> None:
        self._tracker.on_reset(nested.copy(obs), rows)
        require_finite(self._tracker.obs, "observation")
        for check in self._choice_checks:
            check(self._tracker.obs, self._tracker.live)
        self.cut_env_ids = _NO_ENV_IDS
        if self._masks is not None:
            rows = np.ones(self.num_envs, bool) if rows is None else rows
            masks = self._step_masks.read(info, rows)
            masks[~rows] = self._masks[~rows]
            self._masks = masks

    def _choose_for_live(self, choose_actions: ChooseActions, live: Array) -> Nested:
        """The envs that are resetting repeat their last action: it is ignored, but has to be valid."""
        obs = self._tracker.obs if self._masks is None else with_masks(self._tracker.obs, self._masks)
        env_ids = self._env_ids[live]
        chosen = self._actions.checked(choose_actions(nested.take(obs, live), env_ids), len(env_ids))

        def fill(last: Array, new: Array) -> Array:
            actions = last.astype(new.dtype)
            actions[live] = new
            return actions

        return nested.map_leaves(fill, self._last_actions, chosen)

    def _advance(self, actions: Nested) -> Steps:
        tracker = self._tracker
        if not (self._trusted and type(actions) is np.ndarray):
            actions = self._actions.checked(actions, self.num_envs)
        # Copied first, since the policy may reuse its array and an env may clip in place.
        self._last_actions = actions.copy() if type(actions) is np.ndarray else nested.copy(actions)
        if type(self.envs) is SameStepVectorEnv:  # A subclass has a `step` of its own.
            # The first step reports every key, so that a misspelt one can be met with a suggestion.
            keys = self._info_keys + self._log_info + MASK_NAMES if self._has_stepped else None
            obs, next_obs, reward, terminated, truncated, info = self.envs.advance(actions, keys)
            self._has_stepped = True
        else:
            obs, reward, terminated, truncated, info = self.envs.step(actions)
            next_obs = None
            if not self._trusted:
                obs, reward, terminated, truncated = copy_result(obs, reward, terminated, truncated)
        steps = tracker.on_step(self._last_actions, obs, reward, terminated, truncated, info, next_obs)
        require_finite(reward, "reward")
        require_finite(obs, "observation")
        if steps.next_obs is not obs:
            require_finite(steps.next_obs, "observation")
        for check in self._choice_checks:
            check(obs, tracker.live)
            if tracker.ended is not None:
                # What follows a termination is never used, and some envs put a marker there.
                check(steps.next_obs, ~terminated)
        for key in self._info_keys:
            steps.extras[key] = read_extra(info, key, tracker.ended, tracker.real, self.num_envs)
        for key in self._log_info:
            steps.info[key] = read_logged(info, key, tracker.ended, self.num_envs)
        if self._masks is not None:
            self._move_masks(steps, info, self._masks)
        elif self._has_own_mask:
            self._step_masks.watch(obs[ACTION_MASK], tracker.live)
        elif not info.keys().isdisjoint(MASK_NAMES):
            self._step_masks.require_none(info)
        if tracker.real is not None:
            steps = select(steps, tracker.real)
        if tracker.ended is not None and tracker.mode is AutoresetMode.DISABLED:
            self._begin(*self.envs.reset(options={"reset_mask": tracker.ended.copy()}), tracker.ended)
        self.cut_env_ids = _NO_ENV_IDS if tracker.cut is None else self._env_ids[tracker.cut]
        return steps

    def _move_masks(self, steps: Steps, info: Info, masks: Array) -> None:
        # No action follows the last step of an episode, so many envs give it no mask.
        ended, required = self._tracker.ended, self._tracker.live
        required = np.ones(len(masks), bool) if required is None else required
        self._masks = next_masks = self._step_masks.read(info, required)
        if ended is not None and self._tracker.mode is AutoresetMode.SAME_STEP:
            next_masks = self._step_masks.read(info.get("final_info", {}), np.zeros_like(ended))
            next_masks[~ended] = self._masks[~ended]
        steps.obs = with_masks(steps.obs, masks)
        steps.next_obs = with_masks(steps.next_obs, next_masks)
