"""One drop, as a pure function of the board.

Pymunk's space is built anew for each drop. It caches contacts that cannot be read out, so only this way
does a copied board go on exactly as the original. Bodies are slow to make, and so are reused.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymunk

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


# Pymunk overrides `__setattr__` in Python, only for type checkers, and sets attributes at every tick.
class _Space(pymunk.Space):
    __setattr__: Any = object.__setattr__


class _Circle(pymunk.Circle):
    __setattr__: Any = object.__setattr__


class _Fruit(pymunk.Body):
    __setattr__: Any = object.__setattr__

    def __init__(self, kind: int) -> None:
        radius = float(RADII[kind])
        super().__init__(radius**2, radius**4 / 2)  # One density for all.
        self.kind = kind
        self.radius = radius
        self.shape = _material(_Circle(self, radius), kind)


class _Jar(pymunk.Body):
    """The walls, the floor, and a sensor above the loss line."""

    def __init__(self) -> None:
        super().__init__(body_type=pymunk.Body.STATIC)
        walls = (-_FAR, -_FAR, 0, _FAR), (WIDTH, -_FAR, _FAR, _FAR), (-_FAR, FLOOR, _FAR, _FAR)
        zone = self._box(0, -_FAR, WIDTH, LOSS_LINE)
        zone.sensor = True
        zone.collision_type = _TOP_ZONE
        self.parts = [*(_material(self._box(*wall), _WALL) for wall in walls), zone]

    def _box(self, left: float, top: float, right: float, bottom: float) -> pymunk.Poly:
        return pymunk.Poly(self, [(left, top), (right, top), (right, bottom), (left, bottom)])


_spare_jars: list[_Jar] = []
_spare_fruits: list[list[_Fruit]] = [[] for _ in range(KINDS)]
"""By kind, those that are in no space."""


class _World:
    def __init__(self, board: Array) -> None:
        self.points = 0
        self._high_fruits = 0
        self._counts = [0] * KINDS
        self._touching: list[Any] = []
        self._fruits: dict[pymunk.Shape, _Fruit] = {}
        self._merged: list[_Fruit] = []
        space = self._space = _Space()
        space.gravity = (0, rules.GRAVITY)
        try:
            self._jar = _spare_jars.pop()
        except IndexError:
            self._jar = _Jar()
        space.add(self._jar, *self._jar.parts)
        space.on_collision(_TOP_ZONE, None, begin=self._count_high, data=1)
        space.on_collision(_TOP_ZONE, None, separate=self._count_high, data=-1)
        for kind, *motion in board.tolist():
            self.add(int(kind), *motion)

    def add(self, kind: int, x: float, y: float, vx: float = 0.0, vy: float = 0.0, spin: float = 0.0) -> None:
        try:
            fruit = _spare_fruits[kind].pop()
        except IndexError:
            fruit = _Fruit(kind)
        pymunk.Body.update_position(fruit, 0.0)  # Spends what was left of its last push out of an overlap.
        fruit.position = x, y
        fruit.velocity = vx, vy
        fruit.angular_velocity = spin
        self._space.add(fruit, fruit.shape)
        self._counts[kind] += 1
        if self._counts[kind] == 2:
            self._space.on_collision(kind, kind, begin=self._note_touch)
        self._fruits[fruit.shape] = self._last_moving = fruit

    def run(self, fallen: int, watch: Callable[[Array], None] | None) -> bool:
        """Return whether the game was lost."""
        step, look_at = self._space.step, fallen + _TICKS_BETWEEN_LOOKS
        for tick in range(fallen + 1, rules.MAX_TICKS + 1):
            step(1 / rules.TICKS_PER_SECOND)
            # A contact above the line needs two fruits that reach above it.
            if self._high_fruits > 1 and self._is_lost():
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
            (fruit.kind, *fruit.position, *fruit.velocity, fruit.angular_velocity) for fruit in self._fruits.values()
        ]
        return np.array(rows, np.float64)

    def close(self) -> None:
        self._space.remove(*self._fruits, *self._fruits.values(), *self._jar.parts, self._jar)
        _spare_jars.append(self._jar)
        for fruit in (*self._fruits.values(), *self._merged):
            _spare_fruits[fruit.kind].append(fruit)
        # The space's callbacks refer to this object, so without this both would wait for the collector.
        del self._space

    def _merge(self) -> None:
        pairs, self._touching = self._touching, []
        for first, second in pairs:
            if first in self._fruits and second in self._fruits:
                kind, bodies = first.collision_type, (self._fruits.pop(first), self._fruits.pop(second))
                middle = (bodies[0].position + bodies[1].position) / 2
                self._space.remove(first, second, *bodies)
                self._merged += bodies
                self.add((kind + 1) % KINDS, *middle)
                self.points += rules.POINTS[kind]

    def _rests(self) -> bool:
        # The fruit that moved at the last look usually still does, which saves asking the others.
        for fruit in (self._last_moving, *self._fruits.values()):
            if math.hypot(*fruit.velocity) >= rules.REST_SPEED:
                self._last_moving = fruit
                return False
        return True

    def _is_lost(self) -> bool:
        has_high_fruit = any(fruit.position.y + fruit.radius < LOSS_LINE for fruit in self._fruits.values())
        return has_high_fruit and is_lost(self.board())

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
