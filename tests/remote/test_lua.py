import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.remote.helpers import Served, serving
from tests.train.helpers import trainer

ARCADE = Path(__file__).parents[2] / "examples" / "arcade"
pytestmark = pytest.mark.skipif(not shutil.which("lua5.4"), reason="needs lua5.4 and lua-socket")


def lua(*arguments):
    environment = os.environ | {"LUA_PATH": f"{ARCADE}/?.lua;;"}
    return subprocess.run(["lua5.4", *map(str, arguments)], env=environment, capture_output=True, text=True, timeout=90)


def test_the_example_game_trains(tmp_path):
    served = Served(trainer(tmp_path, ARCADE / "config.yaml", server__port=0, agent__learning_starts=100))
    result = lua(ARCADE / "game.lua", served.port, 12, 0)
    served.control("quit")
    served.done.result(60)
    served.buffer.n_step = 1
    assert result.returncode == 0, result.stderr
    assert served.rows().reward.sum() == pytest.approx(sum(map(float, result.stdout.split())), abs=1e-3)
    assert (np.abs(served.rows().action[1]) <= 1).all()
    assert served.run.agent.updates > 0


def test_another_transport_repeats_and_reconnects(tmp_path):
    script = """
    local relive, opened = require("relive"), 0
    local real = relive.luasocket_transport()
    local transport = {sleep = real.sleep, open = function(...) opened = opened + 1; return real.open(...) end}
    local client = relive.connect{port = %d, token = 'a "b"', repeat_frames = 2, transport = transport}
    assert(client:reset({0, 0}, {2})[1] == 2)
    for time = 1, 6 do
      if time == 4 then client.link.close() end
      assert((client:step({0, time}, 1, time == 6) == nil) == (time == 6))
    end
    print(opened)
    """
    with serving(tmp_path, server__token='a "b"', agent__expert_ratio=1, replay__n_step=3) as served:
        result = lua("-e", script % served.port)
        assert result.stdout == "2\n", result.stderr
        assert "token is missing or wrong" in lua("-e", f'require("relive").connect{{port = {served.port}}}').stderr
    rows = served.rows()
    assert (rows.obs[:, 1].tolist(), rows.reward.tolist(), rows.discount.tolist()) == ([0, 4], [2, 2], [0.5, 0])
