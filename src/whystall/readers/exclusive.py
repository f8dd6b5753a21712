"""Turns inclusive values into exclusive ones, for formats that store only the former."""

import numpy as np

from whystall.profile import ROOT, Contexts
from whystall.profile.arrays import Floats, Ints, sum_by

DOUBLE_PRECISION = 1e-13
"""Adding up thousands of doubles can lose this share of their sum."""

_ABSENT = -1


class Exclusive:
    """Subtracts each context's children from it.

    One of these serves all tracks, so that a track's cost grows with its values and not with the tree.
    """

    def __init__(self, tree: Contexts, precision: float) -> None:
        self._tree, self._precision = tree, precision
        self._row_of_context = np.full(len(tree), _ABSENT)

    def __call__(self, contexts: Ints, inclusive: Floats) -> tuple[Ints, Floats]:
        """Give the contexts whose exclusive value is more than a rounding error, and those values."""
        # The values without a parent are summed in one more row, which is dropped.
        no_parent = self._row_of_context[ROOT] = len(contexts)
        self._row_of_context[contexts] = np.arange(len(contexts))
        parent_rows = self._row_of_context.take(self._tree.parent.take(contexts))
        # Where a context has no value, its children's count against the next one up.
        if _ABSENT in parent_rows:
            parent_rows = self._row_of_context[_nearest_ancestors(self._tree, contexts)]
        parent_rows[contexts == ROOT] = no_parent
        self._row_of_context[contexts] = _ABSENT
        exclusive = inclusive - sum_by(parent_rows, inclusive, no_parent + 1)[:no_parent]
        # Indexing by a mask is several times slower where its pattern is irregular.
        kept = np.flatnonzero(np.abs(exclusive) > self._precision * np.abs(inclusive))
        return contexts[kept], exclusive[kept]


def _nearest_ancestors(tree: Contexts, contexts: Ints) -> Ints:
    """Find for each context the closest of the others that it lies under, or else the root."""
    starts, inverse = np.unique(contexts, return_inverse=True)
    depth = np.arange(len(starts)) - np.searchsorted(np.sort(tree.end[starts]), starts, "right")
    # In depth-first order, that is the last one before it on the level above.
    keys = np.sort(depth * len(tree) + starts)
    above = keys[np.searchsorted(keys, (depth - 1) * len(tree) + starts) - 1] % len(tree)
    return np.where(depth > 0, above, ROOT)[inverse]
