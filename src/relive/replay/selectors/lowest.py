"""Finds the lowest of many scores that keep changing."""

import heapq
from collections.abc import Callable, Iterable


class LowestFirst:
    """A heap of integer keys by score. Of equal scores, the smallest key comes first.

    A score is worked out only when the lowest is asked for. Outdated entries stay in the heap, and are skipped.
    """

    def __init__(self) -> None:
        self._scores: dict[int, float] = {}
        self._unscored: set[int] = set()
        self._heap: list[tuple[float, int]] = []

    def rescore(self, keys: Iterable[int]) -> None:
        """Add these keys, or note that their scores have changed."""
        self._unscored.update(keys)

    def pop(self, score_of: Callable[[int], float]) -> int:
        """Remove and return the key with the lowest score."""
        for key in self._unscored:
            score = self._scores[key] = score_of(key)
            heapq.heappush(self._heap, (score, key))
        self._unscored.clear()
        if len(self._heap) > 2 * len(self._scores):
            self._heap = [(score, key) for key, score in self._scores.items()]
            heapq.heapify(self._heap)
        while True:
            score, key = heapq.heappop(self._heap)
            if self._scores.get(key) == score:
                del self._scores[key]
                return key
