"""The Lua client inside real MAME."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest

from tests.remote.helpers import Served, serving, wait_until
from tests.train.helpers import trainer

EXAMPLES = Path(__file__).parents[2] / "examples"
MAME = shutil.which("mame") or shutil.which("mame", path="/usr/games")
pytestmark = pytest.mark.skipif(not MAME, reason="needs MAME, such as Debian's package mame")

CONNECT = f"""
package.path = [[{EXAMPLES}/arcade/?.lua;]] .. package.path
local relive = require("relive")
local function connect(timeout, reconnect_seconds)
  local port, transport = tonumber(os.getenv("PORT")), relive.mame_transport(timeout)
  return relive.connect{{port = port, transport = transport, reconnect_seconds = reconnect_seconds}}
end
"""


@contextmanager
def mame(folder, script, port, *options):
    """`script` is a file, or Lua that runs once and then ends MAME."""
    if isinstance(script, str):
        (folder / "script.lua").write_text(f"{CONNECT}\n{script}\nio.stdout:flush()\nmanager.machine:exit()")
        script = folder / "script.lua"
    command = [MAME, "pong", "-video", "none", "-sound", "none", "-nothrottle", "-skip_gameinfo", *options]
    environment = os.environ | {"HOME": str(folder), "PORT": str(port)}
    with subprocess.Popen(
        [*command, "-autoboot_script", script], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_every_frame_arrives_through_a_restart_of_the_server(tmp_path):
    script = """
    local client = connect()
    client:reset({0, 0})
    for time = 1, 200 do
      if time == 100 then repeat until io.open("stopped") end
      client:step({0, time}, 1)
    end
    """
    settings = {"agent__learning_starts": 1_000, "replay__n_step": 1}
    with ExitStack() as stack:
        with serving(tmp_path / "run", **settings) as first:
            process = stack.enter_context(mame(tmp_path, script, first.port))
            wait_until(lambda: first.run.env_steps == 99)
        (tmp_path / "stopped").touch()
        with serving(tmp_path / "run", resume=True, server__port=first.port, **settings) as second:
            process.communicate(timeout=60)
    rows = second.rows()
    # The frame that met the stopped server began a new episode, so no step leads to it.
    assert rows.obs[:, 1].tolist() == [*range(99), *range(100, 200)]
    assert (rows.next_obs[:, 1] == rows.obs[:, 1] + 1).all()


@pytest.mark.parametrize("is_killed", [False, True], ids=["silent", "killed"])
def test_polling_gives_up_on_a_server_that_does_not_answer(tmp_path, is_killed):
    script = f"print(pcall(connect, {600 if is_killed else 0.5}, 0))"
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        mame(tmp_path, script, listener.getsockname()[1]) as process,
    ):
        if is_killed:
            listener.settimeout(60)
            listener.accept()[0].close()
            listener.close()
        assert "no server answers" in process.communicate(timeout=60)[0]


def test_the_example_reads_the_ball_and_trains(tmp_path):
    served = Served(
        trainer(tmp_path / "run", EXAMPLES / "mame" / "config.yaml", server__port=0, agent__learning_starts=150)
    )
    with mame(tmp_path, EXAMPLES / "mame" / "pong.lua", served.port, "-seconds_to_run", "3") as process:
        process.communicate(timeout=120)
    served.control("quit")
    served.done.result(60)
    is_served, x, _, _, paddle = served.rows().obs.T
    assert 160 < len(x) <= 181, "one step for each frame of the machine"
    assert not is_served[0], "the coin has ended the attract mode"
    columns = np.rint(np.abs(np.diff(400 * x[is_served == 1])))
    assert np.median(columns) == 2, "a served ball moves two columns a frame"
    assert set(columns) <= {2, 3}, "and three as a paddle turns it"
    assert np.ptp(paddle) > 0
    assert served.run.agent.updates > 0
