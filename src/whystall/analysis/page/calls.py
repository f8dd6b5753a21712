"""Builds the page's three views of a subject's calls, as columns that stay small in the page."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress, count

import numpy as np

from whystall.analysis.metrics import seconds_in
from whystall.analysis.page.results import Calls, CallTable, Edges
from whystall.analysis.page.spreads import JoinedViews, rounded, spread_over
from whystall.analysis.scan import Costs, Scanner
from whystall.analysis.views.call_trees import callers, top_down
from whystall.analysis.views.flat import flat
from whystall.analysis.views.layout import Layout, TreeLimits
from whystall.analysis.views.view import Definitions, RowValues
from whystall.profile import ROOT, Column, Contexts
from whystall.profile.arrays import Floats, Ints, Mask, stable_order, sum_by
from whystall.symbols.names import short_name

MAX_CALLS = 200_000
MAX_FUNCTIONS = 50_000
MAX_EDGES = 200_000
# In full the callers view has a row for each call and each of its ancestors.
_MAX_CALLS_FOR_ALL_CALLERS, _MIN_CALLER_SHARE = 1000, 0.001
_STATISTICS = ("min", "mean", "max", "stddev", "cv")
# The page divides these values by the total, and must show the share that `top` does.
_SPARE_DIGITS = 5
_CLONE = re.compile(r"\[clone (\.(?!_omp_fn)[^\]]+)\]")
_SECONDS_BY_UNIT = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}


def list_calls(scanner: Scanner, metric: str, populations: Mapping[str, Scanner]) -> Calls | None:
    """Build the three views, or return None if all the cost lies in one call.

    Sums are over the tracks of `scanner`. Each population has a track for each of its members, and its key is
    their plural noun. Statistics are across the first.
    """
    profile, costs = scanner.profile, scanner.costs(metric)
    call_costs = costs.inclusive[profile.contexts.is_frame & (costs.inclusive != 0)]
    total = scanner.total(metric)
    if len(call_costs) < 2 or not total > 0:
        return None
    unit, scale = _shown_unit(profile.metrics[profile.parts_of(metric)[0]].unit, total)
    populations = {noun: each for noun, each in populations.items() if _has_several(each, metric)}
    builder = _TableBuilder(scanner, metric, scale)
    function_costs = scanner.function_costs(metric)
    functions = _flat(profile.contexts, function_costs)
    layouts = {
        "top-down": _top_down(profile.contexts, costs, call_costs),
        "callers": _callers(profile.contexts, function_costs, len(call_costs), functions[0]),
        "flat": functions,
    }
    statistics, spreads = defaultdict[str, dict[str, list[float]]](dict), []
    if populations:
        joined = JoinedViews({name: layout for name, (layout, _) in layouts.items()})
        statistics |= _statistics(next(iter(populations.values())), metric, joined, scale)
        spreads = [
            spread_over(each, noun, metric, joined, scale, is_in_tables=number == 0)
            for number, (noun, each) in enumerate(populations.items())
            if not profile.summary
        ]
    views = {
        name: builder.table(*each, statistics[name], is_top_down=name == "top-down")
        for name, each in layouts.items()
    }
    edges, strings = builder.edges(), list(builder.strings)
    names = sorted({name for table in views.values() for name in table.name})
    return Calls(
        metric=metric,
        unit=unit,
        total=total * scale,
        spreads=spreads,
        edges=edges,
        strings=strings,
        short_names={n: short for n in names if (short := shortened(strings[n])) != strings[n]},
        views=views,
        hot_path=_hot_path(views["top-down"]),
    )


def _has_several(population: Scanner, metric: str) -> bool:
    summary = population.profile.summary
    return summary.sources != 1 if summary else len(population.measured(metric)) > 1


def shortened(name: str) -> str:
    """Shorten a signature. A name in brackets, such as "(no calling context)", is not a signature."""
    if name[:1] in "<([" and "::" not in name:
        return name
    # The page lists a compiler's copies of one function side by side.
    return short_name(name) + "".join(_CLONE.findall(name))


def _shown_unit(unit: str, total: float) -> tuple[str, float]:
    """Choose the unit that suits the total of a time, and return the factor that converts to it."""
    seconds = seconds_in(unit)
    if seconds is None or seconds == 1:
        return unit, 1
    shown = next((name for name, size in _SECONDS_BY_UNIT.items() if total * seconds >= size), "ns")
    return shown, seconds / _SECONDS_BY_UNIT[shown]


def _hot_path(table: CallTable) -> list[int]:
    """Follow the largest child, which is the next row, while it costs more than its parent itself does."""
    path = [0]
    for row in range(1, len(table.depth)):
        if table.depth[row] != row or table.inclusive[row] <= table.exclusive[row - 1]:
            break
        path.append(row)
    return path


# ---- Each view's layout, and a note on what was pruned from it


def _top_down(contexts: Contexts, costs: Costs, call_costs: Floats) -> tuple[Layout, str | None]:
    limits, note = TreeLimits(), None
    if len(call_costs) > MAX_CALLS:
        # Most calls of a large profile have one sample each. Of those, the outermost are kept.
        limits = TreeLimits(min_weight=float(np.sort(call_costs)[-MAX_CALLS]), max_rows=MAX_CALLS)
        note = (
            f"Of {len(call_costs):,} calls, about the largest {MAX_CALLS:,} are listed. "
            "The others count in their callers, so totals are whole."
        )
    return top_down(contexts, costs, limits, None, with_lines=False), note


def _callers(
    contexts: Contexts, costs: Costs, call_count: int, functions: Layout
) -> tuple[Layout, str | None]:
    """Every function of the flat view has a row, but only the large ones have their callers under them."""
    min_cost = _MIN_CALLER_SHARE * costs.inclusive[ROOT] if call_count > _MAX_CALLS_FOR_ALL_CALLERS else 0
    # Functions that are asked for rank by inclusive cost, so one such as MPI_Allreduce is not folded.
    is_large = (np.abs(functions.inclusive(costs)) >= min_cost) & ~functions.lacks_inclusive
    wanted = np.zeros(len(contexts), dtype=bool)
    for row in compress(functions.rows, is_large):
        wanted[contexts.frame_of[row.members]] = True
    layout, is_pruned = callers(contexts, costs, TreeLimits(min_weight=min_cost), wanted)
    small = [replace(row, depth=0, is_cut=not row.folded) for row in compress(functions.rows, ~is_large)]
    note = "Only the larger rows open. Choose any other to see its direct callers."
    return Layout([*layout.rows, *small], layout.owner), note if min_cost or is_pruned else None


def _flat(contexts: Contexts, costs: Costs) -> tuple[Layout, str | None]:
    layout = flat(contexts, costs, "function")
    note = f"Functions after the largest {MAX_FUNCTIONS:,} are summed in one row."
    shown = layout.largest_first(layout.exclusive(costs), layout.inclusive(costs), MAX_FUNCTIONS)
    return shown, note if len(layout.rows) > MAX_FUNCTIONS else None


class _TableBuilder:
    """Gives layouts their values. All its tables index one list of strings."""

    def __init__(self, scanner: Scanner, metric: str, scale: float) -> None:
        self._scanner, self._metric, self._scale = scanner, metric, scale
        self.strings = defaultdict[str, int](count().__next__)

    def table(
        self, layout: Layout, note: str | None, statistics: dict[str, list[float]], *, is_top_down: bool
    ) -> CallTable:
        contexts, costs = self._scanner.profile.contexts, self._scanner.costs(self._metric)
        values = RowValues(self._scanner, layout, Definitions(self._scanner.profile, self._metric, {}))
        # The flame graph draws the top-down view, whose rows must fit into the total.
        sums = layout.inclusive(costs) if is_top_down else values.for_each_row(Column(self._metric))
        inclusive = np.where(layout.lacks_inclusive, np.nan, sums * self._scale)
        # A row under another is placed where its call was made, and any other where it is defined.
        places = [
            contexts.call_site(row.call_site)
            if row.depth and row.call_site is not None
            else (row.label.file, row.label.line)
            for row in layout.rows
        ]
        return CallTable(
            name=[self.strings[row.label.name] for row in layout.rows],
            file=[self.strings[file or ""] for file, _ in places],
            line=[line or 0 for _, line in places],
            depth=[row.depth or 0 for row in layout.rows],
            inclusive=rounded(inclusive, _SPARE_DIGITS).tolist(),
            exclusive=rounded(layout.exclusive(costs) * self._scale, _SPARE_DIGITS).tolist(),
            folded=[n for n, row in enumerate(layout.rows) if row.folded],
            estimated=np.flatnonzero(layout.estimated_paths(contexts, is_top_down=is_top_down)).tolist(),
            statistics=statistics,
            cut=[n for n, row in enumerate(layout.rows) if row.is_cut],
            note=note,
        )

    def edges(self) -> Edges:
        contexts, inclusive = self._scanner.profile.contexts, self._scanner.costs(self._metric).inclusive
        callers = contexts.frame_of[contexts.parent]
        frames = np.flatnonzero(contexts.is_frame & (inclusive != 0))
        keys = contexts.function[callers[frames]] << 32 | contexts.function[frames]
        distinct, edge = np.unique(keys, return_inverse=True)
        of_callee, of_caller = (
            sum_by(edge, inclusive[frames] * _is_outermost(contexts, frames, groups), len(distinct))
            * self._scale
            for groups in (contexts.function[frames], edge)
        )
        kept = np.argsort(-np.where(distinct >> 32 > 0, of_caller, -np.inf), kind="stable")
        kept = kept[: min(MAX_EDGES, np.count_nonzero(distinct >> 32))]
        caller, callee = (
            [self.strings[contexts.strings[name]] for name in names.tolist()]
            for names in (distinct[kept] >> 32, distinct[kept] & 0xFFFF_FFFF)
        )
        return Edges(caller, callee, rounded(of_callee[kept]).tolist(), rounded(of_caller[kept]).tolist())


def _statistics(
    population: Scanner, metric: str, joined: JoinedViews, scale: float
) -> dict[str, dict[str, list[float]]]:
    """Give each view's statistics. One that is unknown for all of a view's rows is left out."""
    values = RowValues(population, joined.distinct, Definitions(population.profile, metric, {}))
    columns = {name: values.statistics(metric)[name][joined.distinct_row] for name in _STATISTICS}
    factor = np.where(joined.is_known, 1, np.nan)
    return {
        view: {
            name: rounded(column[rows] * factor[rows] * (1 if name == "cv" else scale)).tolist()
            for name, column in columns.items()
            if not np.isnan(column[rows]).all()
        }
        for view, rows in joined.rows_of_view.items()
    }


def _is_outermost(contexts: Contexts, frames: Ints, groups: Ints) -> Mask:
    """Tell which of the frames, in rising order, lie under no other of their group."""
    order = stable_order(groups)
    # Each group is shifted to a range of its own, so that one running maximum serves them all.
    shift = groups[order] * (len(contexts) + 1)
    covered_to = np.maximum.accumulate(np.append(0, contexts.end[frames[order]] + shift))[:-1]
    is_outermost = np.zeros(len(frames), dtype=bool)
    is_outermost[order] = frames[order] + shift >= covered_to
    return is_outermost
