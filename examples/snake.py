"""Snake as a compiled env. Train on it with: relive train --env examples/snake.py:Snake --agent ppo"""

import numpy as np
from gymnasium import spaces

from relive.envs import CompiledEnv

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # Up, right, down and left.
BODY, HEAD, FOOD = range(3)


def moved(cell, action):
    return cell[0] + MOVES[action][0], cell[1] + MOVES[action][1]


class Snake(CompiledEnv):
    """Food pays 1. Hitting a wall or the body costs 1 and ends the game."""

    info_keys = ("length",)

    def __init__(self, size=10, max_episode_steps=1000, render_mode=None):
        super().__init__(render_mode)
        self.observation_space = spaces.Box(0, 1, (3, size, size), np.float32)
        self.action_space = spaces.Discrete(4)
        self.max_episode_steps = max_episode_steps
        self.size = size
        # For each cell, the number of moves until the snake has left it.
        self.body = np.zeros((size, size), np.int64)
        self.head = (0, 0)
        self.food = (0, 0)
        self.heading = 0
        self.length = 1

    def start(self):
        self.head = (self.size // 2, self.size // 2)
        self.heading = self.np_random.integers(0, 4)
        self.length = 1
        self.body[:] = 0
        self.body[self.head] = 1
        self.place_food()

    def advance(self, action):
        row, column = moved(self.head, action)
        if not (0 <= row < self.size and 0 <= column < self.size) or self.body[row, column] > 1:
            return -1.0, True
        self.head = (row, column)
        self.heading = action
        eats = self.head == self.food
        if eats:
            self.length += 1
        else:
            self.pull_tail()
        self.body[row, column] = self.length
        is_full = self.length == self.body.size
        if eats and not is_full:
            self.place_food()
        return 1.0 if eats else 0.0, is_full

    def observe(self):
        planes = np.zeros((3, self.size, self.size), np.float32)
        for row, column in np.ndindex(self.body.shape):
            planes[BODY, row, column] = self.body[row, column] / self.length
        planes[HEAD][self.head] = 1
        planes[FOOD][self.food] = 1
        return planes

    def mask(self):
        """The snake cannot turn back."""
        legal = np.ones(4, np.bool_)
        legal[(self.heading + 2) % 4] = False
        return legal

    def draw(self):
        picture = np.full((self.size, self.size, 3), 245, np.uint8)
        picture[self.body > 0] = (90, 170, 90)
        picture[self.food] = (214, 39, 40)
        picture[self.head] = (20, 100, 20)
        return picture.repeat(32, 0).repeat(32, 1)

    def pull_tail(self):
        for cell in np.ndindex(self.body.shape):
            self.body[cell] = max(self.body[cell] - 1, 0)

    def place_food(self):
        self.food = self.head
        while self.body[self.food] > 0:
            self.food = (self.np_random.integers(0, self.size), self.np_random.integers(0, self.size))
