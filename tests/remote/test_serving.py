import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from relive import load_policy
from relive.remote import GameClient, ServerError
from tests.remote.helpers import play, serving, wait_until

LEARNS_EARLY = {"agent__learning_starts": 20, "agent__batch_size": 16}


def in_parallel(served, count, game):
    def run(name):
        with served.client() as client:
            return game(client, name)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(1, count + 1)))


def test_returns_never_mix_clients(tmp_path):
    with serving(tmp_path, replay__n_step=2, **LEARNS_EARLY) as served:
        actions = in_parallel(served, 6, lambda client, name: play(client, name, 100))
        wait_until(lambda: served.run.agent.updates)  # The games may end while kernels are still loading.
    rows = served.rows()
    (names, times), lengths = rows.obs.T.astype(int), rows.next_obs[:, 1] - rows.obs[:, 1]
    assert sorted(zip(names, times, strict=True)) == [(name, time) for name in range(1, 7) for time in range(100)]
    assert (rows.next_obs[:, 0] == names).all()
    assert (lengths == np.where(times % 5 == 4, 1, 2)).all()
    assert (rows.reward == names * np.where(lengths == 2, 1.5, 1)).all()
    assert (rows.action == np.array(actions)[names - 1, times]).all()


def test_a_disconnect_inside_a_window_keeps_its_steps(tmp_path):
    with serving(tmp_path, replay__n_step=5, server__max_clients=1) as served:
        for _ in range(2):
            with served.client() as client:
                # The next client takes the stream, and starts just where this one stopped.
                client.reset([0, 0])
                for _ in range(3):
                    client.step([0, 0], 1.0)
    rows = served.rows()
    assert rows.discount.tolist() == [0.125, 0.25, 0.5] * 2
    assert rows.reward.tolist() == [1.75, 1.5, 1] * 2


def test_a_repeated_action_sums_its_rewards(tmp_path):
    with serving(tmp_path, replay__n_step=1) as served, served.client(repeat=3) as client:
        with pytest.raises(RuntimeError, match="reset first"):
            client.step([0, 0], 0)
        actions = play(client, 2, 5)
    assert len(set(actions[:3])) == 1
    rows = served.rows()
    assert (rows.reward.tolist(), rows.next_obs[:, 1].tolist()) == ([6, 4], [3, 5])


def test_a_change_holds_for_the_very_next_action(tmp_path):
    obs = np.random.default_rng(0).normal(size=(40, 2)).astype(np.float32) * 5
    with serving(tmp_path, agent__learning_rate=0.01, **LEARNS_EARLY) as served, served.client() as client:
        play(client, 1, 200)
        wait_until(lambda: served.run.agent.updates > 5)
        served.control("pause")
        served.control("expert-ratio", "1")
        assert {client.reset(row, expert=2) for row in obs} == {2}
        served.control("greedy", "on")
        assert [client.reset(row) for row in obs] == served.run.agent.policy.act(obs).tolist()


def test_throttled_games_pay_for_every_update(tmp_path):
    options = {"server__throttle_games": True, "server__max_backlog": 2, "train__update_frequency": 1}
    with serving(tmp_path, train__total_timesteps=400, train__log_interval=400, **options, **LEARNS_EARLY) as served:
        in_parallel(served, 2, lambda client, name: play(client, name, 150))
        served.control("pause")  # A learner that pays nothing back must not hold the games.
        in_parallel(served, 1, lambda client, name: play(client, name, 50))
    assert 265 <= served.run.agent.updates <= 300
    assert served.run.source.measure()["server/skipped_updates"] == 0


def test_ppo_learns_and_takes_no_orders(tmp_path):
    def guess(client, name):
        rng, right = np.random.default_rng(name), []
        for cue in rng.integers(2, size=700):
            right.append(client.reset(np.eye(2)[cue]) == cue)
            client.step([0, 0], right[-1], True)
        return np.mean(right[-100:])

    options = {"train__update_frequency": 64, "agent__learning_rate": 0.01, "server__throttle_games": True}
    with serving(tmp_path, "ppo", **options) as served:
        assert min(in_parallel(served, 3, guess)) > 0.85
        assert "drew itself" in served.control("greedy", "on")["error"]
        with served.client() as client, pytest.raises(ServerError, match="Send no expert action"):
            client.reset([0, 0], expert=1)


def test_ppo_drops_a_step_that_was_chosen_long_ago(tmp_path):
    options = {"train__update_frequency": 16, "server__throttle_games": True}
    with serving(tmp_path, "ppo", **options) as served, served.client() as slow, served.client() as quick:
        slow.reset([0, 0])
        play(quick, 1, 80)
        wait_until(lambda: served.run.env_steps == 80)
        before = served.run.source.measure()["server/stale_steps"]
        slow.step([0, 1], 1.0)
    assert served.run.source.measure()["server/stale_steps"] == before + 1


def test_a_resumed_server_picks_its_clients_up_again(tmp_path):
    with serving(tmp_path, train__checkpoint_seconds=0.2, replay__n_step=3) as served:
        client = served.client(reconnect_seconds=60)
        play(client, 1, 2)
        wait_until(lambda: list(tmp_path.glob("checkpoints/*2")))
    with ThreadPoolExecutor(1) as pool, client:
        waiting = pool.submit(client.step, [1, 3], 1.0)
        time.sleep(0.2)
        with serving(tmp_path, resume=True, server__port=served.port, replay__n_step=3) as served:
            assert waiting.result() in range(3)
            client.step([1, 4], 1.0)
    assert client.reconnects == 1
    assert served.rows().next_obs[:, 1].tolist() == [2, 2, 4]


def test_a_stored_policy_only_plays(tmp_path):
    with serving(tmp_path, **LEARNS_EARLY) as served, served.client() as client:
        play(client, 1, 50)
    before = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}
    command = [sys.executable, "-m", "relive", "serve", "--policy", tmp_path, "--port", "0"]
    obs = np.random.default_rng(0).normal(size=(20, 2)).astype(np.float32) * 5
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with GameClient(port=int(process.stdout.readline().split("127.0.0.1:")[1].split(".")[0])) as client:
                assert [client.reset(row) for row in obs] == load_policy(tmp_path).act(obs).tolist()
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")} == before
