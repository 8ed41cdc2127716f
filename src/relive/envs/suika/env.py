"""Suika as a Gymnasium env."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from relive.core.errors import InputError
from relive.core.nested import Array
from relive.envs.suika import features
from relive.envs.suika.drawing import draw, draw_scene
from relive.envs.suika.physics import drop
from relive.envs.suika.rules import DROPPED_KINDS, KINDS, TICKS_PER_SECOND

MAX_COLUMNS, MAX_IMAGE_SIZE = 640, 1_024
_FEATURE_COLUMNS = 32
"""How many columns the features have when the action is a position."""


class Suika(gym.Env[dict[str, Any], Any]):
    """The action is a position in [0, 1], or one of `columns`. `observation` is "image" or "features"."""

    metadata = {"render_modes": ["rgb_array", "human"], "render_fps": 8}  # noqa: RUF012

    def __init__(
        self,
        observation: str = "image",
        columns: int | None = None,
        image_size: int = 128,
        render_mode: str | None = None,
    ) -> None:
        if observation not in ("image", "features"):
            raise InputError(f"observation: expected 'image' or 'features', got {observation!r}.")
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise InputError(f"render_mode: expected 'rgb_array' or 'human', got {render_mode!r}.")
        self._columns = _FEATURE_COLUMNS if columns is None else _count("columns", columns, 2, MAX_COLUMNS)
        size = _count("image_size", image_size, 16, MAX_IMAGE_SIZE)
        self._image_size = size if observation == "image" else None
        self.render_mode = render_mode
        self._clock: Any = None
        self.action_space = spaces.Box(0, 1, (1,), np.float32) if columns is None else spaces.Discrete(self._columns)
        self._board, self._score, self._upcoming, self._lost = np.zeros((0, 6)), 0, (0, 0), False
        parts: dict[str, spaces.Space[Any]] = {
            "image": spaces.Box(0, 255, (size, size, 3), np.uint8),
            "score": spaces.Box(0, np.finfo(np.float32).max, (1,), np.float32),
            "current": spaces.Discrete(DROPPED_KINDS),
            "next": spaces.Discrete(DROPPED_KINDS),
        }
        if self._image_size is None:
            bounds = (-features.LIMIT, features.LIMIT)
            parts = {key: spaces.Box(*bounds, part.shape, part.dtype) for key, part in self._observe().items()}
        self.observation_space = spaces.Dict(parts)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        self._board, self._score, self._upcoming, self._lost = np.zeros((0, 6)), 0, (0, 0), False
        return self._observe(), {"score": 0}

    def step(self, action: Any) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        if self._lost:
            raise gym.error.ResetNeeded("The game is lost. Call reset.")
        current, following = self._upcoming
        x, watch = features.drop_x(self._position(action), current), self._show if self.render_mode == "human" else None
        self._board, points, self._lost = drop(self._board, current, float(x), watch)
        self._score += points
        self._upcoming = following, int(self.np_random.integers(DROPPED_KINDS))
        return self._observe(), float(points), self._lost, False, {"score": self._score}

    def get_state(self) -> dict[str, Any]:
        """Return all of the game as plain data. A row of `board` is kind, x, y, their speeds, and spin."""
        return {
            "board": self._board.tolist(),
            "score": self._score,
            "upcoming": list(self._upcoming),
            "lost": self._lost,
            "generator": self.np_random.bit_generator.state,
        }

    def set_state(self, state: dict[str, Any]) -> dict[str, Any]:
        """Go on exactly as the game that `get_state` described would. Return the observation."""
        board, (current, following) = np.array(state["board"], np.float64).reshape(-1, 6), state["upcoming"]
        if not (np.isfinite(board).all() and np.isin(board[:, 0], range(KINDS)).all()):
            raise InputError(f"board: expected finite rows whose kinds lie below {KINDS}.")
        upcoming = (
            _count("upcoming", current, 0, DROPPED_KINDS - 1),
            _count("upcoming", following, 0, DROPPED_KINDS - 1),
        )
        self.np_random.bit_generator.state = state["generator"]
        self._board, self._score, self._upcoming, self._lost = board, state["score"], upcoming, state["lost"]
        return self._observe()

    def render(self) -> Any:
        if self.render_mode == "human":
            return self._show(self._board)
        return draw_scene(self._board, self._score, self._upcoming) if self.render_mode else None

    def close(self) -> None:
        if self._clock is not None:
            import pygame

            pygame.display.quit()
            self._clock = None

    def _position(self, action: Any) -> float:
        value = np.asarray(action, np.float64)
        if isinstance(self.action_space, spaces.Discrete):
            if value.size == 1 and value.item() in range(self._columns):
                return value.item() / (self._columns - 1)
        elif value.size == 1 and np.isfinite(value):
            return min(max(value.item(), 0.0), 1.0)
        raise InputError(f"action: expected one of {self.action_space}, got {action!r}.")

    def _observe(self) -> dict[str, Any]:
        current, following = self._upcoming
        if self._image_size is None:
            return features.describe(self._board, current, following, self._columns)
        image = draw(self._board, self._image_size, self._image_size)
        return {"current": current, "image": image, "next": following, "score": np.array([self._score], np.float32)}

    def _show(self, board: Array) -> None:
        import pygame

        scene = pygame.surfarray.make_surface(draw_scene(board, self._score, self._upcoming).swapaxes(0, 1))
        if self._clock is None:
            pygame.display.set_caption("Suika")
            self._window, self._clock = pygame.display.set_mode(scene.get_size()), pygame.time.Clock()
        self._window.blit(scene, (0, 0))
        pygame.event.pump()
        pygame.display.flip()
        self._clock.tick(TICKS_PER_SECOND)


def _count(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or value not in range(low, high + 1):
        raise InputError(f"{name}: expected a whole number from {low} to {high}, got {value!r}.")
    return int(value)
