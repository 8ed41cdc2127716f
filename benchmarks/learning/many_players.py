"""Games of several players, trained with no settings. Records go to benchmarks/results/many_players/.

`spread-scripts` trains nothing: it plays four scripts on the games that `spread` is scored on. Both need mpe2.
"""

import argparse
import tempfile
from collections.abc import Mapping
from contextlib import closing
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.learning.presets import run_tasks
from relive import Trainer, load_config
from relive.core.cores import usable_cores
from relive.core.seeding import derive_seed
from relive.league.games.game import Game
from relive.league.games.matches import Referee
from relive.train.evaluation.episodes import FRESH
from relive.train.evaluation.stored_run import evaluate_run

RECORDS = Path(__file__).parents[1] / "results" / "many_players"
CLIMB = f"{Path(__file__).parents[2]}/examples/climb.py:Climb"
TASKS = {"spread": ("simple_spread_v3", 10, 200), "climb": (CLIMB, 0.5, 1_500)}
"""The game, the minutes of training, and the games that are scored."""
_PUSHES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
_MATCHINGS = np.array(list(permutations(range(3))))


class Homing:
    """Pushes one agent of `simple_spread` towards its landmark, along the axis on which that is farther away."""

    def __init__(self, number: int, *, matches: bool, brakes: bool) -> None:
        """Its landmark is that of its `number`, or if it `matches`, by the matching with the least total distance."""
        self.number = number
        self.matches = matches
        self.seconds_ahead = 0.2 if brakes else 0.0

    def act(self, obs: np.ndarray, **_: Any) -> np.ndarray:
        velocity, landmarks = obs[:, :2], obs[:, 4:10].reshape(-1, 3, 2)
        target = np.full(len(obs), self.number)
        if self.matches:
            agents = np.insert(obs[:, 10:14].reshape(-1, 2, 2), self.number, 0, axis=1)
            distances = np.linalg.norm(landmarks[:, _MATCHINGS] - agents[:, None], axis=-1).sum(-1)
            target = _MATCHINGS[distances.argmin(1), self.number]
        offset = landmarks[np.arange(len(obs)), target] - self.seconds_ahead * velocity
        return np.where(np.abs(offset).max(1) < 0.05, 0, (offset @ _PUSHES.T).argmax(1))

    def reset(self) -> None:
        """It has no memory."""


def learn(name: str, seed: int, overrides: Mapping[str, Any]) -> dict[str, Any]:
    if name == "spread-scripts":
        return _play_scripts(seed)
    game, minutes, episodes = TASKS[name]
    config = load_config({"env": {"id": game}}, {"train.max_seconds": 60 * minutes, "train.seed": seed, **overrides})
    with tempfile.TemporaryDirectory() as folder:
        rows = [report.metrics for report in Trainer(config, folder).steps()]
        result = evaluate_run(folder, episodes=episodes, seed=seed, trust=True)
    curve = [[row["env_steps"], round(row["eval/mean_return"], 2)] for row in rows if "eval/mean_return" in row]
    scores = {"return": result.mean_return} | {key: value for key, value in result.info.items() if "/" not in key}
    return {"scores": scores, "env_steps": rows[-1]["env_steps"], "cores": usable_cores(), "curve": curve}


def _play_scripts(seed: int) -> dict[str, Any]:
    name, _, episodes = TASKS["spread"]
    game = Game(load_config({"env": {"id": name}, "league": {"cooperative": True, "shared_policy": False}}))
    scores = {}
    with closing(Referee(game)) as referee:
        for matches, brakes in np.ndindex(2, 2):
            players = [Homing(number, matches=bool(matches), brakes=bool(brakes)) for number in range(3)]
            played = referee.play(players, episodes, derive_seed(derive_seed(seed, FRESH), 0))
            label = ("matched" if matches else "numbered") + ", braking" * brakes
            scores[label] = float(np.mean([each.returns[0] for each in played]))
    return {"scores": scores}


def describe(name: str, record: Mapping[str, Any]) -> str:
    scores = "; ".join(f"{key} {value:.3g}" for key, value in record["scores"].items())
    return " ".join([scores, *(f"{steps:,}: {score}" for steps, score in record.get("curve", ()))])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning.many_players", description=__doc__)
    run_tasks(parser, [*TASKS, "spread-scripts"], RECORDS, learn, describe)


if __name__ == "__main__":
    main()
