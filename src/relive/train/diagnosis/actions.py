"""Notices a policy that takes one action whatever it sees."""

import math

import numpy as np

from relive.agents import BaseAgent
from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Nested
from relive.core.steps import Steps
from relive.spaces.codec import ActionCodec

_FEWEST_ROWS = 500
_TURNS = 50
_SAMPLES_IN_A_ROW = 3
_AT_A_BOUND = 0.95
"""Of controls, which are scaled to [-1, 1]."""
_MOST_EPSILON = 0.3
_SLACK = 0.005


class ActionSample:
    """Keeps the first actions after each `judge`, so that most steps cost nothing."""

    def __init__(self, agent: BaseAgent, codec: ActionCodec, num_envs: int) -> None:
        self._agent = agent
        self._codec = codec
        self._size = max(_FEWEST_ROWS, _TURNS * num_envs)
        self._parts: list[Nested] = []
        self._rows = 0
        self._samples_alike = 0

    def see(self, steps: Steps) -> None:
        if self._rows < self._size and len(steps.env_ids):
            self._parts.append(nested.copy(steps.action))
            self._rows += len(steps.env_ids)

    def judge(self) -> str | None:
        """Describe the one action, if several samples in a row have shown no other."""
        if self._rows < self._size:
            return None
        try:
            action = self._only_action(nested.concatenate(self._parts))
        except InputError:  # A user's own source may store actions outside the space.
            action = None
        self._parts = []
        self._rows = 0
        self._samples_alike = 0 if action is None else self._samples_alike + 1
        return action if self._samples_alike >= _SAMPLES_IN_A_ROW else None

    def _only_action(self, actions: Nested) -> str | None:
        codec = self._codec
        epsilon = self._agent.current_exploration().epsilon
        has_a_choice = codec.control_count or (codec.sizes > 1).any()
        if epsilon > _MOST_EPSILON or not codec.is_bounded or not has_a_choice:
            return None
        usual = []
        for column, size in zip(codec.choices(actions).T, codec.sizes, strict=True):
            counts = np.bincount(column)
            if not self._is_all_but_exploration(counts.max(), epsilon * (1 - 1 / size)):
                return None
            usual.append(int(counts.argmax()))
        for column in codec.controls(actions).T if codec.control_count else ():
            at_one_bound = max((column >= _AT_A_BOUND).sum(), (column <= -_AT_A_BOUND).sum())
            if not self._is_all_but_exploration(at_one_bound, epsilon):
                return None
        if codec.control_count:
            return "keeps every continuous action at one of its bounds"
        return f"always takes action {', '.join(map(str, codec.lowest + usual))}"

    def _is_all_but_exploration(self, count: int, explored: float) -> bool:
        standard_error = math.sqrt(explored * (1 - explored) / self._rows)
        return count / self._rows >= 1 - explored - 2 * standard_error - _SLACK
