"""The terms of a kernel, for each of its lines."""

import numpy as np

from whystall.analysis.kernel.quantities import Quantities
from whystall.analysis.lines import LineIndex, Lines
from whystall.profile import ROOT, Entries
from whystall.profile.arrays import Floats, Ints

_ALL_ON_THE_ROOT = Entries(np.array([0]), np.array([ROOT]), np.array([1.0]))


class LineTable(Lines):
    """A kernel's lines. Calling it with a term gives a value for each line."""

    def __init__(self, index: LineIndex, quantities: Quantities, line_metrics: list[str], also: Ints) -> None:
        """A line has a row if it has any of the metrics, or one of the contexts in `also`."""
        self._quantities = quantities
        self._columns: dict[str, Floats] = {}
        placed = [name for name in line_metrics if (quantities.entries(name).context != ROOT).any()]
        self.metric = placed[0] if placed else None
        """What the shares are of. None if the input places nothing, and there is just one row."""
        main = quantities.entries(placed[0]) if placed else _ALL_ON_THE_ROOT
        self._placed_tracks = np.unique(main.track[main.context != ROOT])
        others = [quantities.entries(name).context for name in placed[1:]]
        free = np.concatenate([*others, also])
        super().__init__(index, np.append(main.context, free), np.pad(main.value, (0, len(free))))

    def __call__(self, name: str) -> Floats:
        """Missing on all lines if a track has the term only as a total, or not at all."""
        if name not in self._columns:
            entries = self._quantities.entries(name)
            totals = self._quantities.on_tracks(name, self._placed_tracks)
            is_placed = np.isin(self._placed_tracks, entries.track[entries.context != ROOT])
            is_known = (
                (is_placed | (totals == 0)).all() if self.metric else self._quantities.combined(name) >= 0
            )
            self._columns[name] = self.add_up(entries.context, entries.value) + (0 if is_known else np.nan)
        return self._columns[name]
