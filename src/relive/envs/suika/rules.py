"""The numbers of the game. Lengths are in pixels, and y points down."""

import numpy as np

WIDTH, HEIGHT, FLOOR, LOSS_LINE = 640, 960, 912, 84
RADII = np.array([24, 32, 40, 56, 64, 72, 84, 96, 128, 160, 192], np.float64)
POINTS = (1, 3, 6, 10, 15, 21, 28, 36, 45, 55, 66)
KINDS, DROPPED_KINDS = len(RADII), 5
GRAVITY, RESTITUTION, FRICTION = 1_000.0, 0.1, 0.006
TICKS_PER_SECOND, MAX_TICKS, REST_SPEED = 60, 300, 5.0

KIND, X, Y, VX, VY, SPIN = range(6)
"""The columns of a board, float64 [fruits, 6]."""
