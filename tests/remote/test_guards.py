import shutil
import socket
import ssl
import struct
import subprocess

import numpy as np
import pytest

from relive.core.errors import InputError
from relive.remote import GameClient, ServerError
from tests.remote.helpers import (
    ACTION,
    ERROR,
    EXPERT,
    FIRST,
    FRAME,
    HELLO,
    TERMINATED,
    RawClient,
    frame,
    message,
    play,
    serving,
    wait_until,
)

BAD_FRAMES = {
    r"observation[1] is nan": frame(0, [0, np.nan]),
    "reward is inf": frame(0, [0, 0], np.inf),
    "expected 13, for the shapes float32[2]": frame(0, [0, 0, 0]),
    "announces 4,294,967,295 bytes": struct.pack("<I", 2**32 - 1),
    "announces 0 bytes": bytes(4),
    "the flags 64": frame(64, [0, 0]),
    "the flags 3": frame(FIRST | TERMINATED, [0, 0]),
    "a message of type 9": message(9, b""),
    "A frame has 0 bytes": message(FRAME, b""),
    "expert action is 3; expected 0 to 2": frame(EXPERT, [0, 0], expert=struct.pack("<q", 3)),
}
BAD_HELLOS = {
    "JSON object": message(HELLO, b"[" * 50_000),
    "speaks protocol 1": message(HELLO, b'{"protocol":2}'),
    "Expected a hello": frame(FIRST, [0, 0]),
    "the limit here is 1 to 65,536": b"GET / HTTP/1.1\r\n\r\n",
}


def test_a_bad_message_costs_only_its_connection(tmp_path):
    with serving(tmp_path) as served, served.client() as bystander:
        bystander.reset([1, 0])
        for cause, content in (BAD_FRAMES | BAD_HELLOS).items():
            with RawClient(served.port, **{"hello": None} if cause in BAD_HELLOS else {}) as client:
                assert cause in BAD_HELLOS or client.ask(frame(FIRST, [2, 0]))[0] == ACTION
                kind, reply = client.ask(content)
                assert (kind, reply["retry"]) == (ERROR, False)
                assert cause in reply["error"]
        with RawClient(served.port) as client:
            assert "No episode is running" in client.ask(frame(0, [0, 0]))[1]["error"]
        with RawClient(served.port) as client:
            client.send(frame(FIRST, [0, 0])[:9])
            client.socket.shutdown(socket.SHUT_WR)
            assert "ended 9 bytes into a message" in client.read()[1]["error"]
        bystander.step([1, 1], 1.0)
        assert bystander.reconnects == 0
    assert served.rows().next_obs.tolist() == [[1, 1]]


def test_silent_and_surplus_clients_are_turned_away(tmp_path):
    with serving(tmp_path, server__max_clients=1, server__idle_seconds=1) as served:
        with RawClient(served.port) as first, RawClient(served.port) as second, RawClient(served.port, None) as mute:
            assert second.welcome == (ERROR, {"error": "The server is full: max_clients is 1.", "retry": True})
            assert first.read() == mute.read() == (ERROR, {"error": "No whole message came for 1 s.", "retry": True})
        with served.client() as client:
            play(client, 1, 2)
    assert served.buffer.size() == 2


def test_a_client_that_never_reads_stalls_no_one(tmp_path):
    wide = {"type": "box", "shape": [20_000], "low": -1, "high": 1}
    options = {"server__action_space": wide, "replay__capacity": 1_000, "agent__learning_starts": 10**6}
    with serving(tmp_path, "sac", **options) as served, RawClient(served.port) as deaf:
        deaf.send(frame(FIRST, [0, 0]) + frame(0, [0, 0]) * 400)
        wait_until(lambda: served.run.env_steps > 10)
        with served.client() as client:
            assert len(play(client, 1, 5)) == 6
        assert all(deaf.read()[0] == ACTION for _ in range(401))


def test_the_token_is_checked_and_never_stored(tmp_path, monkeypatch):
    with serving(tmp_path, server__token="sésame-42") as served:
        for token in (None, "sésame-4"):
            with pytest.raises(ServerError, match="token is missing or wrong"):
                served.client(token=token)
        with served.client(token="sésame-42") as client:
            play(client, 1, 3)
    assert not any(b"same-42" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    with pytest.raises(InputError, match="RELIVE_TOKEN"), serving(tmp_path, resume=True, server__token="<hidden>"):
        pass
    monkeypatch.setenv("RELIVE_TOKEN", "another")
    with serving(tmp_path, resume=True, server__token="<hidden>") as served, served.client() as client:
        assert client.reset([0, 0]) in range(3)


def test_an_open_address_needs_a_token(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "create_server", None)  # Even a broken guard must not listen there.
    with pytest.raises(InputError, match="set a token"), serving(tmp_path / "run", server__host="0.0.0.0"):
        pass
    assert not (tmp_path / "run").exists()


def test_a_taken_port_is_named(tmp_path):
    with serving(tmp_path / "first") as served:
        assert served.run.source.host == "127.0.0.1"
        with pytest.raises(InputError, match=f":{served.port}"), serving(tmp_path / "b", server__port=served.port):
            pass


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl program")
def test_tls(tmp_path):
    certificate, key = str(tmp_path / "certificate.pem"), str(tmp_path / "key.pem")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    options = {"server__certificate": certificate, "server__private_key": key}
    with serving(
        tmp_path / "run", server__observation_space__shape=[100_000], replay__capacity=10, **options
    ) as served:
        with pytest.raises(ssl.SSLCertVerificationError):
            served.client(tls=True)
        with pytest.raises(ConnectionError):
            served.client(reconnect_seconds=0)
        with served.client(tls=certificate) as client:
            client.reset(np.zeros(100_000))
            client.step(np.ones(100_000), 1.0)
    assert served.rows().next_obs.sum() == 100_000


def test_a_token_that_yaml_reads_as_a_number_is_refused_unseen(tmp_path):
    with pytest.raises(InputError, match="quotes") as refusal, serving(tmp_path, server__token=73519):
        pass
    assert "73519" not in str(refusal.value)


def test_advice_must_be_legal(tmp_path):
    space = {
        "type": "dict",
        "spaces": {"x": {"type": "discrete", "n": 2}, "action_mask": {"type": "multi_binary", "n": 3}},
    }
    with serving(tmp_path, server__observation_space=space, agent__expert_ratio=1) as served, served.client() as client:
        assert client.reset({"x": 0, "action_mask": [0, 1, 1]}, expert=2) == 2
        with pytest.raises(ServerError, match="action_mask forbids"):
            client.reset({"x": 0, "action_mask": [1, 1, 0]}, expert=2)


def test_a_client_gives_up_on_a_silent_server():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ConnectionError, match="timed out"):
        GameClient(port=silent.getsockname()[1], timeout=0.1, reconnect_seconds=0)
