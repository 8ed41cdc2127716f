import numpy as np
from scipy import stats


def walk(buffer, rewards, *, start=0, ending=None, **options):
    """Add steps from observation `start` upwards. `ending` is "terminated", "truncated" or "both"."""
    for time, reward in enumerate(rewards):
        end = ending if time == len(rewards) - 1 else None
        flags = end in ("terminated", "both"), end in ("truncated", "both")
        buffer.add_step(np.float32(start + time), 0, reward, np.float32(start + time + 1), *flags, **options)
    return buffer


def everything(buffer):
    return buffer.get(buffer.ids())


def assert_frequencies(drawn, values, chances):
    """A chi-square test; values with no chance must never appear."""
    counts = np.array([np.count_nonzero(drawn == value) for value in values])
    chances = np.asarray(chances) / np.sum(chances)
    assert counts[chances > 0].sum() == np.size(drawn)
    if np.count_nonzero(chances) > 1:
        assert stats.chisquare(counts[chances > 0], chances[chances > 0] * np.size(drawn)).pvalue > 1e-4
