"""64 games at 60 frames a second, which are killed at random or send rubbish. It forks, so it needs Unix."""

import multiprocessing
import os
import socket
import time

import numpy as np

from relive.remote import GameClient, protocol

CLIENTS, MAX_LIVES, OBS_SIZE = 64, 50_000, 32


def run_riot(port: int, seconds: float) -> np.ndarray:
    """Return how many steps the server has answered for each life, [lives]."""
    fork, rng = multiprocessing.get_context("fork"), np.random.default_rng(0)
    answered, clients, lives = np.frombuffer(fork.RawArray("q", MAX_LIVES), np.int64), [None] * CLIENTS, 0
    stop = time.monotonic() + seconds
    while time.monotonic() < stop:
        for place, client in enumerate(clients):
            if client is None or not client.is_alive():
                clients[place] = fork.Process(target=_live, args=(port, lives, answered))
                clients[place].start()
                lives += 1
        time.sleep(rng.uniform(0, 0.4))
        clients[rng.integers(CLIENTS)].kill()
    for client in clients:
        client.kill()
        client.join()
    return answered[:lives].copy()


def _live(port: int, life: int, answered: np.ndarray) -> None:
    """An observation starts with the life and its count of steps, and the reward is the life's last digit."""
    rng, obs = np.random.default_rng(life), np.zeros(OBS_SIZE, np.float32)
    client, obs[0] = GameClient(port=port), life
    client.reset(obs)
    for step in range(1, rng.integers(2, 3_000)):
        time.sleep(1 / 60)
        obs[1] = step
        action = client.step(obs, life % 10, *rng.random(2) < 0.005)
        answered[life] = step
        if action is None:
            client.reset(obs)
    not_a_number = protocol.pack(protocol.FRAME, bytes(5) + np.full_like(obs, np.nan).tobytes())
    rubbish = (not_a_number, not_a_number[:20], protocol.pack(protocol.FRAME, bytes(9)), rng.bytes(200))
    client._socket.sendall(rubbish[life % len(rubbish)])
    client._socket.shutdown(socket.SHUT_WR)
    client._socket.recv(1_000)
    os._exit(0)
