"""OpenSpiel's games, through Shimmy. Importing this needs the `openspiel` extra.

Shimmy loads a game and names its players and spaces. Its way of playing is replaced, since version 2.1 counts chance
events towards a game's length and so cuts poker hands short, pays a reward again for each player of a simultaneous
move, and forgets the game's parameters at a reset.
"""

import random
import warnings
from copy import copy, deepcopy
from typing import Any, ClassVar, Self

import numpy as np
import pyspiel
from gymnasium.spaces import Box
from shimmy.openspiel_compatibility import OpenSpielCompatibilityV0

from relive.core.errors import InputError, suggest
from relive.core.nested import Array

_Type = pyspiel.GameType
_TERMINAL = int(pyspiel.PlayerId.TERMINAL)
_CHANCE = int(pyspiel.PlayerId.CHANCE)
_SIMULTANEOUS = int(pyspiel.PlayerId.SIMULTANEOUS)
_SEED_PARAMETERS = ("seed", "rng_seed")


class OpenSpielGame(OpenSpielCompatibilityV0):  # type: ignore[misc]
    """A turn-based PettingZoo game. In a simultaneous move the players choose one after another, unseen.

    With hidden information a player observes its information state, which is all that it has seen so far.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["ansi", "human"], "name": "OpenSpielGame"}
    _env: Any
    _chance: random.Random
    _seed_parameter: str
    _legal: list[int]

    def __init__(self, name: str, /, render_mode: str | None = None, **parameters: Any) -> None:
        """`name` may hold parameters too, as in `kuhn_poker(players=3)`."""
        super().__init__(_load(name, parameters), render_mode=render_mode)
        kind = self.game_type
        has_secrets = kind.information != _Type.Information.PERFECT_INFORMATION
        self._prepare(kind.provides_information_state_tensor and has_secrets, np.float32)

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        if seed is not None:
            self._chance.seed(int(seed))
        if self._seed_parameter:
            parameters = self._env.get_parameters() | {self._seed_parameter: self._chance.getrandbits(31)}
            self._env = pyspiel.load_game(self.game_name, parameters)
        self.game_state = self._env.new_initial_state()
        self.agents = self.possible_agents[:]
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self._paid = [0.0] * len(self.agents)
        self._chosen: list[int] = []
        self._advance()

    def step(self, action: Any) -> None:
        player, state = self.agent_selection, self.game_state
        if self.terminations[player]:
            self._was_dead_step(action)
            return
        if action not in self._legal:
            raise InputError(f"{player} may play only {self._legal}, got {action!r}.")
        self._cumulative_rewards[player] = 0.0
        if self._is_simultaneous:
            self._chosen.append(int(action))
        else:
            state.apply_action(int(action))
        self._advance()

    def observe(self, agent: str) -> Array:
        space, state = self.observation_spaces[agent], self.game_state
        if state.is_terminal():  # Not every game can describe its end.
            return np.zeros(space.shape, space.dtype)
        read = state.information_state_tensor if self._shows_history else state.observation_tensor
        return np.array(read(self.agent_name_id_mapping[agent]), space.dtype).reshape(space.shape)

    def render(self) -> str | None:
        """Describe the game as the player to move knows it, and in full once it is over."""
        state, player = self.game_state, self.agent_name_id_mapping[self.agent_selection]
        if state.is_terminal() or self.game_type.information == _Type.Information.PERFECT_INFORMATION:
            text = str(state)
        elif self.game_type.provides_information_state_string:
            text = state.information_state_string(player)
        else:
            text = state.observation_string(player)
        if not state.is_terminal():
            text += "\n" + ", ".join(f"{action}: {state.action_to_string(player, action)}" for action in self._legal)
        if self.render_mode == "ansi":
            return text
        print(text)
        return None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Shimmy's copies start anew. This one goes on from the same state."""
        twin: Self = object.__new__(type(self))
        for name, value in vars(self).items():
            if isinstance(value, pyspiel.State):
                setattr(twin, name, value.clone())
            elif name in ("_chance", "infos"):
                setattr(twin, name, deepcopy(value))
            else:
                setattr(twin, name, copy(value) if isinstance(value, dict | list) else value)
        return twin

    def _prepare(self, shows_history: bool, dtype: Any) -> None:
        game, kind = self._env, self.game_type
        if kind.dynamics == _Type.Dynamics.MEAN_FIELD:
            raise InputError(f"{self.game_name} is a mean-field game, which has no players to take turns.")
        if not (kind.provides_observation_tensor or kind.provides_information_state_tensor):
            raise InputError(f"{self.game_name} gives its observations only as text, and a network needs numbers.")
        self._shows_history = shows_history or not kind.provides_observation_tensor
        shape = game.information_state_tensor_shape() if self._shows_history else game.observation_tensor_shape()
        self.observation_spaces = dict.fromkeys(self.possible_agents, Box(-np.inf, np.inf, shape, dtype))
        self._no_moves = np.zeros(game.num_distinct_actions(), np.int8)
        self._chance = random.Random()
        # Such a game draws from a generator of its own.
        draws_itself = kind.chance_mode == _Type.ChanceMode.SAMPLED_STOCHASTIC
        self._seed_parameter = next(
            (key for key in _SEED_PARAMETERS if draws_itself and key in game.get_parameters()), ""
        )

    def _advance(self) -> None:
        """Play on to the next choice of a player, and pay what has been earned on the way."""
        mover = self._next_mover()
        returns = self.game_state.returns()
        self.rewards = {name: now - paid for name, now, paid in zip(self.agents, returns, self._paid, strict=True)}
        self._paid = returns
        self._accumulate_rewards()
        self.infos = {name: {"action_mask": self._no_moves} for name in self.agents}
        self.agent_selection = self.agents[mover or 0]
        if mover is None:
            self.terminations = dict.fromkeys(self.agents, True)
            return
        mask = self.infos[self.agent_selection]["action_mask"] = self._no_moves.copy()
        for action in self._legal:
            mask[action] = 1

    def _next_mover(self) -> int | None:
        """Resolve chance events and complete simultaneous moves. Return None at the end of the game."""
        state = self.game_state
        while (player := state.current_player()) != _TERMINAL:
            self._is_simultaneous = player == _SIMULTANEOUS
            if player == _CHANCE:
                state.apply_action(pyspiel.sample_action(state.chance_outcomes(), self._chance.random())[0])
            elif self._is_simultaneous and len(self._chosen) == len(self.agents):
                state.apply_actions(self._chosen)
                self._chosen = []
            else:
                mover = len(self._chosen) if self._is_simultaneous else player
                self._legal = state.legal_actions(mover)
                if self._legal or not self._is_simultaneous:
                    return mover
                self._chosen.append(pyspiel.INVALID_ACTION)
        return None


