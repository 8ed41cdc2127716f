import json
import socket
import struct
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager

import numpy as np

from relive.remote import GameClient
from tests.train.helpers import trainer

HELLO, WELCOME, FRAME, ACTION, ENDED, ERROR = range(1, 7)
FIRST, TERMINATED, TRUNCATED, EXPERT = 1, 2, 4, 8


class Served:
    """A server that trains in a thread. `buffer` is safe to read once it has stopped."""

    def __init__(self, run):
        self.run, self.port, self.buffer, self.done = run, run.source.port, run.agent.buffer, Future()
        threading.Thread(target=self._train, daemon=True).start()

    def _train(self):
        try:
            self.done.set_result(self.run.train())
        except BaseException as error:
            self.done.set_exception(error)

    def control(self, name, value=None):
        answer = Future()
        self.run.mailbox.post(name, value, answer.set_result)
        wait_until(lambda: answer.done() or self.done.done())
        return answer.result(0) if answer.done() else self.done.result()

    def client(self, **options):
        return GameClient("127.0.0.1", self.port, **{"reconnect_seconds": 5, "timeout": 60} | options)

    def rows(self):
        return self.buffer.get(self.buffer.ids())


@contextmanager
def serving(run_dir, agent="dqn", *, resume=False, **overrides):
    config = {
        "server": {
            "port": 0,
            "observation_space": {"type": "box", "shape": [2]},
            "action_space": {"type": "discrete", "n": 3},
        },
        "agent": {"name": agent, "hidden": [16], "gamma": 0.5},
        "train": {"total_timesteps": 10**6, "tensorboard": False},
    }
    served = Served(trainer(run_dir, config, resume=resume, **overrides))
    try:
        yield served
    finally:
        served.control("quit")
        served.done.result(60)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


def play(client, name, steps, length=5):
    """Observations are [name, time]. Return the actions."""
    actions = [client.reset([name, 0])]
    for step in range(1, steps + 1):
        action = client.step([name, step], name, truncated=step % length == 0)
        actions.append(client.reset([name, step]) if action is None else action)
    return actions


def message(kind, body):
    return struct.pack("<IB", len(body) + 1, kind) + body


def frame(flags, obs, reward=0.0, expert=b""):
    return message(FRAME, struct.pack("<Bf", flags, reward) + np.asarray(obs, "<f4").tobytes() + expert)


class RawClient:
    """Written from docs/protocol.md alone."""

    def __init__(self, port, hello=b'{"protocol":1}'):
        self.socket = socket.create_connection(("127.0.0.1", port), 60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stream, self.send = self.socket.makefile("rb"), self.socket.sendall
        if hello is not None:
            self.welcome = self.ask(message(HELLO, hello))

    def ask(self, content):
        self.send(content)
        return self.read()

    def read(self):
        length, kind = struct.unpack("<IB", self.stream.read(5))
        body = self.stream.read(length - 1)
        return kind, json.loads(body) if kind in (WELCOME, ERROR) else body

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stream.close()
        self.socket.close()
