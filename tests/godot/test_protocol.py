import re
import socket
import struct
import sys
import threading
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
from gymnasium import spaces

from relive.core import nested
from relive.core.errors import InputError
from relive.envs import VectorSource, create_env
from relive.envs.godot import connection, formats
from relive.remote import protocol
from tests.godot import stand_in
from tests.godot.stand_in import Camera, Collector, Game, free_port

STAY = {"tool": np.zeros(2, np.int64), "move": np.zeros((2, 2), np.float32), "grab": np.zeros(2, np.int64)}


def opened(kwargs=None, step_timeout=None, **game):
    """Return a stand-in game of two agents, and its vector env."""
    game = Game(free_port(), **{"agents": 2} | game).start()
    kwargs = {"port": game.port, "connect_timeout": 20} | (kwargs or {})
    config = {"id": "godot", "kwargs": kwargs, "step_timeout": step_timeout}
    return game, closing(create_env(config))


def played(turns, kwargs=None, **game):
    with opened(kwargs, **game)[1] as envs:
        source = VectorSource(envs, log_info=["distance"])
        return [source.collect(lambda obs, env_ids: STAY) for _ in range(turns)]


def changing(kind, **entries):
    return lambda game, reply: reply | entries if reply["type"] == kind else reply


def test_the_limits_are_those_of_our_own_protocol():
    assert (connection.MAX_MESSAGE_BYTES, formats.MAX_VALUE) == (protocol.MAX_MESSAGE_BYTES, protocol.MAX_VALUE)


@pytest.mark.parametrize("is_old", [False, True])
def test_heads_keep_the_games_order_and_the_game_is_told_to_quit(is_old):
    game, opening = opened(is_old=is_old)
    with opening as envs:
        assert (envs.num_envs, list(envs.single_action_space)) == (2, ["tool", "move", "grab"])
        before, _ = envs.reset()
        after, *_ = envs.step(STAY | {"move": np.float32([[1, 0], [0, -0.5]])})
    np.testing.assert_allclose(before - after, [[0.2, 0, 0], [0, -0.1, 0]], atol=1e-6)
    game.thread.join(5)
    assert game.was_closed


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_keys_with_2d_are_pixels_and_the_wrong_order_is_noticed(is_interleaved, recwarn):
    game, opening = opened({"interleaved_pixels": is_interleaved}, kind=Camera)
    with opening as envs:
        assert list(envs.single_observation_space) == ["speed", "camera_2d", "gear"]
        assert envs.single_action_space == spaces.Discrete(4)
        obs, _ = envs.reset()
    assert envs.single_observation_space.contains(nested.take(obs, 1))
    sent = bytes.fromhex(game.agents[1].observe()["camera_2d"])
    assert (np.moveaxis(obs["camera_2d"][1], 0, -1) if is_interleaved else obs["camera_2d"][1]).tobytes() == sent
    assert any("interleaved_pixels: true" in str(each.message) for each in recwarn) != is_interleaved


@pytest.mark.parametrize(
    ("kwargs", "game", "is_time_limit"),
    [
        ({}, {}, True),
        ({}, {"is_old": True}, False),
        ({"time_limit": 40}, {"is_old": True}, True),
        ({"time_limit": 41}, {"is_old": True}, False),
        ({}, {"is_old": True, "tamper": changing("step", truncated=[True, True])}, True),
    ],
)
def test_done_is_a_termination_unless_it_is_marked(kwargs, game, is_time_limit):
    *running, last, following = played(41, kwargs, **game)
    assert not any(steps.terminated.any() or steps.truncated.any() for steps in running)
    assert (last.truncated.tolist(), last.terminated.tolist()) == ([is_time_limit] * 2, [not is_time_limit] * 2)
    # What came with `done` belongs to the next episode, so no value may be bootstrapped from it.
    np.testing.assert_array_equal(last.next_obs, last.obs)
    assert (following.obs != last.obs).any()


