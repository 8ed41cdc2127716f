"""Someone else's run folder runs no code, however its config is spelled."""

import random
import shutil
import sys
from contextlib import suppress

import pytest

from relive import load_policy
from relive.cli import main
from relive.core import InputError
from relive.runs.state_files import read_state, write_state
from tests.league.helpers import league
from tests.train.helpers import trainer

TRAP = "from pathlib import Path\nPath(__file__).with_suffix('.ran').touch()\nE = print\n"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    trainer(folder / "env", train__total_timesteps=40, train__eval_episodes=1).train()
    league(folder / "league", train__total_timesteps=20, train__eval_episodes=0).train()
    return folder


def tampered(source, target, change):
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target)
    for file in target.rglob("*.safetensors"):
        if "config" in (stored := read_state(file)):
            change(stored["config"])
            write_state(file, stored)
    return target


@pytest.mark.parametrize(
    ("section", "change", "commands"),
    [
        ("env", lambda trap: {"ID": f"{trap}:E"}, ["eval", "play", "tournament"]),
        ("env", lambda trap: {"wrappers": {"name": f"{trap}:E"}}, ["eval", "play", "tournament"]),
        ("league", lambda trap: {"OUTCOME": f"{trap}:E"}, ["eval", "play", "tournament"]),
        ("agent", lambda trap: {"Encoder": f"{trap}:E"}, ["eval", "play", "tournament"]),
        ("env", lambda trap: {"id": "relive.core.files:write_text"}, ["eval"]),
    ],
)
def test_code_in_any_spelling_is_refused(section, change, commands, runs, relive, tmp_path):
    (trap := tmp_path / "trap.py").write_text(TRAP)

    def plant(config):
        for key, value in change(trap).items():
            del config[section][key.lower()]
            config[section][key] = value

    run = tampered(runs / "league", tmp_path / "run", plant)
    for command in commands:
        assert "--trust" in relive(command, run, status=2)
    assert not trap.with_suffix(".ran").exists()


def test_trust_imports_the_code(runs, tmp_path):
    (trap := tmp_path / "trap.py").write_text(TRAP)
    run = tampered(runs / "env", tmp_path / "run", lambda config: config.update(imports=[str(trap)]))
    load_policy(run)
    assert not trap.with_suffix(".ran").exists()
    load_policy(run, trust=True)
    assert trap.with_suffix(".ran").exists()


def places(trap):
    code = f"{trap}:E"
    return [
        *((("imports",), form) for form in ([str(trap)], str(trap), {str(trap): 1}, [trap.stem])),
        (("env",), code),
        (("env", "id"), code),
        (("env", "id"), f"{trap.stem}:CartPole-v1"),
        *((("env", "wrappers"), form) for form in (code, [code], {"name": code}, [{"NAME": code}], {code: {}})),
        *((("agent", key), code) for key in ("encoder", "expert", "name")),
        (("agent", "replay"), {"compute_reward": code}),
        *(((section, "compute_reward"), code) for section in ("replay", "rollout_cfg")),
        *((("league", key), code) for key in ("outcome", "eval_opponent")),
        (("league", "scripted"), {code: 0.5}),
        (("extends",), str(trap.with_suffix(".yaml"))),
    ]


def test_no_fuzzed_config_makes_any_command_import(runs, tmp_path, monkeypatch):
    (trap := tmp_path / "trap_of_the_fuzz.py").write_text(TRAP)
    trap.with_suffix(".yaml").write_text(f"imports: ['{trap}']")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("warnings.formatwarning", None)
    monkeypatch.setattr("builtins.input", lambda _: "q")
    # These have opened the run by the time they get here, and the rest is slow.
    for slow in (
        "integrations.onnx.export_onnx",
        "remote.server.playing.PolicyServer.serve",
        "cli.rating.write_standings",
    ):
        monkeypatch.setattr(f"relive.{slow}", lambda *_, **__: [])
    rng = random.Random(0)

    def respelled(key):
        return rng.choice([key, key.upper(), key.title(), "".join(rng.choice([c, c.upper()]) for c in key)])

    for number, (path, value) in enumerate(2 * places(trap)):
        spelling, is_dotted = list(map(respelled, path)), rng.random() < 0.2

        def plant(config, path=path, value=value, spelling=spelling, is_dotted=is_dotted):
            config["code_paths"] = [str(tmp_path)]
            section = config.pop(path[0], None) or {}
            if len(path) == 1:
                config[spelling[0]] = value
                return
            section.pop(path[1], None)
            config[spelling[0]] = section
            (config if is_dotted else section)[".".join(spelling[not is_dotted :])] = value

        kind = "league" if path[0] == "league" or number % 2 else "env"
        run = tampered(runs / kind, tmp_path / "run", plant)
        for arguments in (
            ["eval", run, "--episodes", 1],
            ["play", run],
            ["tournament", run, "--episodes", 2],
            ["export", run, "policy.onnx"],
            ["serve", "--policy", run, "--port", 0],
        ):
            monkeypatch.setattr(sys, "argv", ["relive", *map(str, arguments)])
            with pytest.raises(SystemExit):
                main()
        with suppress(InputError):
            trainer(tmp_path / f"new-{number}", init_from=run).close()
        assert not trap.with_suffix(".ran").exists(), (spelling, value)