def repair(env: OpenSpielCompatibilityV0) -> None:
    """Make a game that the user has built with Shimmy play by OpenSpiel's rules. Its spaces stay as they are."""
    if type(env) is OpenSpielCompatibilityV0:
        env.__class__ = OpenSpielGame  # In place, since it may lie inside the user's wrappers.
        env._prepare(False, np.float64)
    elif not isinstance(env, OpenSpielGame) and env.game_type.chance_mode != _Type.ChanceMode.DETERMINISTIC:
        warnings.warn(
            f"{type(env).__name__} inherits from Shimmy's wrapper, which cuts games with chance events short. Unless "
            f"you have mended that, use openspiel/{env.game_name} as env.id.",
            stacklevel=2,
        )


def _load(name: str, parameters: dict[str, Any]) -> Any:
    short, known = name.partition("(")[0], pyspiel.registered_names()
    if short not in known:
        raise InputError(f"OpenSpiel has no game {short!r}. {suggest(short, known)}")
    try:
        named = pyspiel.game_parameters_from_string(name)
        return pyspiel.load_game(named.pop("name"), named | parameters)
    except (pyspiel.SpielError, TypeError, IndexError) as error:
        raise InputError(f"OpenSpiel cannot load {name}: {str(error).strip().splitlines()[0]}") from None
