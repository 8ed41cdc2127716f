"""Train the league presets, then play the last snapshot against scripts that it never saw and against its past.

Records go to benchmarks/results/league/.
"""

import argparse
import tempfile
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.learning.presets import run_tasks
from relive import Trainer, load_config
from relive.league.games.game import Game
from relive.league.games.matches import Referee
from relive.league.rating.evaluation import policies_of
from relive.league.rating.ratings import chance_of_losing_so_often, holm
from relive.runs.policies import read_policy
from relive.train.assembly import limited_threads
from relive.train.evaluation.stored_run import evaluate_run

RECORDS = Path(__file__).parents[1] / "results" / "league"
SCRIPT_GAMES, PAIR_GAMES = 2_000, 200
_LATEST_ONLY = {"league.pool_size": 1, "league.exploration": 0}
TASKS = {
    "tictactoe": ("tictactoe-league", {}, ("random", "tictactoe-perfect")),
    "connect4": ("connect4-league", {}, ("random", "connect4-tactical")),
    "connect4-latest": ("connect4-league", _LATEST_ONLY, ("random", "connect4-tactical")),
    "rps": ("rps-league", {}, ()),
    "rps-latest": ("rps-league", _LATEST_ONLY, ()),
}


def learn(name: str, seed: int, overrides: Mapping[str, Any]) -> dict[str, Any]:
    preset, changes, scripts = TASKS[name]
    config = load_config(preset, {**changes, "train.seed": seed, "system.threads": 1, **overrides})
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        rows = [report.metrics for report in Trainer(config, folder).steps()]
        record: dict[str, Any] = {"seconds": round(time.perf_counter() - start), "env_steps": rows[-1]["env_steps"]}
        record["curve"] = [[row["env_steps"], row["eval/mean_return"]] for row in rows if "eval/mean_return" in row]
        for script in scripts:
            options = {"episodes": SCRIPT_GAMES, "seed": seed, "overrides": {"league.eval_opponent": script}}
            record[script] = evaluate_run(folder, checkpoint="last", **options).info
        # A DQN's sampled actions are its epsilon's, and a policy for a cyclic game is its mix.
        greedy = config.agent.name == "dqn"
        return record | _against_its_past(sorted(Path(folder, "snapshots").iterdir()), Game(config), greedy)


def _against_its_past(files: list[Path], game: Game, greedy: bool) -> dict[str, Any]:
    last, results = policies_of(read_policy(files[-1]), game, trust=True), []
    referee = Referee(game, deterministic=greedy, opening_moves=4 * greedy)
    with closing(referee), limited_threads(1):
        for seed, file in enumerate(files[:-1]):
            early = policies_of(read_policy(file), game, trust=True)
            scores = [played.score for played in referee.play([last[0], early[1]], PAIR_GAMES // 2, seed)]
            scores += [1 - played.score for played in referee.play([early[0], last[1]], PAIR_GAMES // 2, seed)]
            results.append([scores.count(score) for score in (1, 0.5, 0)])
    wins, draws, losses = zip(*results, strict=True)
    return {
        "past": [(won + drawn / 2) / PAIR_GAMES for won, drawn in zip(wins, draws, strict=True)],
        "beaten_by": int((holm(chance_of_losing_so_often(losses, wins)) < 0.05).sum()),
    }


def describe(name: str, record: Mapping[str, Any]) -> str:
    parts = [f"{record['seconds']} s", f"worst {min(record['past']):.1%}", f"beaten by {record['beaten_by']}"]
    for script in TASKS[name][2]:
        worse_seat = max(rate for key, rate in record[script].items() if key.endswith("/loss_rate"))
        parts.append(f"{script}: wins {record[script]['win_rate']:.1%}, loses {worse_seat:.1%} in its worse seat")
    curve = " ".join(f"{score:.2f}" for _, score in record["curve"])
    return f"{'; '.join(parts)} ({curve})"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning.league", description=__doc__)
    run_tasks(parser, TASKS, RECORDS, learn, describe)


if __name__ == "__main__":
    main()
