"""Snake as a hobbyist writes it: plain Python, and a grid of small numbers."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
BODY, HEAD, FOOD = 1, 2, 3
SIZE, PATIENCE = 10, 100


class Snake(gym.Env):
    """Food pays 1 and death costs 1. A hundred steps without food end the game."""

    def __init__(self):
        self.observation_space = spaces.Box(0, 3, (SIZE, SIZE), np.uint8)
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        middle = SIZE // 2
        self.snake = [(middle, middle), (middle, middle - 1), (middle, middle - 2)]
        self.place_food()
        return self.grid(), {}

    def step(self, action):
        row, column = self.snake[0][0] + MOVES[action][0], self.snake[0][1] + MOVES[action][1]
        if not (0 <= row < SIZE and 0 <= column < SIZE) or (row, column) in self.snake[:-1]:
            return self.grid(), -1.0, True, False, {}
        self.snake.insert(0, (row, column))
        if (row, column) == self.food:
            if len(self.snake) == SIZE * SIZE:
                return self.grid(), 1.0, True, False, {}
            self.place_food()
            return self.grid(), 1.0, False, False, {}
        self.snake.pop()
        self.hunger += 1
        return self.grid(), 0.0, False, self.hunger >= PATIENCE, {}

    def place_food(self):
        self.hunger = 0
        self.food = self.snake[0]
        while self.food in self.snake:
            self.food = tuple(self.np_random.integers(0, SIZE, 2).tolist())

    def grid(self):
        grid = np.zeros((SIZE, SIZE), np.uint8)
        for cell in self.snake:
            grid[cell] = BODY
        grid[self.food] = FOOD
        grid[self.snake[0]] = HEAD
        return grid
