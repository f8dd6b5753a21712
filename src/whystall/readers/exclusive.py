"""From inclusive values to exclusive ones."""

import numpy as np

from whystall.profile import ROOT, Contexts
from whystall.profile.arrays import Floats, Ints, sum_by

DOUBLE_PRECISION = 1e-13
"""What adding up thousands of doubles can lose."""


class Exclusive:
    """Its work for a track grows with the track's values, not with the tree."""

    def __init__(self, tree: Contexts, precision: float) -> None:
        self._tree, self._precision = tree, precision
        self._position = np.full(len(tree), -1)

    def __call__(self, contexts: Ints, inclusive: Floats) -> tuple[Ints, Floats]:
        """Each context's value less its children's, where that is more than rounding."""
        self._position[contexts] = np.arange(len(contexts))
        parents = self._tree.parent[contexts]
        # Where a context has no value, its children's count against the next one up.
        if ((self._position[parents] < 0) & (parents != ROOT)).any():
            parents = _nearest_above(self._tree, contexts)
        above = np.where(contexts == ROOT, -1, self._position[parents])
        self._position[contexts] = -1
        own = inclusive - sum_by(above + 1, inclusive, len(contexts) + 1)[1:]
        kept = np.abs(own) > self._precision * np.abs(inclusive)
        return contexts[kept], own[kept]


def _nearest_above(tree: Contexts, contexts: Ints) -> Ints:
    """For each, the closest of the others that it lies under, or else the root."""
    starts, inverse = np.unique(contexts, return_inverse=True)
    depth = np.arange(len(starts)) - np.searchsorted(np.sort(tree.end[starts]), starts, "right")
    # In depth-first order, that is the last before it on the level above.
    keys = np.sort(depth * len(tree) + starts)
    above = keys[np.searchsorted(keys, (depth - 1) * len(tree) + starts) - 1] % len(tree)
    return np.where(depth > 0, above, ROOT)[inverse]
