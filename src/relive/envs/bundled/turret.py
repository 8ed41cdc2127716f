"""A hybrid-action task: choose fire or zap, and turn a spinner. Perfect play earns exactly 1 a step."""

import numpy as np
from gymnasium import spaces

from relive.core.nested import Array, Nested
from relive.envs.bundled.classic import clip
from relive.envs.bundled.drawing import AGENT, GOAL, OTHER, dial
from relive.envs.compiled import CompiledEnv, vector_entry_point

FIRE, ZAP = range(2)
TURN, TOLERANCE = 1.5, 0.5
"""How far a full spin turns the aim, and the miss at which a hit stops paying."""


class Turret(CompiledEnv):
    """It shows the aim, and a new enemy's angle and shield. A shield above 0 needs the zap, any other the gun."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self.observation_space = spaces.Box(-1, 1, (3,), np.float32)
        self.action_space = spaces.Tuple((spaces.Discrete(2), spaces.Box(-1, 1, (1,), np.float32)))
        self.aim = 0.0
        self.target = 0.0
        self.shield = 0.0

    def start(self) -> None:
        self.aim = 0.0
        self._send_enemy()

    def advance(self, action: tuple[int, Array]) -> tuple[float, bool]:
        weapon, spinner = action
        self.aim = clip(self.aim + TURN * clip(spinner[0], -1.0, 1.0), -1.0, 1.0)
        is_right_weapon = weapon == (ZAP if self.shield > 0 else FIRE)
        reward = max(0.0, 1 - abs(self.aim - self.target) / TOLERANCE) if is_right_weapon else 0.0
        self._send_enemy()
        return reward, False

    def observe(self) -> Nested:
        return self.aim, self.target, self.shield

    def draw(self) -> Array:
        return dial((self.target, OTHER if self.shield > 0 else GOAL), (self.aim, AGENT))

    def _send_enemy(self) -> None:
        """Every enemy appears within one spin of any other."""
        self.target = self.np_random.uniform(-TURN / 2, TURN / 2)
        self.shield = self.np_random.uniform(-1.0, 1.0)


TurretVector = vector_entry_point(Turret)
