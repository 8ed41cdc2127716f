"""Mazes as text: `#` is a wall, `.` or a space is floor, `S` a start and `G` a goal."""

from pathlib import Path

import numpy as np

from relive.core.errors import InputError, suggest
from relive.core.nested import Array

MAX_SIDE = 256
LAYOUTS = {
    "small": """
        #######
        #S..#.#
        ##.##.#
        #.....#
        #.###.#
        #...#G#
        #######""",
    "four_rooms": """
        #############
        #.....#.....#
        #.....#.....#
        #...........#
        #.....#.....#
        #.....#.....#
        ##.####.....#
        #.....###.###
        #.....#.....#
        #.....#.....#
        #...........#
        #.....#.....#
        #############""",
    "u": """
        #####
        #S..#
        ###.#
        #G..#
        #####""",
}


def read_map(layout: str) -> Array:
    """Return the characters [rows, columns] of a named layout, a text file, or the text itself."""
    text = LAYOUTS.get(layout, layout)
    if "#" not in text and "\n" not in text:
        if not Path(text).is_file():
            raise InputError(f"layout: {layout!r} is no map, no file and no name. {suggest(layout, LAYOUTS)}")
        with open(text, "rb") as file:
            data = file.read(8 * MAX_SIDE**2)
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not lines or max(len(lines), *map(len, lines)) > MAX_SIDE:
        raise InputError(f"layout: expected from 1 to {MAX_SIDE} rows and columns.")
    for number, line in enumerate(lines, 1):
        if len(line) != len(lines[0]) or set(line) - set("#. SG"):
            raise InputError(f"layout: row {number} must be {len(lines[0])} of the characters '#. SG', got {line!r}.")
    cells = np.array([list(line) for line in lines])
    if ((cells == "#") | (cells == "G")).all():
        raise InputError("layout: there is no cell to start in.")
    border = np.concatenate([cells[0], cells[-1], cells[:, 0], cells[:, -1]])
    return cells if (border == "#").all() else np.pad(cells, 1, constant_values="#")