def test_a_game_can_give_the_last_observation_and_numbers_to_log():
    infos = [{"truncated": True, "final_obs": {"obs": [7, 8, 9]}, "distance": 3, "name": "a"}, {"final_obs": None}]
    *_, last = played(40, tamper=changing("step", info=infos))
    assert last.next_obs[0].tolist() == [7, 8, 9]
    assert (last.truncated.tolist(), last.terminated.tolist()) == ([True, False], [False, True])
    np.testing.assert_array_equal(last.info["distance"], [3, np.nan])


def test_a_game_that_never_ends_can_be_cut():
    turns = played(6, {"max_episode_steps": 3})
    assert [steps.truncated[0] for steps in turns] == [False, False, True] * 2


def test_a_done_that_the_reset_left_ends_no_episode():
    def set_done_on_reset(game, reply):
        return reply | {"done": [True, True]} if game.turns == 1 else reply

    assert [len(steps.env_ids) for steps in played(2, tamper=set_done_on_reset)] == [0, 2]


def raw(body):
    return lambda game, reply: struct.pack("<I", len(body)) + body if game.turns else reply


def observing(value):
    return changing("step", obs=[{"obs": [0, 0, 0]}, {"obs": value}])


BOX = {"size": [2**20, 2**20], "space": "box"}


@pytest.mark.parametrize(
    ("tamper", "cause"),
    [
        (lambda game, reply: None if game.turns else reply, "has disconnected"),
        (lambda game, reply: b"\xff" * 4, "but the limit is"),
        (lambda game, reply: b"\x09\0\0\0{" if game.turns else reply, "has not answered for 0.5 seconds"),
        (raw(b'{"type":"step","reward":[nan,0]}'), "may be NaN"),
        (raw(b"[" * 100_000), "not JSON"),
        (raw(b"[1]"), "the type 'step' was due"),
        (changing("step", reward=[0]), "1 entries as 'reward'"),
        (changing("step", reward=[0, float("inf")]), "inf in the reward of agent 1"),
        (changing("step", done=["false", "false"]), "true or false"),
        (changing("step", obs=[{}, {}]), "without the key 'obs'"),
        (changing("step", obs=[{"obs": [1, 2]}] * 2), "2 numbers in obs['obs']; expected 3"),
        (observing([1, 2]), "different lengths"),
        (observing([1, 2, "(3, 4)"]), "'(3, 4)' in obs['obs']"),
        (observing([1, 2, None]), "None in obs['obs']"),
        (observing([1, 2, 1e39]), "of agent 1; expected a finite number"),
        (changing("env_info", n_agents=10**9), "as n_agents"),
        (changing("env_info", observation_space={"obs": BOX}), "the limits are"),
        (changing("env_info", observation_space={"obs": {"space": "repeated"}}), "'repeated' as the space"),
        (changing("env_info", observation_space={"obs_2d": {"size": [3], "space": "box"}}), "without the key"),
        (changing("env_info", action_space=[Collector.action_space(Collector), {}]), "One policy plays all"),
    ],
)
def test_a_bad_message_is_refused_with_its_cause(tamper, cause):
    with pytest.raises(connection.GameError, match=re.escape(cause)):
        played(1, tamper=tamper, step_timeout=0.5)


@pytest.mark.parametrize(("picture", "cause"), [("ff", "1 bytes of pixels"), ("zz", "no hex text"), ([1], "no hex")])
def test_a_bad_picture_is_refused(picture, cause):
    with pytest.raises(formats.FormatError, match=cause):
        formats.ObservationFormat({"map_2d": {"size": [2, 2], "space": "box"}}).read([{"map_2d": picture}])


def test_callers_that_are_no_game_do_not_keep_the_game_out():
    game, addresses = Game(free_port()), []

    def call_and_then_play():
        game.connect().close()
        with game.connect() as browser:
            browser.sendall(b"GET / HTTP/1.1\r\n")
        with game.connect() as silent:
            listening = (each for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN)
            addresses.extend(each.laddr.ip for each in listening if each.laddr.port == game.port)
            silent.recv(1)
            game.run()

    threading.Thread(target=call_and_then_play, daemon=True).start()
    with pytest.warns(UserWarning, match="web request"):
        envs = create_env({"id": "godot", "kwargs": {"port": game.port, "connect_timeout": 20}})
    with closing(envs):
        assert (envs.num_envs, addresses) == (8, ["127.0.0.1"])


