import json
import random
import signal
import sys
import threading
import time
from statistics import fmean

import numpy as np
import onnxruntime
import pytest

from relive import Trainer, load_config
from relive.envs.godot.connection import GameError
from relive.runs.policies import read_policy
from tests.godot.stand_in import Camera, Collector, Game, actions_from_output, exported, free_port

pytestmark = pytest.mark.filterwarnings("ignore:.*(time limit reported as termination|looks scrambled)")


def on_port(game):
    return "--set", f"env.kwargs.port={game.port}"


def start(**options):
    return Game(free_port(), **options).start()


def test_one_connection_serves_the_probe_and_training_and_the_export_plays_well(tmp_path, relive):
    game = start(is_old=True)
    steps = ("--set", "train.total_timesteps=6000", "--set", "env.kwargs.time_limit=40")
    assert "(random -0." in relive("train", "--env", "godot", "--run-dir", "run", *steps, *on_port(game))
    game.thread.join(5)
    assert game.was_closed
    assert read_policy(tmp_path / "run")["score"] > 1
    relive("export", "run", "policy.onnx", "--format", "godot")
    session, agent, rewards = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), Collector(random.Random(0)), []
    for _ in range(200):
        output, _ = session.run(None, {"obs": np.float32([agent.observe()["obs"]]), "state_ins": np.float32([1])})
        rewards.append(agent.act(actions_from_output(output[0], agent.action_space()))[0])
    assert fmean(rewards) * agent.steps_in_episode > 3
    assert json.loads(relive("eval", "run", "--json", *on_port(start())))["mean_return"] > 3


def test_one_connection_serves_all_runs_of_a_study(tmp_path, relive):
    game = start()
    settings = ("train.total_timesteps=300", "env.kwargs.time_limit=40", "tune.finalists=1")
    flags = ("--trials", 2, "--seeds", 1, *(f"--set={each}" for each in settings))
    assert "connects to one port" in relive("tune", "--env", "godot", "--run-dir", "study", *flags, *on_port(game))
    game.thread.join(5)
    assert game.was_closed
    assert list(tmp_path.glob("study/finals/*/score.json"))


def test_a_disconnect_saves_the_run_and_it_resumes_on_any_port(tmp_path, relive):
    game = start(kind=Camera, agents=2, tamper=lambda game, reply: None if game.turns > 30 else reply)
    settings = ("agent.name=dqn", "train.choose_settings=false", "train.total_timesteps=100")
    flags = [word for each in settings for word in ("--set", each)]
    message = relive("train", "--env", "godot", "--run-dir", "run", *flags, *on_port(game), status=2)
    assert "has disconnected" in message
    assert "saved at step 60" in message
    resume = "train", "--resume", "--run-dir", "run"
    assert "resumed at step 60" in relive(*resume, *on_port(start(kind=Camera, agents=4)))
    assert read_policy(tmp_path / "run")["env_steps"] == 100
    assert "finished already" in relive(*resume)  # With no game to wait for.


def test_a_game_whose_heads_have_changed_places_is_warned_of_the_export(tmp_path):
    class Reordered(Collector):
        def action_space(self):
            return dict(reversed(super().action_space().items()))

    def train(run, kind, **options):
        env = {"id": "godot", "kwargs": {"port": start(kind=kind).port}}
        Trainer({"env": env, "agent": {"name": "ppo"}, "train": {"total_timesteps": 8}}, run, **options).train()

    train(tmp_path / "first", Collector)
    with pytest.warns(UserWarning, match=r"as \['grab', 'move', 'tool'\], but the stored policy"):
        train(tmp_path / "second", Reordered, init_from=tmp_path / "first")


def test_the_best_policy_is_that_of_the_best_training_episodes(tmp_path):
    def pay_most_early(game, reply):
        is_early = 20 < game.turns <= 60
        return reply | {"reward": [float(is_early)] * 8, "done": [game.turns % 2 == 0] * 8} if game.turns else reply

    settings = {"total_timesteps": 960, "log_interval": 80}
    env = {"id": "godot", "kwargs": {"port": start(tamper=pay_most_early).port}}
    Trainer({"env": env, "agent": {"name": "ppo"}, "train": settings}, tmp_path).train()
    best = read_policy(tmp_path)
    assert (best["env_steps"], best["score"]) == (480, 2)


