"""Many ranges at once."""

import numpy as np

from whystall.profile.arrays import Ints


def ranges(starts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Which range each number is in, and the numbers: [5, 9] and [2, 1] give [0, 0, 1] and [5, 6, 9]."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (starts + counts - np.cumsum(counts))[owners]
