"""How each row of the page's views is spread over the ranks, the nodes or the threads.

Every row has its least, mean and most, and the member with the most. The largest rows also have a sorted
curve. With few members that has them all. With many it has the first few and then evenly spaced ones, so its
size does not grow with the run.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from whystall.analysis.page.results import Curve, Spread, ViewSpread
from whystall.analysis.scan import Scanner
from whystall.analysis.selection import distinct_labels
from whystall.analysis.views.layout import NO_CONTEXTS, Layout, LayoutRow
from whystall.profile.arrays import Floats, Ints

MAX_POINTS = 128
_FIRST_POINTS = 16
# The curves of one kind of member have this many points in the page, and take this many numbers to make.
_MAX_POINTS_IN_PAGE, _MAX_CELLS = 120_000, 20_000_000


class JoinedViews:
    """The rows of all views one after another, so that one pass over the members serves them all.

    Most rows of the callers view stand for the same calls as another row, and are computed only once.
    """

    def __init__(self, layouts: Mapping[str, Layout]) -> None:
        self.rows_of_view: dict[str, slice] = {}
        distinct, numbers = dict[object, tuple[int, LayoutRow]](), list[int]()
        for view, layout in layouts.items():
            self.rows_of_view[view] = slice(len(numbers), len(numbers) + len(layout.rows))
            for row in layout.rows:
                key = (
                    row.subtrees.tobytes(),
                    row.without_subtrees.tobytes(),
                    row.folded,
                    row.call_site is None,
                )
                numbers.append(distinct.setdefault(key, (len(distinct), row))[0])
        self.distinct = Layout([row for _, row in distinct.values()], NO_CONTEXTS)
        """This gives only inclusive values."""
        self.distinct_row = np.array(numbers, np.int64)
        self.is_known = ~np.concatenate([layout.lacks_inclusive for layout in layouts.values()])


def spread_over(
    members: Scanner,
    noun: str,
    metric: str,
    joined: JoinedViews,
    scale: float,
    *,
    is_in_tables: bool,
) -> Spread:
    """`members` has one track for each.

    If the views' own statistics are across these members, the least, mean and most are not given twice.
    """
    tracks = members.measured(metric)
    layout, distinct_row, is_known = joined.distinct, joined.distinct_row, joined.is_known
    mean = layout.inclusive(members.costs(metric))[distinct_row] / len(tracks)
    positions = _positions(len(tracks))
    room = min(_MAX_POINTS_IN_PAGE // len(positions), _MAX_CELLS // len(tracks), int(is_known.sum()))
    largest = np.sort(np.argsort(-np.where(is_known, mean, -np.inf), kind="stable")[:room])
    whole, curve_of = np.unique(distinct_row[largest], return_inverse=True)
    extremes = members.extremes(metric, layout.inclusive, layout.cells, whole)
    least, most, top = (column[distinct_row] for column in (extremes.min, extremes.max, extremes.top))

    order = np.argsort(-extremes.values, axis=1, kind="stable")[:, positions]
    values = rounded(np.take_along_axis(extremes.values, order, axis=1) * scale)[curve_of]
    # Only members that the page mentions need their names in it.
    named = np.unique(np.concatenate([top, order.ravel()]))
    top, order = np.searchsorted(named, top), np.searchsorted(named, order)[curve_of]
    names = distinct_labels([members.profile.tracks.labels[track] for track in tracks.tolist()])
    columns = {} if is_in_tables else {"min": least, "mean": mean, "max": most}
    columns = {name: rounded(np.where(is_known, each * scale, np.nan)) for name, each in columns.items()}

    views = {}
    for view, own in joined.rows_of_view.items():
        with_curve = np.flatnonzero((own.start <= largest) & (largest < own.stop)).tolist()
        curves = {
            largest.item(n) - own.start: Curve(values[n].tolist(), order[n].tolist()) for n in with_curve
        }
        statistics = {name: each[own].tolist() for name, each in columns.items()}
        views[view] = ViewSpread(statistics, top[own].tolist(), curves)
    return Spread(noun, len(tracks), [names[member] for member in named.tolist()], positions.tolist(), views)


def _positions(count: int) -> Ints:
    if count <= MAX_POINTS:
        return np.arange(count)
    later = np.linspace(_FIRST_POINTS, count - 1, MAX_POINTS - _FIRST_POINTS)
    return np.append(np.arange(_FIRST_POINTS), np.rint(later).astype(np.int64))


def rounded(values: Floats | Sequence[float], spare_digits: int = 0) -> Floats:
    """Round to four figures or to a whole number, as the page does. More digits would only add size."""
    values = np.asarray(values, np.float64)
    size = np.abs(np.nan_to_num(values, nan=1.0))
    digits = np.where((size >= 1e3) & (size < 1e7), 0, 3 - np.floor(np.log10(np.maximum(size, 1e-290))))
    digits += spare_digits
    # A power of ten is exact only if it is whole, so each case uses the operation that keeps it so.
    power = 10.0 ** np.abs(digits)
    return np.where(digits >= 0, np.rint(values * power) / power, np.rint(values / power) * power)
