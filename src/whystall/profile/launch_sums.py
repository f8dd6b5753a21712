"""Tracks that hold what an input gives only for all of a kernel's launches together.

They come last, and have the home of the launches that they sum. One is no launch, so a subject lists
it only if it has no other track.
"""

from itertools import takewhile

import numpy as np

from whystall.profile.arrays import Ints
from whystall.profile.model import Tracks

ALL_LAUNCHES = {"launches": "all"}
"""Their labels."""


def sums_of(tracks: Tracks, chosen: Ints) -> Ints:
    """Those that sum some of the chosen tracks, and no others."""
    count = len(list(takewhile(lambda labels: labels == ALL_LAUNCHES, reversed(tracks.labels))))
    if not count or tracks.homes is None:
        return np.zeros(0, np.int64)
    launches, sums = np.split(np.arange(len(tracks)), [len(tracks) - count])
    is_chosen, homes = np.isin(launches, chosen), tracks.homes[launches]
    return sums[np.isin(tracks.homes[sums], np.setdiff1d(homes[is_chosen], homes[~is_chosen]))]
