"""What the author of a compiled env is told, and that no edit is hidden."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from relive.core import InputError
from relive.envs import create_env

TEMPLATE = """
import numpy as np
from gymnasium import spaces
from relive.envs import CompiledEnv
{top}
class Game(CompiledEnv):
    def __init__(self):
        self.observation_space = spaces.Box(0, 9, (2,))
        self.action_space = spaces.Discrete(2)
        self.cells = np.zeros(2)
        self.count = 0
        self.names = ["a"]
    def start(self):
        pass
    def advance(self, action):
        {line}
        return {reward}, False
    def observe(self):
        return {obs}
"""


def source_of(top="", line="pass", reward="1.0", obs="self.cells"):
    return TEMPLATE.format(top=top, line=line, reward=reward, obs=obs)


@pytest.fixture
def write_game(tmp_path):
    def write(**parts):
        (tmp_path / "game.py").write_text(source_of(**parts))
        return f"{tmp_path / 'game.py'}:Game"

    return write


def first_reward(env):
    envs = create_env(env)
    envs.reset()
    return envs.step(np.ones(1, int))[1][0]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("self.count += 0.5", "such as 0.0"),
        ("self.cells = self.cells + 1", r"self.cells\[:\] ="),
        ("self.fresh = 1", "unless __init__"),
        ("print(self.missing)", "has no value"),
        ("print(self.names)", "is a list"),
        ("self.cells[0] = np.random.rand()", "self.np_random"),
        ("self.count = self.np_random.choice(3)", "integers"),
        ("open('file')", "open"),
        ("self.count = len(self.count)", r"does not support len\(int64\)"),
        ("import os", "(?i)import"),
    ],
)
def test_a_line_that_cannot_be_compiled_is_shown(write_game, line, expected):
    with pytest.raises(InputError, match=expected) as caught:
        create_env(write_game(line=line))
    assert f"game.py, line 16\n    {line}\n" in str(caught.value)
    assert len(str(caught.value).splitlines()) <= 5


def test_a_line_in_a_helper_is_shown(write_game):
    with pytest.raises(InputError, match="line 5\n    def helper"):
        create_env(write_game(top="def helper(x): return x.nothing", reward="helper(action)"))


@pytest.mark.parametrize("setting", ["1", "0"])
def test_an_exception_reaches_the_caller(write_game, setting, monkeypatch):
    monkeypatch.setenv("RELIVE_COMPILE", setting)
    with pytest.raises(KeyError, match="'no such move', 1"):
        first_reward(write_game(line="if action: raise KeyError('no such move', action)"))


def test_an_exception_reaches_the_caller_from_cached_code_too(write_game):
    code = "import sys; from tests.envs.compiled.test_compiled_mistakes import first_reward; first_reward(sys.argv[1])"
    command = [sys.executable, "-c", code, write_game(line="if action: raise KeyError('no such turn', action)")]
    for _ in range(2):
        done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3])
        assert "KeyError: ('no such turn', 1)" in done.stderr


def test_dividing_by_zero_raises_as_in_python(write_game):
    with pytest.raises(ZeroDivisionError):
        first_reward(write_game(reward="1 / self.count"))


@pytest.mark.parametrize("setting", ["1", "0"])
@pytest.mark.parametrize("obs", ["self.cells[:1]", "1.0, 2.0, 3.0"])
def test_an_observation_of_the_wrong_shape_is_refused(write_game, obs, setting, monkeypatch):
    monkeypatch.setenv("RELIVE_COMPILE", setting)
    with pytest.raises(InputError, match=r"observe must return the shape \(2,\)"):
        first_reward(write_game(obs=obs))


def test_bounds_checks_find_the_line(write_game, monkeypatch):
    monkeypatch.setenv("RELIVE_COMPILE", "checked")
    envs = create_env(write_game(line="self.cells[action + 1] = 1"), mode="sync")
    envs.reset()
    with pytest.raises(IndexError) as caught:
        envs.step(np.ones(1, int))
    assert caught.traceback[-1].name == "advance"


def test_edits_in_a_notebook_take_effect():
    cell = {"__name__": "__main__"}
    exec(source_of(top="TABLE = np.ones(2)\ndef pay(): return TABLE[1]", reward="pay()"), cell)
    assert first_reward(cell["Game"]) == 1
    cell["TABLE"][1] = 2
    assert first_reward(cell["Game"]) == 2
    exec("def pay(): return -TABLE[1]", cell)
    assert first_reward(cell["Game"]) == -2


def test_the_cache_on_disk_is_used_but_hides_no_edit(tmp_path):
    script = """
import sys
env = Game()
assert "numba" not in sys.modules
env.reset()
print(env.step(0)[1], "relive.envs.compiled.loop" in sys.modules)
"""
    (tmp_path / "game.py").write_text(source_of(top="import prices", reward="prices.pay()") + script)

    def run(price):
        helper = f"import numpy as np\nPRICE = {price}\ndef pay(): return PRICE + np.zeros(1)[0]"
        (tmp_path / "prices.py").write_text(helper)
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-B", tmp_path / "game.py"], env=variables, text=True).split()

    assert [run(1), run(1), run(2)] == [["1.0", "True"], ["1.0", "False"], ["2.0", "True"]]
