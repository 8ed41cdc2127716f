"""A league's policies against a scripted player, from every side."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from typing import Any

import numpy as np

from relive.config.schema import Config
from relive.core.jit import running_time
from relive.core.seeding import derive_seed
from relive.league.games.game import Game
from relive.league.games.matches import Referee
from relive.league.games.scripted import scripted_player
from relive.league.games.table import Table
from relive.league.search.player import search_player
from relive.runs.policies import build_policy, require_spaces, side_of
from relive.train.assembly import limited_threads
from relive.train.evaluation.episodes import Evaluation
from relive.train.evaluation.video import Video


def against_script(
    game: Game,
    policies: Sequence[Any],
    config: Config,
    episodes: int,
    seed: int,
    *,
    on_step: Callable[[int], None] | None = None,
    deadline: float = math.inf,
    **options: Any,
) -> Evaluation:
    """Each side plays an equal share of the games, with `league.eval_opponent` on all other sides.

    `policies` has one for each of the game's roles. A cooperative game has no opponent, and so no win rate.

    Before every turn, `on_step` is told how many games are done. Games end at the `running_time` of `deadline`.
    `options` go to the referee.
    """
    assert config.league is not None
    result, scores = Evaluation([], []), dict[str, list[float]]()
    result.sampled = not options.setdefault("deterministic", config.train.eval_actions != "sampled")
    options = {"env_kwargs": config.train.eval_kwargs, "first_rank": config.env_count, **options}
    options.setdefault("max_turns", config.train.eval_max_steps)
    if on_step is not None:
        options["on_turn"] = lambda _: on_step(result.episodes)
    sides = len(game.sides)
    places = list[float]()
    with closing(Referee(game, **options)) as referee:
        result.sampled = not referee.deterministic
        for side in range(min(sides, episodes)):
            players = [
                deepcopy(policy) if role.side == side else scripted_player(config.league.eval_opponent, *spaces)
                for role, policy, spaces in zip(game.roles, policies, game.spaces, strict=True)
            ]
            # Each side leaves the later ones their shares of the time.
            now = running_time()
            referee.deadline = now + (deadline - now) / (sides - side)
            games = referee.play(players, len(range(side, episodes, sides)), derive_seed(seed, side))
            result.returns += [played.returns[side] for played in games]
            movers = game.team_size if game.is_cooperative else 1
            result.lengths += [math.ceil(played.moves[side] / movers) for played in games]
            result.cut_episodes += sum(played.was_cut for played in games)
            scores[f"{game.sides[side]}/"] = [played.score_of(side) for played in games]
            places += [played.place_of(side) for played in games]
        result.out_of_time = referee.ran_out_of_time
    if sides > 1:
        result.info |= _rates({"": [score for part in scores.values() for score in part]} | scores)
    if sides > 2:
        result.info["mean_place"] = float(np.mean(places))
    return result


def _rates(scores: Mapping[str, list[float]]) -> dict[str, float]:
    """Return the shares of wins and losses, under the prefixes that `scores` has as keys."""
    return {
        prefix + name: float(np.equal(column, score).mean())
        for prefix, column in scores.items()
        for name, score in (("win_rate", 1), ("loss_rate", 0))
    }


def policies_of(stored: Mapping[str, Any], game: Game, *, trust: bool) -> list[Any]:
    """Build a policy file's policy for each role of the game."""
    roles = [side_of(stored, role.name if "sides" in stored else None) for role in game.roles]
    for own, spaces in zip(roles, game.spaces, strict=True):
        require_spaces(own, *spaces)
    if "sides" in stored:
        return [build_policy(own, trust=trust) for own in roles]
    return [build_policy(roles[0], trust=trust)] * len(roles)


def evaluate_stored(
    stored: Mapping[str, Any],
    config: Config,
    episodes: int,
    seed: int,
    deterministic: bool,
    trust: bool,
    video: Video | None,
    simulations: int = 0,
) -> Evaluation:
    game, options, rates = Game(config), dict[str, Any](deterministic=deterministic, first_rank=0), [2.0]

    def record(table: Table) -> None:
        if video is not None and not video.is_full:
            video.add([table.env.render()])
            rates.append(table.env.metadata.get("render_fps", 2))

    if video is not None:
        options |= {"on_turn": record, "max_tables": 1}
        options |= {"env_kwargs": config.train.eval_kwargs | {"render_mode": "rgb_array"}}
    with limited_threads(1):
        players = policies_of(stored, game, trust=trust)
        if simulations:
            players = [search_player(players[0], game, config, simulations)] * len(players)
        result = against_script(game, players, config, episodes, seed, **options)
    if video is not None:
        video.save(rates[-1])
    return result
