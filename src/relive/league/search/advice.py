"""What a search thinks of each move, in words."""

from typing import Any

import numpy as np

from relive.config.schema import Config
from relive.league.games.game import Game
from relive.league.games.table import Table
from relive.league.search.player import search_player

_FEWEST_SIMULATIONS = 200


class Adviser:
    """Searches every legal move, and for at least as long as the policy that plays."""

    def __init__(self, policy: Any, game: Game, config: Config, simulations: int) -> None:
        moves = getattr(getattr(policy, "codec", None), "logit_count", 0)
        simulations = max(simulations, _FEWEST_SIMULATIONS, moves)
        self._player = search_player(policy, game, config, simulations, considered_moves=moves)

    def describe(self, table: Table) -> str:
        """Return a line with the return that the player to move can expect after each move."""
        (name,) = table.waiting
        game, policy = self._player.game, self._player.policy
        values = self._player.search([table]).move_values[0, :, game.players.index(name)] / float(policy.return_scale)
        tried = np.flatnonzero(~np.isnan(values))
        actions = game.codec.decode(tried[:, None], None)
        parts = (f"{action}: {value:+.2f}" for action, value in zip(actions, values[tried], strict=True))
        return f"Values for {name}:  " + "  ".join(parts)
