"""Finds out by random play whether a search would see something that the players cannot.

Nothing is hidden if the same moves always give the same game, and every move shows to the other players.
"""

from dataclasses import dataclass, field

import numpy as np

from relive.core import nested
from relive.core.errors import InputError
from relive.core.jit import running_time
from relive.core.nested import Array, Nested
from relive.league.games.protocol import seeded_draws
from relive.league.search.search import legal_moves
from relive.league.search.searchable import NotSearchableError, SearchableGame
from relive.league.search.simulator import Positions, Simulator

Moves = tuple[int, ...]
_MOST_GAMES, _FEWEST_GAMES = 60, 4
_ENOUGH_MOVES = 600
_LONGEST_GAME = 300
_ENOUGH_BRANCHES = 1_500
_MOST_BRANCHES = 48
_LONGEST_TURN = 30
_RARE_SEEDS = (0x51A7_C3E9, 0x2F6B_91D4, 0x7390_E85B)
"""Their bytes are unlikely to turn up in a game's state by accident."""
_SLOT = np.zeros(1, np.int64)
_ON_YOUR_WORD = (
    "If every player sees all of the game, set league.perfect_information: true. "
    "If not, leave out agent.name, and one that suits the game is chosen."
)


@dataclass
class Playout:
    """One game, or its start."""

    moves: list[int] = field(default_factory=list)
    views: list[tuple[int, Nested]] = field(default_factory=list)
    """Before each move: who is to make it, and that player's observation as a batch of one."""
    choices: list[int] = field(default_factory=list)
    """Before each move: how many were legal."""
    returns: list[float] | None = None
    """None if the game had not ended."""

    def same_as(self, other: "Playout") -> bool:
        if (self.returns is None) != (other.returns is None) or len(self.views) != len(other.views):
            return False
        same_views = list(map(nested.as_bytes, self.views)) == list(map(nested.as_bytes, other.views))
        return same_views and np.allclose(self.returns or 0, other.returns or 0)


@dataclass
class Survey:
    playouts: list[Playout]
    step_seconds: float
    """Of one move in a search, without the network."""

    @property
    def mean_length(self) -> float:
        return float(np.mean([len(playout.moves) for playout in self.playouts]))

    @property
    def mean_choices(self) -> float:
        return float(np.mean([count for playout in self.playouts for count in playout.choices]))

    @property
    def return_range(self) -> float:
        returns = [playout.returns for playout in self.playouts if playout.returns is not None]
        return float(np.ptp(returns)) if returns else 0.0


def survey(game: SearchableGame, *, is_vouched_for: bool) -> Survey:
    """Refuse a game that cannot be copied, or may hide something unless the user vouches for it. Set `has_chance`."""
    rng, playouts = np.random.default_rng(0), list[Playout]()
    with seeded_draws(0):
        while len(playouts) < _FEWEST_GAMES or (
            len(playouts) < _MOST_GAMES and sum(len(each.moves) for each in playouts) < _ENOUGH_MOVES
        ):
            playouts.append(play_out(game, len(playouts), rng))
        replays = (play_out(game, _MOST_GAMES + seed, rng, each.moves) for seed, each in enumerate(playouts))
        has_chance = not all(map(Playout.same_as, playouts, replays))
        if has_chance and not is_vouched_for:
            reason = "the same moves do not always give the same game, so it may deal hidden cards"
            raise NotSearchableError(game.name, reason, _ON_YOUR_WORD)
        try:
            simulator = game.simulator(_MOST_BRANCHES, _MOST_BRANCHES + 1, rng)
            step_seconds = _check_copies(game, simulator, playouts, has_chance)
        except InputError:
            raise
        except Exception as error:  # Copying runs the game's own code.
            raise NotSearchableError(game.name, f"it cannot be copied ({type(error).__name__}: {error})") from error
        if not has_chance and any(_draws_unseen(game, simulator, each) for each in playouts[:_FEWEST_GAMES]):
            has_chance = True
            if not is_vouched_for:
                reason = "it keeps something that differs from game to game, and that the players do not see"
                raise NotSearchableError(game.name, reason, _ON_YOUR_WORD)
        if not is_vouched_for and _has_hidden_moves(game, simulator, playouts, rng):
            raise NotSearchableError(game.name, "some moves look alike to the other players", _ON_YOUR_WORD)
    game.has_chance = has_chance
    return Survey(playouts, step_seconds)


def play_out(game: SearchableGame, seed: int, rng: np.random.Generator, moves: list[int] | None = None) -> Playout:
    """Play these moves in the game itself, for as long as they are legal, or else random ones."""
    table, playout = game.table, Playout()
    table.reset(seed)
    while table.waiting and len(playout.moves) < (_LONGEST_GAME if moves is None else len(moves)):
        ((player, obs),) = table.waiting.items()
        batch = game.layout.zeros(1)
        game.layout.write(batch, 0, obs)
        playout.views.append((game.players.index(player), batch))
        legal = game.codec.mask_of(batch)
        choices = np.arange(game.codec.logit_count) if legal is None else np.flatnonzero(legal)
        move = int(rng.choice(choices)) if moves is None else moves[len(playout.moves)]
        if move not in choices:
            break
        playout.moves.append(move)
        playout.choices.append(len(choices))
        table.play({player: game.codec.decode(np.array([[move]]), None).item()})
    if not table.waiting:
        playout.returns = [table.returns.get(player, 0.0) for player in game.players]
    return playout


