"""Plays an env and keeps the steps."""

import math
from collections.abc import Callable

import numpy as np

from relive.core.nested import Array, Nested
from relive.envs import VectorSource
from relive.train.interrupts import Interrupts
from relive.train.recording.players import Player
from relive.train.recording.tape import Tape


class Finish(Exception):
    """Raised by a player that has had enough."""


class Retake(Exception):
    """Raised by a player that wants its latest episode dropped."""


def record(
    source: VectorSource,
    player: Player,
    tape: Tape,
    interrupts: Interrupts,
    *,
    episodes: float = math.inf,
    steps: float = math.inf,
    longest_episode: int,
    on_episode: Callable[[], None] = lambda: None,
) -> None:
    """Fill the tape until either limit, a signal, or the player's `Finish`. It keeps what it has if this raises."""
    reward = np.zeros(source.num_envs)

    def choose(obs: Nested, env_ids: Array) -> Nested:
        return player.act(obs, env_ids, reward[env_ids])

    while len(tape.episodes) < episodes and tape.steps < steps and not interrupts.requested:
        try:
            taken = source.collect(choose)
        except Finish:
            return
        except Retake:
            tape.drop_latest()
            source.restart()
            player.reset(list(range(source.num_envs)))
            continue
        reward[taken.env_ids] = taken.reward
        ended = tape.add(taken)
        overlong = [stream for stream in range(source.num_envs) if len(tape.rewards_of(stream)) >= longest_episode]
        cut = source.cut_env_ids.tolist() + overlong
        if overlong:
            source.reset_streams(overlong)
        for stream in cut:
            tape.end(stream)
        if ended := ended + cut:
            player.reset(ended)
            reward[ended] = 0
            on_episode()
