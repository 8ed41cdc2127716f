"""A task is written once, for a batch of states. It then runs as one env or as many."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from relive.core import nested
from relive.core.arguments import check_arguments
from relive.core.nested import Array, Nested
from relive.envs.vector.infos import Info


class Task(gym.Env[Any, Any], ABC):
    """A state is a row of float64, and holds everything that a step depends on."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    state: Array
    """[1, size]."""

    def __init__(self, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode: expected 'rgb_array' or None, got {render_mode!r}")
        self.render_mode = render_mode

    @abstractmethod
    def start(self, rng: np.random.Generator, count: int) -> Array:
        """Return first states [count, size]."""

    @abstractmethod
    def advance(self, state: Array, action: Nested, rng: np.random.Generator, reward: Array, terminated: Array) -> None:
        """Step `state` [N, size] in place, and fill `reward` and `terminated` [N], which start as zeros."""

    @abstractmethod
    def observe(self, state: Array) -> Nested:
        """Return new arrays [N, ...]."""

    @abstractmethod
    def draw(self, state: Array) -> Array:
        """Return a picture, uint8 [height, width, 3], of one state [size]."""

    def describe(self, state: Array) -> Info:
        """Return `info`, as new arrays [N]."""
        return {}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Nested, Info]:
        super().reset(seed=seed)
        self.state = self.start(self.np_random, 1)
        return nested.take(self.observe(self.state), 0), nested.take(self.describe(self.state), 0)

    def step(self, action: Nested) -> tuple[Nested, float, bool, bool, Info]:
        reward, terminated = np.zeros(1), np.zeros(1, bool)
        actions = nested.map_leaves(lambda leaf: np.asarray(leaf)[None], action)
        self.advance(self.state, actions, self.np_random, reward, terminated)
        obs, info = nested.take(self.observe(self.state), 0), nested.take(self.describe(self.state), 0)
        return obs, float(reward[0]), bool(terminated[0]), False, info

    def render(self) -> Any:
        return self.draw(self.state[0]) if self.render_mode else None


class TaskVector(VectorEnv[Any, Any, Any]):
    """Steps all envs in one call, with same-step autoreset."""

    task_class: ClassVar[type[Task]]
    metadata = Task.metadata | {"autoreset_mode": AutoresetMode.SAME_STEP}

    def __init__(self, num_envs: int, max_episode_steps: int | None = None, **options: Any) -> None:
        check_arguments(self.task_class.__name__, self.task_class, **options)
        self.task, self.num_envs, self._limit = (self.task_class(**options), num_envs, max_episode_steps or np.inf)
        self.render_mode = self.task.render_mode
        self.single_observation_space, self.single_action_space = (self.task.observation_space, self.task.action_space)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Nested, Info]:
        super().reset(seed=seed)
        if options and "reset_mask" in options:
            self._restart(np.asarray(options["reset_mask"]))
        else:
            self.state, self._ages = (self.task.start(self.np_random, self.num_envs), np.zeros(self.num_envs, int))
        return self.task.observe(self.state), self.task.describe(self.state)

    def step(self, actions: Nested) -> tuple[Nested, Array, Array, Array, Info]:
        task, reward, terminated = self.task, np.zeros(self.num_envs), np.zeros(self.num_envs, bool)
        task.advance(self.state, actions, self.np_random, reward, terminated)
        self._ages += 1
        truncated, endings = self._ages >= self._limit, {}
        ended = terminated | truncated
        if np.count_nonzero(ended):
            endings = {
                "final_obs": task.observe(self.state),
                "final_info": task.describe(self.state),
                "_final_info": ended,
            }
            self._restart(ended)
        return task.observe(self.state), reward, terminated, truncated, task.describe(self.state) | endings

    def render(self) -> Any:
        return tuple(map(self.task.draw, self.state)) if self.render_mode else None

    def _restart(self, rows: Array) -> None:
        self.state[rows], self._ages[rows] = self.task.start(self.np_random, int(np.count_nonzero(rows))), 0


def controls_of(action: Any, rows: int, width: int) -> Array:
    """Return float64 [rows, width], so that a kernel sees one type and never reads past the end."""
    return np.array(action, np.float64).reshape(rows, width)


def choices_in(action: Any, rows: int, count: int) -> Array:
    """Return int64 [rows]."""
    choices = np.array(action, np.int64).reshape(rows)
    if np.count_nonzero(choices.view(np.uint64) >= count):
        raise ValueError(f"action: expected values from 0 to {count - 1}, got {action}")
    return choices