def _check_copies(game: SearchableGame, simulator: Simulator, playouts: list[Playout], has_chance: bool) -> float:
    """Play games again in copies, each move twice from the same position. Return the seconds of one move."""
    start, steps = running_time(), 0
    for playout in playouts[:_FEWEST_GAMES]:
        replay, position = Playout(), simulator.start(_SLOT)
        total = np.zeros(len(game.players))
        # With chance a copy goes its own way, so only its first move is sure to be legal.
        for move in [int(legal_moves(game.codec, position).argmax())] if has_chance else playout.moves:
            replay.views.append((int(position.player[0]), nested.copy(position.obs)))
            if position.player[0] < 0 or not legal_moves(game.codec, position)[0, move]:
                break
            simulator.step(_SLOT, np.array([move]), _SLOT + 1)
            position = simulator.step(_SLOT, np.array([move]), _SLOT)
            total += position.reward[0]
            steps += 2
        replay.returns = total.tolist() if position.player[0] < 0 else None
        if not (has_chance or replay.same_as(playout)):
            raise NotSearchableError(game.name, "a copy of it does not play on as the game itself does")
    return (running_time() - start) / max(steps, 1)


def _draws_unseen(game: SearchableGame, simulator: Simulator, playout: Playout) -> bool:
    """Say whether the same moves leave the game in different states. That finds a secret that rarely tells."""

    def state_under(seed: int) -> bytes:
        play_out(game, seed, np.random.default_rng(0), playout.moves[:-1])
        if not game.table.waiting:
            return b""
        simulator.copy(_SLOT, [game.table])
        return simulator.state(0).replace(seed.to_bytes(4, "little"), b"")  # Keeping the seed itself is harmless.

    # The first game only clears what earlier ones have left.
    _, *states = map(state_under, (_RARE_SEEDS[0], *_RARE_SEEDS))
    return len(set(states)) > 1


def _has_hidden_moves(
    game: SearchableGame, simulator: Simulator, playouts: list[Playout], rng: np.random.Generator
) -> bool:
    """Say whether two moves can lead to different states that some other player cannot tell apart."""
    branches = 0
    for playout in playouts:
        position = simulator.start(_SLOT)
        for move in playout.moves:
            choices = rng.permutation(np.flatnonzero(legal_moves(game.codec, position)))[:_MOST_BRANCHES]
            # The same moves in another order may well look alike, though a game that keeps a history tells them apart.
            for causes in _first_sights(game, simulator, int(position.player[0]), choices, rng).values():
                if len(set(causes.values())) > 1:
                    return True
            branches += len(choices)
            position = simulator.step(_SLOT, np.array([move]), _SLOT)
        if branches >= _ENOUGH_BRANCHES:
            break
    return False


def _first_sights(
    game: SearchableGame, simulator: Simulator, mover: int, moves: Array, rng: np.random.Generator
) -> dict[tuple[bytes, Moves], dict[Moves, bytes]]:
    """Try each move from slot 0, and play on alike until every other player has had a view.

    For each such view and the others' moves before it, return the states behind it, by the mover's sorted moves.
    """
    sights: dict[tuple[bytes, Moves], dict[Moves, bytes]] = {}
    slots = 1 + np.arange(len(moves))
    unseen = {slot: set(range(len(game.players))) - {mover} for slot in slots.tolist()}
    own: dict[int, Moves] = {slot: (move,) for slot, move in zip(slots.tolist(), moves.tolist(), strict=True)}
    others: dict[int, Moves] = dict.fromkeys(own, ())
    positions: Positions = simulator.step(np.zeros_like(slots), moves, slots)
    for _ in range(_LONGEST_TURN):
        preference = 1 + rng.random(game.codec.logit_count)
        moves = (legal_moves(game.codec, positions) * preference).argmax(1)
        goes_on = np.zeros(len(slots), bool)
        for row, (slot, player) in enumerate(zip(slots.tolist(), positions.player.tolist(), strict=True)):
            if player in unseen[slot]:
                unseen[slot].remove(player)
                view = nested.as_bytes((player, nested.take(positions.obs, row)))
                sights.setdefault((view, others[slot]), {})[tuple(sorted(own[slot]))] = simulator.state(slot)
            (own if player == mover else others)[slot] += (int(moves[row]),)
            goes_on[row] = player >= 0 and bool(unseen[slot])
        if not goes_on.any():
            break
        slots = slots[goes_on]
        positions = simulator.step(slots, moves[goes_on], slots)
    return sights
