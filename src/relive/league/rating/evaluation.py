"""A league's policies against a scripted player, from both sides."""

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
    """Each side's policy plays half of the games against `league.eval_opponent`.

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
    with closing(Referee(game, **options)) as referee:
        result.sampled = not referee.deterministic
        for side in range(min(2, episodes)):
            players = [deepcopy(policies[side]), scripted_player(config.league.eval_opponent, *game.spaces[1 - side])]
            # The first side leaves half of the time to the second.
            referee.deadline = deadline if side else (running_time() + deadline) / 2
            games = referee.play(players[:: -1 if side else 1], (episodes + 1 - side) // 2, derive_seed(seed, side))
            result.returns += [played.returns[side] for played in games]
            result.lengths += [played.moves[side] for played in games]
            result.cut_episodes += sum(played.was_cut for played in games)
            scores[f"{game.sides[side]}/"] = [abs(side - played.score) for played in games]
        result.out_of_time = referee.ran_out_of_time
    for prefix, column in ({"": [score for part in scores.values() for score in part]} | scores).items():
        rates = {"win_rate": np.equal(column, 1).mean(), "loss_rate": np.equal(column, 0).mean()}
        result.info |= {prefix + name: float(rate) for name, rate in rates.items()}
    return result


def policies_of(stored: Mapping[str, Any], game: Game, *, trust: bool) -> list[Any]:
    """Build a policy file's policy for each side of the game."""
    sides = [side_of(stored, name if "sides" in stored else None) for name in game.sides]
    for own, spaces in zip(sides, game.spaces, strict=True):
        require_spaces(own, *spaces)
    first = build_policy(sides[0], trust=trust)
    return [first, build_policy(sides[1], trust=trust) if "sides" in stored else first]


def evaluate_stored(
    stored: Mapping[str, Any],
    config: Config,
    episodes: int,
    seed: int,
    deterministic: bool,
    trust: bool,
    video: Video | None,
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
        result = against_script(game, policies_of(stored, game, trust=trust), config, episodes, seed, **options)
    if video is not None:
        video.save(rates[-1])
    return result
