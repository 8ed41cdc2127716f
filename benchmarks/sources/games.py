"""Games that play against a server, each in its own process. They import no more than a game would."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np

from relive.remote import GameClient

OBS_SIZE = 171


@contextmanager
def playing(count: int) -> Iterator[Callable[..., list[Future]]]:
    """Yield a function that runs `game(number, *arguments)` in each of `count` processes."""
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
        yield lambda game, *arguments: [pool.submit(game, number, *arguments) for number in range(count)]


def flat_out(number: int, port: int, start: float, stop: float) -> np.ndarray:
    """Send each frame as soon as the last is answered. Return the seconds of each reply between the two times."""
    frames, waits = np.random.default_rng(number).normal(size=(1_000, OBS_SIZE)).astype(np.float32), []
    with GameClient(port=port) as client:
        while time.time() < stop:
            client.reset(frames[0])
            for step in range(1, len(frames)):
                asked = time.time()
                client.step(frames[step], step % 3 - 1, step == len(frames) - 1)
                if asked >= stop:
                    break
                if asked >= start:
                    waits.append(time.time() - asked)
    return np.array(waits)


def cartpole(number: int, port: int) -> None:
    """Play until the server is gone."""
    import gymnasium as gym

    env = gym.make("CartPole-v1")
    with suppress(ConnectionError), GameClient(port=port, reconnect_seconds=0) as client:
        action = client.reset(env.reset(seed=number)[0])
        while True:
            action = client.step(*env.step(action)[:4])
            if action is None:
                action = client.reset(env.reset()[0])