@pytest.mark.parametrize(
    ("config", "count", "cause"),
    [
        ({"kwargs": {"prot": 1}}, 1, "Did you mean 'port'"),
        ({"kwargs": {"port": 70_000}}, 1, "env.kwargs.port"),
        ({"kwargs": {"port": 0, "connect_timeout": 0.01}}, 1, "No game connected"),
        ({"kwargs": {"env_path": "missing.x86_64"}}, 1, "there is no file"),
        ({"wrappers": ["FlattenObservation"]}, 1, "only wrapper"),
        ({}, 2, "the editor plays one"),
    ],
)
def test_bad_settings_are_refused(config, count, cause):
    with pytest.raises(InputError, match=cause):
        create_env({"id": "godot"} | config, count)


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="Cannot listen"):
        create_env({"id": "godot", "kwargs": {"port": taken.getsockname()[1]}})


def test_sizes_may_be_written_as_fractions():
    assert formats.ObservationFormat({"obs": {"size": [2.0, 3.0], "space": "box"}}).space.shape == (2, 3)


@pytest.mark.filterwarnings("ignore:.*looks scrambled")
def test_godot_rl_reads_the_same_from_the_stand_in():
    """`pip install --no-deps godot-rl` provides it, since it pins an older Gymnasium."""
    godot_env = pytest.importorskip("godot_rl.core.godot_env")
    theirs = godot_env.GodotEnv(port=Game(free_port(), Camera, agents=2).start().port)
    with closing(theirs), opened(kind=Camera)[1] as ours:
        theirs.reset()
        ours.reset()
        for quarter in range(5):
            actions = np.full(2, quarter % 4)
            their_obs, their_reward, their_done, *_ = theirs.step([actions])
            obs, reward, done, *_ = ours.step(actions)
            assert (reward.tolist(), done.tolist()) == (their_reward, their_done)
            for key in obs:
                np.testing.assert_allclose(obs[key], [each[key] for each in their_obs], rtol=1e-6)


@pytest.mark.skipif(sys.platform == "win32", reason="The exported game is a shell script.")
def test_exported_games_get_a_port_and_a_seed_each_and_are_ended(tmp_path):
    program = stand_in.exported(tmp_path)
    before = set(psutil.Process().children())
    kwargs = {"env_path": program.removesuffix(".x86_64" * (sys.platform == "linux")), "speedup": 8, "action_repeat": 4}
    with closing(create_env({"id": "godot", "kwargs": kwargs}, 2, seed=0)) as envs:
        obs, _ = envs.reset()
        actions = nested.concatenate([STAY] * 8)
        actions["move"][11] = 1
        assert np.flatnonzero((envs.step(actions)[0] != obs).any(1)).tolist() == [11]
    assert set(psutil.Process().children()) <= before
    ports, seeds, *rest = zip(*map(str.split, (tmp_path / "flags").read_text().splitlines()), strict=True)
    assert (len(set(ports)), set(seeds)) == (2, {"--env_seed=0", "--env_seed=1"})
    assert [each[0] for each in rest] == ["--speedup=8", "--action_repeat=4", "--disable-render-loop", "--headless"]


@pytest.mark.skipif(sys.platform == "win32", reason="The exported game is a shell script.")
def test_a_game_that_fails_to_start_is_quoted(tmp_path):
    start = time.monotonic()
    with pytest.raises(InputError, match=r"(?s)status 3 before it connected.*no main scene"):
        create_env({"id": "godot", "kwargs": {"env_path": stand_in.exported(tmp_path, "echo no main scene; exit 3")}})
    assert time.monotonic() - start < 10
