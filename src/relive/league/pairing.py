"""Who plays whom in a tournament. Entrants are numbered from the oldest."""

from itertools import combinations

import numpy as np

from relive.core.errors import InputError, suggest

MODES = ("sequential", "full", "sparse")
_LONG_RANGE = 4


def pairs_for(mode: str, count: int, window_size: int, anchors: int) -> list[tuple[int, int]]:
    """Return pairs (earlier, later)."""
    if mode.lower() not in MODES:
        raise InputError(f"Unknown tournament mode {mode!r}. {suggest(mode, MODES)}")
    everyone = combinations(range(count), 2)
    if mode.lower() == "full":
        return list(everyone)
    if mode.lower() == "sparse":
        chosen = _evenly_spaced(count, anchors)
        return [(early, late) for early, late in everyone if early in chosen or late in chosen]
    # A window alone cannot see forgetting. These gaps stay the same as a run grows, so cached games keep counting.
    gaps = {*range(1, window_size + 1), *(window_size * _LONG_RANGE**power for power in range(1, 8))}
    landmarks = _evenly_spaced(count, _LONG_RANGE + 1)
    return [(a, b) for a, b in everyone if b - a in gaps or (b == count - 1 and a in landmarks)]


def _evenly_spaced(count: int, wanted: int) -> set[int]:
    return set(np.linspace(0, count - 1, min(wanted, count)).round().astype(int).tolist())
