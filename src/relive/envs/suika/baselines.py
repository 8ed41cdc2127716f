"""Players to compare with. Each is built with the two spaces, so it can also be `agent.expert`."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.core.errors import InputError
from relive.core.nested import Array, Nested, named_leaves
from relive.envs.suika import features


class RandomPlayer:
    """A baseline that drops each fruit at a uniformly random position."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self._actions, self.rng = action_space, np.random.default_rng(0)

    def act(self, obs: Nested, **_: Any) -> Array:
        """Return actions [N, ...] for observations [N, ...]."""
        rows = len(next(named_leaves(obs, "obs"))[1])
        if isinstance(self._actions, spaces.Discrete):
            return self.rng.integers(self._actions.n, size=rows)
        return self.rng.random((rows, 1), np.float32)

    def reset(self, env_ids: Any = None) -> None:
        """Nothing is kept between drops."""


class HeuristicPlayer(RandomPlayer):
    """Drops on the highest equal fruit. Failing that, low down and on no smaller one."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        if not (isinstance(observation_space, spaces.Dict) and "columns" in observation_space.spaces):
            raise InputError("HeuristicPlayer reads features. Set env.kwargs.observation to 'features'.")
        super().__init__(observation_space, action_space)

    def act(self, obs: Nested, **_: Any) -> Array:
        rows = np.asarray(obs["columns"], np.float32)
        hit, height = rows[..., features.NEAREST :], rows[..., features.LANDING]
        merges = hit[..., features.IS_EQUAL] > 0.99
        best = np.where(merges, 2 + height, -height - 0.5 * hit[..., features.IS_SMALLER]).argmax(1)
        if isinstance(self._actions, spaces.Discrete):
            return best
        return features.column_positions(rows.shape[1])[best, None].astype(np.float32)
