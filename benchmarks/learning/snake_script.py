"""A player for hobby_snake.py: of the moves that are not fatal at once, it takes the nearest to the food."""

import numpy as np

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
BODY, HEAD, FOOD = 1, 2, 3


def greedy(grid):
    (head,), (food,) = np.argwhere(grid == HEAD), np.argwhere(grid == FOOD)

    def cost(action):
        row, column = head + MOVES[action]
        is_fatal = not (0 <= row < len(grid) and 0 <= column < len(grid)) or grid[row, column] == BODY
        return is_fatal, abs(row - food[0]) + abs(column - food[1])

    return min(range(4), key=cost)
