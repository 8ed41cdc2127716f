"""Learning through the socket: CartPole from 8 Python clients, and the example game from 4 Lua clients."""

import statistics
import subprocess
from contextlib import ExitStack
from pathlib import Path

from benchmarks.checks import require
from benchmarks.learning.presets import SEEDS
from benchmarks.report import Result, at_least
from benchmarks.sources import games
from benchmarks.sources.served import serving
from relive.train.evaluation.stored_run import evaluate_run

ARCADE = Path(__file__).parents[2] / "examples" / "arcade"
GAME, GAMES = ["lua5.4", str(ARCADE / "game.lua")], 200


def run() -> list[Result]:
    with games.playing(8) as play:
        scores = {name: [_cartpole(name, seed, play) for seed in SEEDS] for name in ("cartpole-dqn", "cartpole-ppo")}
    chance = _lua_scores("random")
    clearly_above = statistics.mean(chance) + 5 * statistics.stdev(chance) / GAMES**0.5
    return [
        *(at_least(f"{name} served, worst of 3", min(each), unit="return", bar=475) for name, each in scores.items()),
        at_least("example game, random play", statistics.mean(chance), unit="points"),
        at_least("example game, worst of 3", min(map(_arcade, SEEDS)), unit="points", bar=clearly_above),
    ]


def _cartpole(preset: str, seed: int, play) -> float:
    with serving(preset, f"--seed={seed}", "--set=server.throttle_games=true") as served:
        for client in play(games.cartpole, served.port):
            client.result()
        require(served.process.wait() == 0, "the server to finish")
        return evaluate_run(served.folder, episodes=100, seed=seed).mean_return


def _arcade(seed: int) -> float:
    with serving(f"--config={ARCADE / 'config.yaml'}", f"--seed={seed}") as served, ExitStack() as clients:
        for _ in range(4):
            client = clients.enter_context(subprocess.Popen([*GAME, str(served.port)], stdout=subprocess.DEVNULL))
            clients.callback(client.kill)
        require(served.process.wait() == 0, "the server to finish")
        clients.close()
        with serving(f"--policy={served.folder}") as playing:
            return statistics.mean(_lua_scores(str(playing.port)))


def _lua_scores(player: str) -> list[float]:
    return list(
        map(float, subprocess.run([*GAME, player, str(GAMES), "1"], check=True, capture_output=True).stdout.split())
    )
