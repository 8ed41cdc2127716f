"""The Pong example in real MAME: training through a restart of the server, and its score beside random play's."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.checks import require
from benchmarks.report import Result, at_least, at_most
from benchmarks.sources.served import serving
from relive.replay import load
from relive.runs.folder import RunFolder, buffer_file

EXAMPLES = Path(__file__).parents[2] / "examples"
PONG, CONFIG = EXAMPLES / "mame" / "pong.lua", EXAMPLES / "mame" / "config.yaml"
HEADLESS = ["-video", "none", "-sound", "none", "-nothrottle", "-skip_gameinfo"]
RESTART_AT = 5_000
SECONDS_OF_PLAY = 30

# Runs the example as it is, and logs each answered frame: its connection, flags, action and observation.
_LOGGING = """
package.path = [[%s]] .. package.path
local relive, log, connections = require("relive"), io.open("frames.txt", "w"), 0
local connect = relive.connect
function relive.connect(options)
  local open = options.transport.open
  function options.transport.open(...) connections = connections + 1; return open(...) end
  local client = connect(options)
  local send_frame = client.send_frame
  function client:send_frame(flags, reward, observation)
    local action = send_frame(self, flags, reward, observation)
    log:write(connections, " ", flags, " ", action and action[1] or -1, " ", table.concat(observation, " "), "\\n")
    log:flush()
    return action
  end
  return client
end
dofile([[%s]])
"""


def run() -> list[Result]:
    with tempfile.TemporaryDirectory() as name, serving(f"--config={CONFIG}", "--seed=0") as served:
        folder = Path(name)
        frames = _train_through_a_restart(folder, served)
        with serving(f"--policy={served.folder}") as playing:
            lead, returns = _play(folder, str(playing.port))
        random_lead, random_returns = _play(folder, "random")
        lost = _count_lost(frames, RunFolder(served.folder))
    return [
        at_least("MAME, through a restart of the server", len(frames), unit="frames", bar=10_000),
        at_most("MAME, answered steps that the buffer lacks", lost, unit="steps", bar=0),
        at_least("MAME Pong, random play", random_lead, unit="points ahead"),
        at_least("MAME Pong, trained", lead, unit="points ahead", bar=random_lead + 1),
        at_least("MAME Pong, random play", random_returns, unit="balls returned"),
        at_least("MAME Pong, trained", returns, unit="balls returned", bar=random_returns + 1),
    ]


def _train_through_a_restart(folder: Path, served) -> np.ndarray:
    """Return the log of frames, a row for each."""
    script, log = folder / "logging.lua", folder / "frames.txt"
    script.write_text(_LOGGING % (f"{EXAMPLES}/arcade/?.lua;", PONG))
    with _mame(folder, script, PORT=str(served.port)) as mame:
        while not log.exists() or log.read_text().count("\n") < RESTART_AT:
            require(mame.poll() is None, "MAME to go on")
            time.sleep(0.5)
        served.process.send_signal(signal.SIGTERM)
        served.process.wait()
        again = ["serve", "--resume", f"--run-dir={served.folder}", f"--port={served.port}"]
        subprocess.run([sys.executable, "-m", "relive", *again], check=True, stdout=subprocess.DEVNULL)
    return np.loadtxt(log)


def _count_lost(frames: np.ndarray, run: RunFolder) -> int:
    """Two frames in a row on one connection make a step, unless the second begins a game."""
    require(len(set(frames[:, 0])) == 2, "one connection before the restart, and one after")
    steps = [(one, other) for one, other in pairwise(frames) if one[0] == other[0] and other[1] != 1]
    sent = np.array([[*one[2:], *other[3:]] for one, other in steps])
    buffer = load(max(run.numbered_checkpoints().values()) / buffer_file(0))
    rows = buffer.get(buffer.ids())
    stored = np.column_stack([rows.action, rows.obs, rows.next_obs])
    count = min(len(sent), len(stored))
    return abs(len(sent) - len(stored)) + int((~np.isclose(sent[:count], stored[:count], atol=1e-6).all(1)).sum())


def _play(folder: Path, player: str) -> tuple[int, int]:
    """Return the player's lead in points, and how many balls it returned."""
    with _mame(folder, PONG, "-seconds_to_run", str(SECONDS_OF_PLAY), PORT=player) as mame:
        lines = re.findall(r"points (\d+):(\d+), returns (\d+)", mame.communicate()[0])
    require(bool(lines), "a ball to reach a paddle")
    won, lost, returns = map(int, lines[-1])
    return won - lost, returns


@contextmanager
def _mame(folder: Path, script: Path, *options: str, **variables: str) -> Iterator[subprocess.Popen]:
    command = ["mame", "pong", *HEADLESS, *options, "-autoboot_script", str(script)]
    # Debian puts MAME in /usr/games, and MAME writes its settings to the home folder.
    variables |= {"HOME": str(folder), "PATH": os.environ["PATH"] + os.pathsep + "/usr/games"}
    with subprocess.Popen(command, cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE, text=True) as mame:
        try:
            yield mame
        finally:
            mame.kill()
