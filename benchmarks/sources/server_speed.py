"""16 Python clients, each a process that sends float32[171] as fast as it is answered, and a 2×256 DQN."""

import json
import time
from collections.abc import Callable

import numpy as np

from benchmarks.report import Result, at_least, at_most
from benchmarks.sources import games
from benchmarks.sources.served import Served, serving
from relive.runs.mailbox import send_command

CLIENTS, WARM_UP_SECONDS, SECONDS = 16, 10, 20
_SETTINGS = {
    "server.observation_space": f"{{type: box, shape: [{games.OBS_SIZE}]}}",
    "server.action_space": "{type: discrete, n: 8}",
    "agent.name": "dqn",
    "agent.hidden": "[256, 256]",
    "agent.batch_size": 256,
    "agent.epsilon": 0.05,
    "train.update_frequency": 32,
    "train.total_timesteps": 10**9,
}


def run() -> list[Result]:
    with serving(*(f"--set={key}={x}" for key, x in _SETTINGS.items())) as served, games.playing(CLIENTS) as play:
        _measure(served, play, 0)  # Starts the processes, and compiles.
        learning, updates = _measure(served, play, SECONDS)
        send_command(served.folder, "pause")
        paused, _ = _measure(served, play, SECONDS)
    return [
        at_least("server, learning paused", len(paused) / SECONDS, unit="frames/s", bar=10_000),
        at_least("server, learning", len(learning) / SECONDS, unit="frames/s", bar=4_000),
        at_least("server, learning", updates, unit="updates/s", bar=100),
        at_most("server, learning", 1e3 * np.quantile(learning, 0.99), unit="ms reply p99", bar=16),
    ]


def _measure(served: Served, play: Callable, seconds: float) -> tuple[np.ndarray, float]:
    """Return the seconds of every reply, and the updates a second."""
    start, marks = time.time() + (2 if seconds else WARM_UP_SECONDS), []
    clients = play(games.flat_out, served.port, start, start + seconds)
    for moment in (start, start + seconds):
        time.sleep(max(moment - time.time(), 0))
        last = json.loads(((served.folder / "metrics.jsonl").read_text().splitlines() or ["{}"])[-1])
        marks.append((last.get("updates", 0), last.get("time/total", 0)))
    updates, elapsed = np.diff(marks, axis=0)[0]
    return np.concatenate([client.result() for client in clients]), updates / max(elapsed, 1e-9)
