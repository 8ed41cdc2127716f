"""A hybrid-action task: choose fire or zap, and turn a spinner. Perfect play earns exactly 1 a step."""

import numpy as np
from gymnasium import spaces

from relive.core.jit import kernel
from relive.core.nested import Array, Nested
from relive.envs.bundled.drawing import AGENT, GOAL, OTHER, dial
from relive.envs.bundled.task import Task, TaskVector, choices_in, controls_of

FIRE, ZAP = range(2)
TURN, TOLERANCE = 1.5, 0.5
"""How far a full spin turns the aim, and the miss at which a hit stops paying."""
_AIM, _TARGET, _SHIELD = range(3)


@kernel
def _advance(state: Array, weapon: Array, spinner: Array, enemies: Array, reward: Array) -> None:
    for row in range(len(state)):
        aim = min(max(state[row, _AIM] + TURN * min(max(spinner[row, 0], -1.0), 1.0), -1.0), 1.0)
        if weapon[row] == (ZAP if state[row, _SHIELD] > 0 else FIRE):
            reward[row] = max(0.0, 1 - abs(aim - state[row, _TARGET]) / TOLERANCE)
        state[row, _AIM], state[row, _TARGET], state[row, _SHIELD] = aim, enemies[row, 0], enemies[row, 1]


class Turret(Task):
    """It shows the aim, and a new enemy's angle and shield. A shield above 0 needs the zap, any other the gun."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self.observation_space = spaces.Box(-1, 1, (3,), np.float32)
        self.action_space = spaces.Tuple((spaces.Discrete(2), spaces.Box(-1, 1, (1,), np.float32)))

    def start(self, rng: np.random.Generator, count: int) -> Array:
        return np.concatenate([np.zeros((count, 1)), _enemies(rng, count)], axis=1)

    def advance(self, state: Array, action: Nested, rng: np.random.Generator, reward: Array, terminated: Array) -> None:
        rows = len(state)
        _advance(state, choices_in(action[0], rows, 2), controls_of(action[1], rows, 1), _enemies(rng, rows), reward)

    def observe(self, state: Array) -> Nested:
        return state.astype(np.float32)

    def draw(self, state: Array) -> Array:
        return dial((state[_TARGET], OTHER if state[_SHIELD] > 0 else GOAL), (state[_AIM], AGENT))


class TurretVector(TaskVector):
    task_class = Turret


def _enemies(rng: np.random.Generator, count: int) -> Array:
    """Every enemy appears within one spin of any other."""
    return rng.uniform((-TURN / 2, -1), (TURN / 2, 1), (count, 2))
