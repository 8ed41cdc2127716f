"""Turns searched moves into steps whose extras are the network's targets."""

from collections import deque
from typing import NamedTuple

import numpy as np

from relive.agents.alphazero import POLICY_TARGET, VALUE_TARGET
from relive.core.nested import Array
from relive.core.steps import Steps

LOOK_AHEAD = 16


class Turn(NamedTuple):
    """One move in each of N games. Values and rewards are [N, players], and on the network's scale."""

    steps: Steps
    player: Array
    policy: Array
    value: Array
    """The search's, of the position."""
    move_value: Array
    """The search's, of the move that was played. NaN if it was not the search's choice, or the game was cut there."""
    reward: Array


class Targets:
    """Holds each turn back until the next ones have shown how its games went on.

    A value target is the search's value, corrected by how much better the move turned out than the search expected.
    That is a λ-return which exploring moves do not bias.
    """

    def __init__(self, gamma: float, value_lambda: float) -> None:
        self._gamma = gamma
        self._lambda = value_lambda
        self._turns: deque[Turn] = deque()

    def add(self, turn: Turn) -> Steps:
        """Take the newest turn, and return the steps of the oldest if they are ready."""
        self._turns.append(turn)
        if len(self._turns) <= LOOK_AHEAD:
            return Steps.none()
        newest, *earlier = reversed(self._turns)
        target = newest.value
        for turn in earlier:
            outcome = turn.reward + self._gamma * target * ~turn.steps.terminated[:, None]
            surprise = np.where(np.isnan(turn.move_value), 0, outcome - turn.move_value)
            target = turn.value + self._lambda * surprise
        oldest = self._turns.popleft()
        players = target.shape[1]
        from_the_mover = (oldest.player[:, None] + np.arange(players)) % players
        value = np.take_along_axis(target, from_the_mover, axis=1).astype(np.float32)
        oldest.steps.extras = {POLICY_TARGET: oldest.policy, VALUE_TARGET: value}
        return oldest.steps