def test_waiting_for_play_is_not_part_of_the_budget(tmp_path, monkeypatch):
    skipped = []

    def take_an_hour(game, reply):
        if reply["type"] == "env_info":
            skipped.append(3_600)
        return reply

    monkeypatch.setattr("time.perf_counter", lambda real=time.perf_counter: real() + sum(skipped))
    env = {"id": "godot", "kwargs": {"port": start(tamper=take_an_hour).port}}
    train = {"max_seconds": 60, "choose_settings": False}
    with Trainer(load_config({"env": env, "agent": {"name": "ppo"}, "train": train}), tmp_path) as trainer:
        assert 0 < trainer.budget.spent < 60


def test_a_stored_run_launches_its_program_only_with_trust(tmp_path, relive):
    env = {"id": "godot", "kwargs": {"port": start().port}}
    trainer = Trainer({"env": env, "agent": {"name": "ppo"}, "train": {"total_timesteps": 8}}, tmp_path / "run")
    trainer.config.env.kwargs["env_path"] = "game.x86_64"
    trainer.train()
    assert "launches a program" in relive("eval", "run", status=2)
    assert "there is no file" in relive("eval", "run", "--trust", status=2)


def test_check_reports_what_the_game_does_wrong(relive):
    unmarked = relive("check", "--env", "godot", "--seconds", "3", *on_port(start(is_old=True, agents=1)))
    assert "env.kwargs.time_limit" in unmarked
    assert "Fit to train on" in unmarked
    short = start(tamper=lambda game, reply: reply | {"reward": []})
    assert "0 entries as 'reward'" in relive("check", "--env", "godot", *on_port(short), status=1)


def test_the_steps_of_a_block_are_recorded_as_the_policy_chose_them(tmp_path):
    env = {"id": "godot", "kwargs": {"port": start(agents=2).port}}
    train = {"total_timesteps": 100, "log_info": ["distance"]}
    trainer = Trainer({"env": env, "agent": {"name": "ppo"}, "train": train}, tmp_path)
    assert trainer.train().metrics["info/distance"] > 0
    steps = trainer.agent.take_steps(finished_only=False)
    np.testing.assert_allclose(steps.log_prob, trainer.agent.evaluate_steps(steps)[0], atol=1e-4)
    assert len(np.unique(steps.controls)) == steps.controls.size == 200
    running = ~steps.ends & (steps.reward < 0.5)
    moved = (steps.obs - steps.next_obs)[running, :2]
    np.testing.assert_allclose(moved, 0.2 * steps.controls[running].clip(-1, 1), atol=1e-5)


@pytest.mark.skipif(sys.platform == "win32", reason="The exported game is a shell script.")
def test_a_launched_game_that_crashes_is_launched_again_while_the_others_play_on(tmp_path):
    kwargs = {"env_path": exported(tmp_path), "args": ["--crash_at=3"]}
    config = {"agent": {"name": "ppo"}, "train": {"total_timesteps": 720}, "system": {"num_envs": 2}}
    trainer = Trainer(config | {"env": {"id": "godot", "kwargs": kwargs}}, tmp_path / "run")
    with pytest.warns(RuntimeWarning, match="Restart [12] of at most 3"):
        metrics = trainer.train().metrics
    assert (metrics["episodes"], metrics["mean_length"]) == (16, 40)  # The steps before a crash are part of none.
    steps = trainer.agent.take_steps(finished_only=False)
    np.testing.assert_allclose(steps.log_prob, trainer.agent.evaluate_steps(steps)[0], atol=1e-4)
    with pytest.raises(GameError, match="has disconnected"):
        Trainer(config | {"env": {"id": "godot", "kwargs": kwargs, "max_restarts": 0}}, tmp_path / "other").train()


def test_a_signal_saves_the_run_while_the_game_is_paused(tmp_path, monkeypatch):
    monkeypatch.setattr("relive.envs.godot.connection._SECONDS_OF_A_WAIT", 0.02)
    monkeypatch.setattr("relive.train.interrupts._PATIENCE_SECONDS", 0)
    goes_on = threading.Event()

    def pause(game, reply):
        if game.turns == 4:
            signal.raise_signal(signal.SIGTERM)
            goes_on.wait(20)
        return reply

    env = {"id": "godot", "kwargs": {"port": start(tamper=pause).port}}
    with pytest.raises(KeyboardInterrupt):
        Trainer({"env": env, "agent": {"name": "ppo"}}, tmp_path).train()
    goes_on.set()
    assert read_policy(tmp_path, "last")["env_steps"] == 3 * 8
