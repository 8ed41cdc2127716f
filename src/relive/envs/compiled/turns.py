"""A compiled game behind PettingZoo's turn-based API."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces
from pettingzoo import AECEnv

from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Nested
from relive.envs.compiled.game import CompiledGame
from relive.spaces.batches import layout_of
from relive.spaces.masks import ACTION_MASK, with_masks


class Turns(AECEnv):  # type: ignore[misc]
    """Observations are laid out as in PettingZoo's board games: a dict of `observation` and `action_mask`."""

    def __init__(self, rules: CompiledGame) -> None:
        super().__init__()
        name = type(rules).__name__
        actions, observations = getattr(rules, "action_space", None), getattr(rules, "observation_space", None)
        if not (isinstance(actions, spaces.Discrete) and actions.start == 0 and isinstance(observations, Space)):
            raise InputError(f"{name}.__init__ must set self.observation_space, and self.action_space to Discrete(n).")
        if not hasattr(rules, "player"):
            raise InputError(f"{name}.__init__ must call super().__init__(render_mode).")
        self.rules = rules
        self.metadata = {"name": name, "is_parallelizable": False, "render_modes": [], **rules.metadata}
        self.render_mode = rules.render_mode
        self.possible_agents = [f"player_{number}" for number in range(rules.players)]
        self._layout = layout_of(observations, "observation")
        self._no_moves = np.zeros(actions.n, np.int8)
        parts = observations.spaces if isinstance(observations, spaces.Dict) else {"observation": observations}
        self._observation_space = spaces.Dict({**parts, ACTION_MASK: spaces.Box(0, 1, (int(actions.n),), np.int8)})

    def observation_space(self, agent: str) -> Space[Any]:
        return self._observation_space

    def action_space(self, agent: str) -> Space[Any]:
        return self.rules.action_space

    def symmetries(self, observation: Any, moves: Any) -> Any:
        return self.rules.symmetries(observation, moves)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self.agents = list(self.possible_agents)
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self._pass_turn(*self.rules.reset(seed=seed))

    def step(self, action: Any) -> None:
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            self._was_dead_step(action)
            return
        if action not in range(len(self._legal)) or not self._legal[action]:
            raise ValueError(f"{mover} played {action}, but the legal moves are {np.flatnonzero(self._legal)}.")
        obs, rewards, terminated, truncated, info = self.rules.step(action)
        self.rewards = dict(zip(self.agents, rewards.tolist(), strict=True))
        self.terminations = dict.fromkeys(self.agents, terminated)
        self.truncations = dict.fromkeys(self.agents, truncated and not terminated)
        self._cumulative_rewards[mover] = 0.0
        self._accumulate_rewards()
        self._pass_turn(obs, info)

    def observe(self, agent: str) -> Nested:
        rules, number = self.rules, self.possible_agents.index(agent)
        if number == rules.player:
            return with_masks(self._obs, self._legal)
        # The rules show only the view of the player to move, so another player stands in for a moment.
        mover, rules.player = rules.player, number
        view = self._layout.zeros(1)
        try:
            nested.put(view, 0, rules.observe())
        finally:
            rules.player = mover
        return with_masks(nested.take(view, 0), self._no_moves.copy())

    def render(self) -> Any:
        return self.rules.render()

    def close(self) -> None:
        self.rules.close()

    def _pass_turn(self, obs: Nested, info: dict[str, Any]) -> None:
        require_players(self.rules, info.pop("player"))
        self.agent_selection = self.possible_agents[self.rules.player]
        self._obs = obs
        self._legal = info.pop(ACTION_MASK, 1 - self._no_moves)
        self.infos = {agent: dict(info) for agent in self.agents}
        if not (self._legal.any() or self.terminations[self.agents[0]] or self.truncations[self.agents[0]]):
            raise no_legal_move(self.rules)


def require_players(rules: CompiledGame, numbers: Any) -> None:
    """Refuse values of `self.player` that name no player."""
    if numbers.dtype.kind != "i" or numbers.min() < 0 or numbers.max() >= rules.players:
        raise InputError(f"{type(rules).__name__}.player must be a whole number from 0 to {rules.players - 1}.")


def no_legal_move(rules: CompiledGame) -> InputError:
    advice = "End the game there, skip that player's turn, or add a move for passing."
    return InputError(f"{type(rules).__name__}.mask allows no move in a game that is not over. {advice}")
