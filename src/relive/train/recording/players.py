"""Who can play for a recording, besides a person: a script or a stored policy."""

import inspect
from typing import Any

import numpy as np
from gymnasium import Space

from relive.core import nested
from relive.core.errors import InputError
from relive.core.imports import import_object
from relive.core.nested import Array, Nested
from relive.spaces.codec import ActionCodec
from relive.spaces.leaves import assemble, leaf_at, leaf_spaces


class Player:
    """Chooses the actions of a recording."""

    def act(self, obs: Nested, env_ids: Array, reward: Array) -> Nested:
        """Return actions [N, ...] for observations [N, ...]. `reward` [N] is what the last ones earned."""
        raise NotImplementedError

    def reset(self, env_ids: list[int]) -> None:
        """Called when these streams' episodes have ended."""


class ScriptPlayer(Player):
    """A function from one observation to one action, or a class with `act` that is built anew for each episode.

    A script for batches, as `agent.expert` takes, is known by failing on the first observation and not on a batch.
    """

    def __init__(self, reference: str, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self._script = import_object(reference)
        if not callable(getattr(self._script, "act", None if isinstance(self._script, type) else self._script)):
            raise InputError(f"--script: expected a function or a class with `act`, got {self._script!r:.80}.")
        self._name = f"--script {reference}"
        self._spaces = observation_space, action_space
        self._codec = ActionCodec(action_space)
        self._by_stream: dict[int, Any] = {}
        self._ask = self._ask_first

    def act(self, obs: Nested, env_ids: Array, reward: Array) -> Nested:
        actions = []
        for row, stream in enumerate(env_ids.tolist()):
            if stream not in self._by_stream:
                self._by_stream[stream] = self._new_script()
            actions.append(self._ask(self._by_stream[stream], nested.take(obs, slice(row, row + 1))))
        return nested.concatenate(actions)

    def _new_script(self) -> Any:
        script = self._script
        if isinstance(script, type):
            parameters = inspect.signature(script).parameters.values()
            takes_spaces = sum(each.default is each.empty for each in parameters) == len(self._spaces)
            script = script(*self._spaces) if takes_spaces else script()
        return getattr(script, "act", script)

    def _ask_first(self, script: Any, obs: Nested) -> Nested:
        try:
            action = self._ask_for_one(script, obs)
        except Exception as error:
            try:
                action = self._ask_for_batch(script, obs)
            except Exception:
                raise error from error.__cause__
            self._ask = self._ask_for_batch
        else:
            self._ask = self._ask_for_one
        return action

    def _ask_for_one(self, script: Any, obs: Nested) -> Nested:
        """Return the action [1, ...] for an observation [1, ...]. The script gets a copy, which it may change."""
        own = nested.map_leaves(lambda leaf: leaf if leaf.ndim else leaf.item(), nested.copy(nested.take(obs, 0)))
        return self._codec.checked(_as_batch(self._spaces[1], script(own)), 1, self._name)

    def _ask_for_batch(self, script: Any, obs: Nested) -> Nested:
        return self._codec.checked(script(nested.copy(obs)), 1, self._name)

    def reset(self, env_ids: list[int]) -> None:
        for stream in env_ids:
            self._by_stream.pop(stream, None)


class RandomPlayer(Player):
    def __init__(self, action_space: Space[Any], seed: int) -> None:
        self._codec = ActionCodec(action_space)
        self._rng = np.random.default_rng(seed)

    def act(self, obs: Nested, env_ids: Array, reward: Array) -> Nested:
        return self._codec.random(self._rng, obs)


class PolicyPlayer(Player):
    def __init__(self, policy: Any, seed: int, *, sample: bool) -> None:
        self._policy = policy
        self._sample = sample
        policy.rng = np.random.default_rng(seed)

    def act(self, obs: Nested, env_ids: Array, reward: Array) -> Nested:
        return self._policy.act(obs, deterministic=not self._sample, env_ids=env_ids, reward=reward)

    def reset(self, env_ids: list[int]) -> None:
        self._policy.reset(np.array(env_ids))


def _as_batch(space: Space[Any], action: Any) -> Nested:
    """Return one action as arrays [1, ...]. A tuple or a list of numbers may stand for an array."""
    try:
        leaves = (np.reshape(leaf_at(action, path), (1, *(leaf.shape or ()))) for path, leaf in leaf_spaces(space))
        return assemble(space, iter(list(leaves)))
    except (LookupError, TypeError, ValueError):
        raise InputError(f"--script: expected one action of {space}, got {action!r:.80}.") from None
