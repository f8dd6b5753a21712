"""From exclusive values to inclusive ones."""

from itertools import pairwise

import numpy as np

from whystall.profile import Contexts
from whystall.profile.arrays import Floats, Ints


class Rollup:
    """Adds children to parents a level at a time.

    Differences of a running sum would be shorter, but lose a small subtree in a large total.
    """

    def __init__(self, contexts: Contexts) -> None:
        order = np.argsort(contexts.depth, kind="stable")
        self._levels: list[tuple[Ints, Ints, Ints]] = []
        for start, end in pairwise(np.cumsum(np.bincount(contexts.depth)).tolist()):
            children = order[start:end]
            parents, firsts = np.unique(contexts.parent[children], return_index=True)
            self._levels.append((children, parents, firsts))

    def __call__(self, exclusive: Floats) -> Floats:
        """The first axis is the contexts. A second may be the tracks."""
        values = exclusive.copy()
        for children, parents, firsts in reversed(self._levels):
            values[parents] += np.add.reduceat(values[children], firsts)
        return values
