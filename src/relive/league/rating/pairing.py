"""Who plays whom in a tournament. Entrants are numbered from the oldest."""

from collections.abc import Sequence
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
    gaps = {*range(1, min(window_size, count) + 1), *(window_size * _LONG_RANGE**power for power in range(1, 8))}
    landmarks = _evenly_spaced(count, _LONG_RANGE + 1)
    return [(a, b) for a, b in everyone if b - a in gaps or (b == count - 1 and a in landmarks)]


def pairs_across(runs: Sequence[str], mode: str, window_size: int, anchors: int) -> list[tuple[int, int]]:
    """`runs` names each entrant's. A sequence holds within a run, so runs meet at matching stages."""
    if mode.lower() != "sequential":
        return pairs_for(mode, len(runs), window_size, anchors)
    members = [[entrant for entrant, own in enumerate(runs) if own == run] for run in dict.fromkeys(runs)]
    pairs = {(run[a], run[b]) for run in members for a, b in pairs_for(mode, len(run), window_size, anchors)}
    for stage in np.linspace(0, 1, _LONG_RANGE + 1):
        pairs.update(combinations(sorted(run[round(stage * (len(run) - 1))] for run in members), 2))
    return sorted(pairs)


def _evenly_spaced(count: int, wanted: int) -> set[int]:
    return set(np.linspace(0, count - 1, min(wanted, count)).round().astype(int).tolist())
