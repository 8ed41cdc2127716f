"""Train by self-play with search, and have outside judges score the result.

Records go to benchmarks/results/search/. It needs open_spiel, bitbully and bitbully-databases.
"""

import argparse
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.learning.presets import run_tasks
from benchmarks.learning.search_judges import error_rate, lost_lines, points_against_mcts, solved_positions
from relive import Trainer, load_config, load_policy
from relive.config.schema import Config
from relive.league.games.game import Game
from relive.league.search.player import search_player
from relive.train.assembly import limited_threads
from relive.train.evaluation.stored_run import evaluate_run

RECORDS = Path(__file__).parents[1] / "results" / "search"
POSITIONS, SCRIPT_GAMES, MCTS_GAMES, SIMULATIONS = 3_000, 2_000, 40, 200


def _untuned(game: str, seconds: int) -> dict[str, Any]:
    return {"env": {"id": game}, "agent": {"name": "auto"}, "train": {"max_seconds": seconds}}


TASKS = {
    "connect4": "connect4-alphazero",
    "othello": _untuned("relive/Othello-v0", 360),
    "tictactoe": _untuned("relive/TicTacToe-v0", 30),
    "tictactoe-pettingzoo": _untuned("tictactoe_v3", 30),
}


def learn(name: str, seed: int, overrides: Mapping[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        trainer = Trainer(load_config(TASKS[name], {"train.seed": seed, **overrides}), folder)
        rows = [report.metrics for report in trainer.steps()]
        record = {"seconds": round(time.perf_counter() - start), "threads": trainer.threads}
        return record | {"moves": rows[-1]["env_steps"]} | judge(name, folder, trainer.config)


def judge(name: str, folder: str, config: Config) -> dict[str, Any]:
    game, policy, seed = Game(config), load_policy(folder), config.train.seed
    with limited_threads(1):
        if name.startswith("tictactoe"):
            return {"lost_to_perfect": lost_lines(policy, game, perfect=True), "lost": lost_lines(policy, game)}
        player = search_player(policy, game, config, SIMULATIONS)
        if name == "othello":
            return {"points": points_against_mcts(player, game, "othello", MCTS_GAMES, seed)}
        questions = solved_positions(POSITIONS, seed)
        return {
            "wins": evaluate_run(folder, episodes=SCRIPT_GAMES, seed=seed).info["win_rate"],
            "errors": error_rate(policy, game, questions),
            "errors_with_search": error_rate(player, game, questions),
            "points": points_against_mcts(player, game, "connect_four", 5 * MCTS_GAMES, seed),
        }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning.search", description=__doc__)
    run_tasks(parser, TASKS, RECORDS, learn, lambda name, record: str(record))


if __name__ == "__main__":
    main()
