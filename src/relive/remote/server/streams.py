"""Turns the frames of many clients into actions for them, and into steps for the learner."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
from gymnasium import Space

from relive.core import nested
from relive.core.nested import Array, Nested
from relive.core.steps import Block, Steps
from relive.remote import protocol
from relive.remote.protocol import EXPERT, FIRST, TERMINATED, TRUNCATED, ProtocolError
from relive.remote.server.frames import FrameFormat, Frames
from relive.spaces.batches import layout_of
from relive.spaces.codec import ActionCodec
from relive.spaces.masks import ACTION_MASK

_ENDED = protocol.pack(protocol.ENDED)


class Streams:
    """`actor` has `act`, `finish`, `forget`, `accepts_advice` and `takes_advice`, as a `RemoteActor` does."""

    def __init__(
        self, spaces: tuple[Space[Any], Space[Any]], count: int, actor: Any, deliver: Callable[[Block], None]
    ) -> None:
        self.format, self._codec = FrameFormat(*spaces), ActionCodec(spaces[1])
        self._actor, self._deliver = actor, deliver
        self._obs, self._actions = (layout_of(space, "server").zeros(count) for space in spaces)
        self._has_mask = type(self._obs) is dict and ACTION_MASK in self._obs
        self._running: set[int] = set()
        self._cuts: list[int] = []
        self._advice: dict[int, Nested] = {}

    def check(self, stream: int, body: bytes) -> None:
        """Refuse a frame that cannot be answered. Every one goes through here before `answer`."""
        self.format.check(body)
        if body[0] & FIRST:
            self.cut(stream)
        elif stream not in self._running:
            raise ProtocolError("No episode is running, so this frame needs the flag for a first one.")
        if body[0] & EXPERT:
            if not self._actor.accepts_advice:
                raise ProtocolError("This agent learns only from actions that it drew itself. Send no expert action.")
            try:
                self._advice[stream] = self._codec.checked(self.format.read_advice(body), 1, "expert action")
            except ValueError as error:
                raise ProtocolError(str(error)) from None
            if self._has_mask:
                self._require_legal(self._advice[stream], self.format.read([body])[0].obs)

    def answer(self, streams: Sequence[int], bodies: Sequence[bytes]) -> list[bytes | ProtocolError]:
        """Take at most one frame of each stream. Return each one's reply, or why it is refused."""
        frames, faults = self.format.read(bodies)
        if faults:
            good = [row for row in range(len(bodies)) if row not in faults]
            replies = iter(self.answer([streams[row] for row in good], [bodies[row] for row in good]) if good else ())
            return [ProtocolError(faults[row]) if row in faults else next(replies) for row in range(len(bodies))]
        ids, all_flags = np.array(streams), reduce(or_, [body[0] for body in bodies])
        self._complete_steps(ids, frames, has_firsts=bool(all_flags & FIRST))
        if not all_flags & (TERMINATED | TRUNCATED):
            return [*self._act(ids, frames.obs)]
        goes_on = frames.flags & (TERMINATED | TRUNCATED) == 0
        self._running.difference_update(ids[~goes_on].tolist())
        actions = iter(self._act(ids[goes_on], nested.take(frames.obs, goes_on)) if goes_on.any() else ())
        self._advice.clear()
        return [next(actions) if is_live else _ENDED for is_live in goes_on.tolist()]

    def cut(self, stream: int) -> None:
        self._advice.pop(stream, None)
        if stream in self._running:
            self._running.remove(stream)
            self._actor.forget(np.array([stream]))
            self._cuts.append(stream)

    def flush(self) -> None:
        """Deliver the cuts that no step has followed."""
        if self._cuts:
            self._hand_over(Steps.none())

    def _require_legal(self, advice: Nested, obs: Nested) -> None:
        if (mask := self._codec.mask_of(obs)) is not None:
            chosen = self._codec.choices(advice)[0] + [columns.start for columns in self._codec.columns]
            if not mask[0, chosen].all():
                raise ProtocolError(f"The expert action is one that {ACTION_MASK} forbids.")

    def _complete_steps(self, ids: Array, frames: Frames, *, has_firsts: bool) -> None:
        flags, reward, next_obs = frames
        if has_firsts:
            ids, flags, reward, next_obs = nested.take((ids, flags, reward, next_obs), flags & FIRST == 0)
        if len(ids):
            obs, action = nested.take(self._obs, ids), nested.take(self._actions, ids)
            steps = Steps(obs, action, reward, next_obs, flags & TERMINATED != 0, flags & TRUNCATED != 0, ids)
            self._actor.finish(steps)
            self._hand_over(steps)

    def _hand_over(self, steps: Steps) -> None:
        self._deliver(Block(steps, (len(steps.env_ids),), np.array(self._cuts, np.int64)))
        self._cuts.clear()

    def _act(self, ids: Array, obs: Nested) -> list[bytes]:
        actions, streams = self._actor.act(obs, ids), ids.tolist()
        if self._advice:
            for row in np.flatnonzero(self._actor.takes_advice(len(ids))).tolist():
                if streams[row] in self._advice:
                    nested.put(actions, [row], self._advice[streams[row]])
            self._advice.clear()
        nested.put(self._obs, ids, obs)
        nested.put(self._actions, ids, actions)
        self._running.update(streams)
        return self.format.replies(actions, len(ids))
