"""The console games of stable-retro, made fit to learn from: few frames, small pictures and one choice a step."""

import itertools
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import stable_retro
from PIL import Image

from relive.core.arguments import require_count
from relive.core.errors import InputError, suggest
from relive.core.nested import Array

_DIRECTIONS = ("UP", "DOWN", "LEFT", "RIGHT")


class RetroGame(gym.Env[Array, int]):
    """One game. An observation is the latest grey pictures, uint8 [frame_stack, height, width], oldest first."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        actions: Sequence[str] | None = None,
        turbo: Sequence[str] = (),
        frame_skip: int = 4,
        sticky_probability: float = 0.25,
        size: tuple[int, int] = (48, 64),
        frame_stack: int = 4,
        life_loss_info: bool = False,
        render_mode: str | None = None,
        state: str | None = None,
        scenario: str | None = None,
    ) -> None:
        require_count("frame_skip", frame_skip, 2 if turbo else 1)  # A turbo button is up for one of the frames.
        require_count("frame_stack", frame_stack, 1)
        if not (isinstance(size, Sequence) and len(size) == 2):
            raise InputError(f"size: expected [height, width], got {size!r}.")
        for side in size:
            require_count("size", side, 1)
        if not (isinstance(sticky_probability, int | float) and 0 <= sticky_probability < 1):
            raise InputError(f"sticky_probability: expected a number from 0 to below 1, got {sticky_probability!r}.")
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode: expected rgb_array, got {render_mode!r}. `relive watch` opens a window.")
        self._game = _open(game, state, scenario)
        try:
            names = self._default_actions() if actions is None else _names(actions, "actions")
            self._pressed = np.array([self._flags(name) for name in names])
            self._is_turbo = self._flags("+".join(_names(turbo, "turbo")) if turbo else "")
            if life_loss_info and "lives" not in self._game.data.list_variables():
                raise InputError(f"life_loss_info: stable-retro does not know the lives of {game}. Leave it out.")
        except BaseException:
            self._game.close()  # An emulator that stays open would block the next one.
            raise
        self.action_names = names
        self._frame_skip = frame_skip
        self._sticky_probability = sticky_probability
        self._size = size
        self._ends_at_lost_life = life_loss_info
        self._plays_on = False
        """Whether the last episode ended at a lost life, so that the next goes on with the same game."""
        self._pictures: deque[Array] = deque(maxlen=frame_stack)
        self.action_space = gym.spaces.Discrete(len(names))  # type: ignore[assignment]
        self.observation_space = gym.spaces.Box(0, 255, (frame_stack, *size), np.uint8)
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": round(self._game.em.get_screen_rate()) / frame_skip}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or not self._plays_on:
            self._game.reset()
        self._plays_on = False
        info = dict(self._game.data.lookup_all())
        self._lives = info.get("lives")
        self._held = np.zeros_like(self._is_turbo)
        self._pictures.extend([self._shrunk(self.render())] * self.observation_space.shape[0])  # type: ignore[index]
        return np.stack(self._pictures), info

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        # An emulator is deterministic. Buttons that sometimes change a frame late make its episodes differ.
        is_late = self.np_random.random() < self._sticky_probability
        total = 0.0
        for frame in range(self._frame_skip):
            if frame > 0 or not is_late:
                self._held = self._pressed[action]
            if frame == self._frame_skip - 1:
                self._held = self._held & ~self._is_turbo
            screen, reward, terminated, _, info = self._game.step(self._held)
            total += reward
            if self._ends_at_lost_life and not terminated:
                terminated = self._plays_on = info["lives"] < self._lives
                self._lives = info["lives"]
            if terminated:
                break
        self._pictures.append(self._shrunk(screen))
        return np.stack(self._pictures), total, terminated, False, info

    def render(self) -> Array:
        return self._game.render()

    def close(self) -> None:
        self._game.close()

    def _shrunk(self, screen: Array) -> Array:
        height, width = self._size
        return np.asarray(Image.fromarray(screen).convert("L").resize((width, height), Image.Resampling.BOX))

    def _default_actions(self) -> list[str]:
        """Return each direction of the pad with at most one other button, of those that the game's scenario allows."""
        buttons = self._game.buttons
        allowed = [
            button
            for bit, button in enumerate(buttons)
            if any(combination == 1 << bit for group in self._game.button_combos for combination in group)
        ]
        vertical = [button for button in _DIRECTIONS[:2] if button in allowed]
        horizontal = [button for button in _DIRECTIONS[2:] if button in allowed]
        others = [button for button in allowed if button not in _DIRECTIONS]
        combinations = itertools.product(["", *others], ["", *vertical], ["", *horizontal])
        return ["+".join(filter(None, combination)) for combination in combinations]

    def _flags(self, action: str) -> Array:
        """Return which buttons a name such as "LEFT+B" presses, as bool [buttons]."""
        buttons = self._game.buttons
        pressed = {part.strip().upper() for part in action.split("+")} - {""}
        for unknown in sorted(pressed - set(buttons)):
            raise InputError(
                f"{self._game.gamename} has no button {unknown!r}. {suggest(unknown, filter(None, buttons))}"
            )
        return np.array([button in pressed for button in buttons])


def _open(game: str, state: str | None, scenario: str | None) -> Any:
    try:
        stable_retro.data.get_romfile_path(game)
    except FileNotFoundError:
        raise InputError(
            f"stable-retro has no ROM of {game}. Import your own copy with: python -m stable_retro.import FOLDER"
        ) from None
    if state is not None and not stable_retro.data.get_file_path(game, state.removesuffix(".state") + ".state"):
        raise InputError(f"{game} has no state {state!r}. {suggest(state, stable_retro.data.list_states(game))}")
    if scenario is not None:
        scenario = _scenario_file(game, scenario)
    return stable_retro.make(
        game,
        stable_retro.State.DEFAULT if state is None else state,
        scenario=scenario,
        use_restricted_actions=stable_retro.Actions.ALL,
        render_mode="rgb_array",
    )


def _scenario_file(game: str, scenario: str) -> str:
    path = scenario if scenario.endswith(".json") else stable_retro.data.get_file_path(game, f"{scenario}.json")
    if not (path and Path(path).is_file()):
        raise InputError(f"scenario: {scenario!r} is neither a scenario of {game} nor a .json file that exists.")
    return path


def _names(value: Any, key: str) -> list[str]:
    if isinstance(value, str) or not value or not all(isinstance(name, str) for name in value):
        raise InputError(f'{key}: expected a list of buttons, such as ["", LEFT, LEFT+B], got {value!r}.')
    return list(value)
