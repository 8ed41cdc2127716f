"""One drop, as a pure function of the board.

Pymunk's space is built anew for each drop. It caches contacts that cannot be read out, so only this way
does a copied board go on exactly as the original.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymunk
from pymunk import batch

from relive.core.nested import Array
from relive.envs.suika import rules
from relive.envs.suika.rules import FLOOR, KIND, KINDS, LOSS_LINE, RADII, WIDTH, X, Y

_TICKS_BETWEEN_LOOKS = 5
_WALL, _TOP_ZONE = KINDS, KINDS + 1
_FAR, _CLEARANCE = 2_000, 2
_FALL = np.cumsum(np.arange(-1, 120).clip(0)) * rules.GRAVITY / rules.TICKS_PER_SECOND**2
"""A dropped fruit's y after each tick, as Pymunk integrates it."""
_TICKS_TO_SETTLE = 5
"""A new space needs a few ticks to find its contacts' forces, before anything lands."""


class Outcome(NamedTuple):
    board: Array
    points: int
    lost: bool


def drop(board: Array, kind: int, x: float, watch: Callable[[Array], None] | None = None) -> Outcome:
    """Let a fruit fall from y = 0 onto `board` [fruits, 6] until all rest. `watch` sees the board at each tick."""
    x = min(max(x, RADII[kind]), WIDTH - RADII[kind])
    world, fallen = _World(board), _ticks_of_free_fall(board, kind, x)
    if watch is not None:
        for y in _FALL[:fallen]:
            watch(np.vstack([board, (kind, x, y, 0, 0, 0)]))
    world.add(kind, x, _FALL[fallen], 0.0, fallen * rules.GRAVITY / rules.TICKS_PER_SECOND)
    try:
        lost = world.run(fallen, watch)
        return Outcome(world.board(), world.points, lost)
    finally:
        world.close()


def _ticks_of_free_fall(board: Array, kind: int, x: float) -> int:
    """Return how many ticks need no simulation, because the board rests and the fruit is still well above it."""
    if len(board) and np.hypot(board[:, 3], board[:, 4]).max() >= rules.REST_SPEED:
        return 0
    room = (RADII[board[:, KIND].astype(np.int64)] + RADII[kind] + _CLEARANCE) ** 2 - (board[:, X] - x) ** 2
    contact = (board[room > 0, Y] - np.sqrt(room[room > 0])).min(initial=FLOOR - RADII[kind])
    return max(int(_FALL.searchsorted(contact)) - _TICKS_TO_SETTLE, 0)


class _World:
    def __init__(self, board: Array) -> None:
        self.points, self._high_fruits = 0, 0
        self._touching: list[Any] = []
        self._fruits: dict[pymunk.Shape, pymunk.Body] = {}
        self._speeds = batch.Buffer()
        space = self._space = pymunk.Space()
        space.gravity = (0, rules.GRAVITY)
        for box in ((-_FAR, -_FAR, 0, _FAR), (WIDTH, -_FAR, _FAR, _FAR), (-_FAR, FLOOR, _FAR, _FAR)):
            space.add(_material(self._box(*box), _WALL))
        zone = self._box(0, -_FAR, WIDTH, LOSS_LINE)
        zone.sensor, zone.collision_type = True, _TOP_ZONE
        space.add(zone)
        space.on_collision(_TOP_ZONE, None, begin=self._count_high, data=1)
        space.on_collision(_TOP_ZONE, None, separate=self._count_high, data=-1)
        for kind in range(KINDS):
            space.on_collision(kind, kind, begin=self._note_touch)
        for kind, *motion in board.tolist():
            self.add(int(kind), *motion)

    def add(self, kind: int, x: float, y: float, vx: float = 0.0, vy: float = 0.0, spin: float = 0.0) -> None:
        radius = float(RADII[kind])
        body = pymunk.Body(radius**2, radius**4 / 2)  # One density for all.
        body.position, body.velocity, body.angular_velocity = (x, y), (vx, vy), spin
        shape = _material(pymunk.Circle(body, radius), kind)
        self._space.add(body, shape)
        self._fruits[shape] = body

    def run(self, fallen: int, watch: Callable[[Array], None] | None) -> bool:
        """Return whether the game was lost."""
        step, look_at = self._space.step, fallen + _TICKS_BETWEEN_LOOKS
        for tick in range(fallen + 1, rules.MAX_TICKS + 1):
            step(1 / rules.TICKS_PER_SECOND)
            # A contact above the line needs two fruits that reach above it.
            if self._high_fruits > 1 and is_lost(self.board()):
                return True
            if self._touching:
                self._merge()
                look_at = tick + _TICKS_BETWEEN_LOOKS  # A new fruit stands still, but does not rest.
            if watch is not None:
                watch(self.board())
            if tick == look_at:
                if self._rests():
                    break
                look_at += _TICKS_BETWEEN_LOOKS
        return False

    def board(self) -> Array:
        rows = [
            (shape.collision_type, *body.position, *body.velocity, body.angular_velocity)
            for shape, body in self._fruits.items()
        ]
        return np.array(rows, np.float64)

    def close(self) -> None:
        """The space's callbacks refer to this object, so without this both would wait for the collector."""
        del self._space, self._fruits

    def _merge(self) -> None:
        pairs, self._touching = self._touching, []
        for first, second in pairs:
            if first in self._fruits and second in self._fruits:
                kind, bodies = first.collision_type, (self._fruits.pop(first), self._fruits.pop(second))
                middle = (bodies[0].position + bodies[1].position) / 2
                self._space.remove(first, second, *bodies)
                self.add((kind + 1) % KINDS, *middle)
                self.points += rules.POINTS[kind]

    def _rests(self) -> bool:
        self._speeds.clear()
        batch.get_space_bodies(self._space, batch.BodyFields.VELOCITY, self._speeds)
        return bool(np.abs(np.frombuffer(self._speeds.float_buf(), np.complex128)).max() < rules.REST_SPEED)

    def _box(self, left: float, top: float, right: float, bottom: float) -> pymunk.Poly:
        return pymunk.Poly(self._space.static_body, [(left, top), (right, top), (right, bottom), (left, bottom)])

    def _note_touch(self, arbiter: pymunk.Arbiter, *_: Any) -> None:
        self._touching.append(arbiter.shapes)

    def _count_high(self, _arbiter: Any, _space: Any, change: int) -> None:
        self._high_fruits += change


def is_lost(board: Array) -> bool:
    """Say whether a fruit that lies wholly above the line touches another."""
    radii = RADII[board[:, KIND].astype(np.int64)]
    high = np.flatnonzero(board[:, Y] + radii < LOSS_LINE)
    distances = np.hypot(board[high, X, None] - board[:, X], board[high, Y, None] - board[:, Y])
    return bool(np.count_nonzero(distances <= radii[high, None] + radii) > len(high))


def _material(shape: Any, kind: int) -> Any:
    # Pymunk multiplies the values of the two shapes that meet.
    shape.elasticity, shape.friction = math.sqrt(rules.RESTITUTION), math.sqrt(rules.FRICTION)
    shape.collision_type = kind
    return shape
