"""Plays stored policies against each other."""

import hashlib
import json
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from relive.config.sections import MAX_OPENING_MOVES
from relive.core.errors import InputError
from relive.core.files import PathLike
from relive.league.games.game import Game
from relive.league.games.matches import Referee
from relive.league.games.outcome import score_against
from relive.league.pool.snapshots import snapshot_files
from relive.league.rating.evaluation import policies_of
from relive.league.rating.pairing import pairs_across
from relive.league.rating.standings import Entrant, Standings
from relive.runs.folder import RunFolder
from relive.runs.playing import config_to_play
from relive.runs.policies import read_policy, stored_sections
from relive.train.assembly import limited_threads

MAX_ENTRANTS = 1_000
MAX_EPISODES = 1_000_000
_LOADED = 32


def run_tournament(
    runs: PathLike | Sequence[PathLike],
    *,
    mode: str = "sequential",
    window_size: int = 3,
    anchors: int = 5,
    every: int = 1,
    episodes: int = 200,
    opening_moves: int | None = None,
    greedy: bool = False,
    seed: int = 0,
    cache: PathLike | None = None,
    trust: bool = False,
    progress: Callable[[list[Any]], Iterable[Any]] = iter,
) -> Standings:
    """Rate the snapshots of league runs, or single policy files, in the first one's game.

    Each pair plays `episodes` games, with the sides shared out evenly. `cache` is a file that keeps their results.
    Games start with two random moves by default, or with none if the policy is a mixed strategy, as `mmd`'s is.
    """
    if min(window_size, anchors, every) < 1 or episodes < 2 or episodes % 2:
        raise InputError("window size, anchors and every must be at least 1, and episodes even, for the two sides.")
    if episodes > MAX_EPISODES:
        raise InputError(f"episodes: a pair plays at most {MAX_EPISODES:,} games, got {episodes:,}.")
    if opening_moves is not None and not 0 <= opening_moves <= MAX_OPENING_MOVES:
        raise InputError(f"opening moves: expected 0 to {MAX_OPENING_MOVES:,}, got {opening_moves:,}.")
    entries = _entries([runs] if isinstance(runs, str | os.PathLike) else runs, every)
    pairs, files = pairs_across([run for _, run in entries], mode, window_size, anchors), list(entries.values())
    with config_to_play(read_policy(files[0]), {}, trust=trust) as config:
        if config.league is None:
            raise InputError(f"{files[0]} was not trained in a league, so there is no game to play.")
        if opening_moves is None:
            # A random move would misstate a player's hand, and a mixed strategy varies its games by itself.
            opening_moves = 0 if stored_sections(read_policy(files[0]))["agent"]["name"] == "mmd" else 2
        if greedy and not opening_moves:
            warnings.warn("Greedy players with no random opening may play one game over and over.", stacklevel=2)
        game, entrants, digests = Game(config), [], []
        if game.is_cooperative:
            raise InputError(
                f"{game.name} was played as one team, with nobody to beat. `relive eval` gives its return."
            )
        rated_apart = game.sides if len(game.sides) == 2 and not game.is_shared else ()
        if rated_apart:  # Only a snapshot's own two sides tie every rating to the others.
            pairs += [(entrant, entrant) for entrant in range(len(files))]
        for (name, run), file in entries.items():
            entrants.append(Entrant(name, run, read_policy(file)["env_steps"]))
            digests.append(hashlib.sha256(file.read_bytes()).hexdigest())
        plain, referee = config.plain(), Referee(game, greedy, opening_moves, config.train.eval_max_steps)
        rules = plain["env"], plain["league"]["sides"], config.league.outcome, referee.max_turns
        known, results, new_games = _read_cache(cache), np.zeros((len(files), len(files), 3), int), 0

        @lru_cache(_LOADED)
        def policies(entrant: int) -> list[Any]:
            return policies_of(read_policy(files[entrant]), game, trust=trust)

        with closing(referee), limited_threads(1):
            for pair in progress(pairs):
                pair_seed = int(_digest(seed, sorted(digests[entrant] for entrant in pair))[:8], 16)
                for first, second in (pair, pair[::-1]):
                    key = _digest(digests[first], digests[second], rules, episodes, opening_moves, greedy, seed)
                    if key not in known:
                        scores = _meet(referee, policies(first), policies(second), episodes // 2, pair_seed)
                        known[key] = [scores.count(score) for score in (1, 0.5, 0)]
                        _add_to_cache(cache, key, known[key])
                        new_games += len(scores)
                    results[first, second] = known[key]
        return Standings(entrants, results, rated_apart, new_games)


def _meet(referee: Referee, first: list[Any], second: list[Any], games: int, seed: int) -> list[float]:
    """Play two entrants' policies, by role. Return whether the first finished ahead (1), level (0.5) or behind (0).

    Among three or more sides, the two take neighbouring ones all round the table, and copies of one or the other fill
    the rest. Only the two are compared, so that each game is one independent result, as the statistics assume.
    """
    count = len(referee.game.sides)
    seatings = [(0, first)] if count == 2 else [(side, filler) for filler in (first, second) for side in range(count)]
    scores = []
    for number, (side, filler) in enumerate(seatings):
        neighbour = (side + 1) % count
        seated = {side: first, neighbour: second}
        players = [seated.get(role.side, filler)[index] for index, role in enumerate(referee.game.roles)]
        played = referee.play(players, len(range(number, games, len(seatings))), seed + number)
        scores += [score_against(each.ranks, side, neighbour) for each in played]
    return scores


def _entries(runs: Sequence[PathLike], every: int) -> dict[tuple[str, str], Path]:
    """Return the policy files by their names and their runs' names."""
    paths = list(dict.fromkeys(Path(run).expanduser().resolve() for run in runs))
    entries = {}
    for path, run in zip(paths, run_names(paths), strict=True):
        if path.is_file():
            entries[run.removesuffix(".safetensors"), str(path.parent)] = path
            continue
        files = list(snapshot_files(RunFolder(path).snapshots).values())
        if not files and path.exists():
            raise InputError(f"{path} holds no snapshots of a league. A team with nobody to beat takes none.")
        if not files:
            raise InputError(f"There is no {path}.")
        for file in dict.fromkeys([*files[::every], files[-1]]):
            entries[f"{run}/{file.stem}" if len(paths) > 1 else file.stem, run] = file
    if not 2 <= len(entries) <= MAX_ENTRANTS:
        raise InputError(f"A tournament takes 2 to {MAX_ENTRANTS:,} policies, got {len(entries):,}. See --every.")
    return entries


def run_names(paths: Sequence[PurePath]) -> list[str]:
    """Name each absolute path by what follows the folders that all share. Paths on two Windows drives share none."""
    folders = paths[0].parents if paths else ()
    shared = [folder for folder in folders if all(folder in path.parents for path in paths)]
    return [(path.relative_to(shared[0]) if shared else path).as_posix() for path in paths]


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def _read_cache(cache: PathLike | None) -> dict[str, list[int]]:
    known = {}
    for line in Path(cache).read_bytes().splitlines() if cache and os.path.exists(cache) else ():
        with suppress(ValueError, TypeError):  # A line that a kill cut short is played again.
            key, (wins, draws, losses) = json.loads(line)
            known[key] = [int(wins), int(draws), int(losses)]
    return known


def _add_to_cache(cache: PathLike | None, key: str, result: list[int]) -> None:
    if cache is not None:
        Path(cache).parent.mkdir(parents=True, exist_ok=True)
        with open(cache, "a") as file:
            file.write(f"\n{json.dumps([key, result])}")
