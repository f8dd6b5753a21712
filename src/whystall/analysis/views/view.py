"""Builds what `top` and `tree` show: lays out the rows, and then gives them values and statistics."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Literal

import numpy as np

from whystall.analysis.metrics import find_column, main_metric
from whystall.analysis.scan import Costs, Scanner, Workers
from whystall.analysis.selection import matches, merge_tracks, select, select_tracks
from whystall.analysis.statistics import Accumulators
from whystall.analysis.views.call_trees import callers, top_down
from whystall.analysis.views.flat import flat
from whystall.analysis.views.layout import Layout, TreeLimits
from whystall.analysis.views.results import MetricName, Row, Statistics, View
from whystall.errors import ChoiceError, FormulaError, WhystallError
from whystall.formulas import Formula
from whystall.profile import ROOT, Column, Contexts, Profile, ProfileWarning, Summary
from whystall.profile.arrays import Floats, Mask, optional, optionals, whole
from whystall.profile.launch_sums import sums_of

_TOTAL = "total"
"""As the part of a Column, this is the metric's value for the whole profile."""
_MAX_FORMULA_NESTING = 20
# An inclusive value that may lack a larger part of itself is unknown.
_MAX_UNPLACED_PART = 0.01
# A track with a smaller part of the busiest one's cost is idle, and this share of such tracks is many.
_MAX_COST_OF_IDLE_TRACK, _MIN_SHARE_OF_IDLE_TRACKS = 0.02, 0.1


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of `top` and `tree`."""

    view: Literal["flat", "top-down", "callers"] = "flat"
    by: str = "function"
    metric: str | None = None
    derive: Mapping[str, str] = field(default_factory=dict)
    stats: bool = False
    focus: str | None = None
    limit: int | None = None
    depth: int | None = None
    hot: bool = False
    with_lines: bool = False
    min_share: float = 0
    """In a tree, rows with less of the total go into the row for the rest."""


def view_profile(
    profile: Profile,
    request: Request,
    *,
    tracks: Sequence[str] = (),
    per: str | None = None,
    kernel: str | None = None,
    launch: int | None = None,
    workers: Workers | None = None,
) -> View:
    """Choose the tracks, and build their view. `tracks` are conditions on labels, such as "rank=0-3"."""
    selected = select_tracks(profile, tracks)
    if kernel is not None or launch is not None:
        subjects = select(profile, kernel, launch)
        selected = np.intersect1d(selected, np.concatenate([subject.tracks for subject in subjects]))
        selected = np.union1d(selected, sums_of(profile.tracks, selected))
        if subjects[0].roots is not None and request.focus is None:
            request = replace(request, focus=kernel)
    if per is not None:
        profile = merge_tracks(profile, selected, per)
        selected = np.arange(len(profile.tracks))
    return build_view(Scanner(profile, selected, workers), request)


def build_view(scanner: Scanner, request: Request) -> View:
    profile = scanner.profile
    metric = request.metric or main_metric(profile)
    metric = metric if metric in request.derive else find_column(profile, metric).metric
    definitions = Definitions(profile, metric, {name: Formula(text) for name, text in request.derive.items()})
    operands = definitions.operands(metric)
    for name in request.derive:
        definitions.operands(name)  # A wrong name fails now, and not after a long scan.
    is_additive = operands == [metric]
    if request.stats and not is_additive:
        raise WhystallError(
            f"'{metric}' is a formula of sums over tracks, so it has no statistics across them"
        )

    # A formula has a row wherever any of its operands has a value.
    costs_of = scanner.costs if request.view == "top-down" else scanner.function_costs
    parts = [costs_of(operand) for operand in operands or [main_metric(profile)]]
    costs = Costs(*(reduce(np.add, values) for values in zip(*parts, strict=True)))
    # A formula's rows can be ranked only once all of them have their values.
    is_ranked = is_additive and bool(request.limit)
    layout, is_pruned = _lay_out(profile.contexts, costs, request, is_ranked=is_ranked)
    if request.view == "flat" and not is_ranked:
        exclusive = RowValues(scanner, layout, definitions).for_each_row(Column(metric, "exclusive"))
        layout = layout.largest_first(exclusive, layout.inclusive(costs), request.limit)

    values = RowValues(scanner, layout, definitions)
    rows = list(_rows(profile.contexts, layout, values, metric, request))
    warnings = [*profile.warnings, *_warnings(costs, is_pruned=is_pruned)]
    return View(
        warnings=[*warnings, *_idle_tracks(scanner, metric)] if request.stats else warnings,
        view=request.by if request.view == "flat" else request.view,
        metric=MetricName(metric, profile.metrics[profile.parts_of(metric)[0]].unit if is_additive else ""),
        is_additive=is_additive,
        total=optional(values.total(metric)),
        tracks=profile.summary.sources if profile.summary else len(scanner.tracks),
        rows=rows,
    )


def _lay_out(contexts: Contexts, costs: Costs, request: Request, *, is_ranked: bool) -> tuple[Layout, bool]:
    wanted = None if request.focus is None else _matching_frames(contexts, request.focus)
    focus = None if wanted is None else contexts.outermost(np.flatnonzero(wanted))
    if request.view == "flat":
        return flat(contexts, costs, request.by, focus, request.limit if is_ranked else None), False
    total = costs.inclusive[ROOT] if focus is None else costs.inclusive[focus].sum()
    limits = TreeLimits(request.limit or None, request.depth, request.min_share * total, request.hot)
    if request.view == "callers":
        return callers(contexts, costs, limits, wanted)
    return top_down(contexts, costs, limits, focus, with_lines=request.with_lines), False


def _matching_frames(contexts: Contexts, pattern: str) -> Mask:
    names = {n: contexts.strings[n] for n in np.unique(contexts.function[contexts.is_frame]).tolist()}
    functions = [function for function, name in names.items() if matches(pattern, name)]
    if not functions:
        raise ChoiceError(f"no function matches '{pattern}'", names.values())
    return contexts.is_frame & np.isin(contexts.function, functions)


def _rows(
    contexts: Contexts, layout: Layout, values: "RowValues", metric: str, request: Request
) -> Iterator[Row]:
    lacks_inclusive = layout.lacks_inclusive

    def where_known(column: Floats) -> list[float | None]:
        return optionals(np.where(lacks_inclusive, np.nan, column))

    exclusive = optionals(values.for_each_row(Column(metric, "exclusive")))
    inclusive = where_known(values.for_each_row(Column(metric)))
    derived = {name: where_known(values.for_each_row(Column(name))) for name in request.derive}
    statistics = _statistics(values.statistics(metric), lacks_inclusive) if request.stats else None
    is_estimated = layout.estimated_paths(contexts, is_top_down=request.view == "top-down")
    for n, row in enumerate(layout.rows):
        call_file, call_line = (None, None) if row.call_site is None else contexts.call_site(row.call_site)
        yield Row(
            name=row.label.name,
            file=row.label.file,
            line=row.label.line,
            module=row.label.module,
            inclusive=inclusive[n],
            exclusive=exclusive[n],
            depth=row.depth,
            call_file=call_file,
            call_line=call_line,
            stats=statistics[n] if statistics else None,
            derived={name: column[n] for name, column in derived.items()} or None,
            folded=row.folded,
            is_cut=row.is_cut,
            is_estimated=is_estimated[n],
        )


def _statistics(columns: Mapping[str, Floats], is_unknown: Mask) -> list[Statistics]:
    *figures, n, nonzero = (
        np.where(is_unknown, np.nan, columns[name]) for name in Statistics.__struct_fields__
    )
    counts = (map(whole, column.tolist()) for column in (n, nonzero))
    return list(map(Statistics, *map(optionals, figures), *counts))


def _warnings(costs: Costs, *, is_pruned: bool) -> Iterator[ProfileWarning]:
    if negative := int((costs.exclusive < 0).sum()):
        message = f"{negative:,} contexts have a negative cost, which is counted as it is."
        yield ProfileWarning("impossible-values", message)
    if is_pruned:
        message = "Only the largest rows are expanded. Narrow it with `--focus REGEX` or `--depth N`."
        yield ProfileWarning("pruned", message)


def _idle_tracks(scanner: Scanner, metric: str) -> Iterator[ProfileWarning]:
    """Point to `--per` if the statistics count many threads that do next to nothing."""
    # Launches have no such threads, and tracks that `--per` summed have no subjects.
    if not any(each.kind == "program" and each.has_parallel_tracks for each in scanner.profile.subjects):
        return
    if scanner.profile.summary or len(measured := scanner.measured(metric)) < 2:
        return
    totals = scanner.track_totals(metric)[np.searchsorted(scanner.tracks, measured)]
    idle_count = np.count_nonzero(totals < _MAX_COST_OF_IDLE_TRACK * totals.max())
    if idle_count < max(_MIN_SHARE_OF_IDLE_TRACKS * len(totals), 2):
        return
    ranks = {labels.get("rank") for labels in scanner.labels}
    if 1 < len(ranks) < len(totals):
        advice = "For statistics across ranks, add `--per rank`."
    else:
        advice = "Sum them by a label with `--per LABEL`, or choose some with `--tracks LABEL=VALUES`."
    message = f"{idle_count:,} of the {len(totals):,} tracks are nearly idle, and count in the statistics."
    yield ProfileWarning("idle-tracks", f"{message} {advice}")


# ---- The values of the rows


class Definitions:
    """Says what the names in a formula mean: the user's formulas, the input's own, and its columns."""

    def __init__(self, profile: Profile, shown_metric: str, user_formulas: Mapping[str, Formula]) -> None:
        self._profile, self._shown_metric, self._user_formulas = profile, shown_metric, user_formulas
        self._operands: dict[str, list[str]] = {}

    def column(self, name: str) -> Column:
        if name == "$$":
            return Column(self._shown_metric)
        if name in self._user_formulas:
            return Column(name)
        if name[0] == "@" and name[1:].isdecimal():
            return find_column(self._profile, f"${name[1:]}")._replace(part=_TOTAL)
        return find_column(self._profile, name)

    def formula(self, metric: str) -> Formula | None:
        text = self._profile.derived.get(metric)
        return self._user_formulas.get(metric) or (Formula(text) if text else None)

    def operands(self, metric: str, depth: int = 0) -> list[str]:
        """List the recorded metrics that a metric is computed from. An unknown name raises an error."""
        if metric not in self._operands:
            self._operands[metric] = list(dict.fromkeys(self._find_operands(metric, depth)))
        return self._operands[metric]

    def _find_operands(self, metric: str, depth: int) -> Iterator[str]:
        if not (formula := self.formula(metric)):
            yield metric
        elif depth > _MAX_FORMULA_NESTING:
            raise FormulaError(f"the formula of '{metric}' refers to itself")
        else:
            for name in sorted(formula.names):
                yield from self.operands(self.column(name).metric, depth + 1)


class RowValues:
    """Evaluates columns for a layout's rows. A formula uses each row's sums, and is never summed itself."""

    def __init__(self, scanner: Scanner, layout: Layout, definitions: Definitions) -> None:
        self._scanner, self._layout, self._definitions = scanner, layout, definitions
        self._values: dict[Column, Floats] = {}
        self._statistics: dict[str, dict[str, Floats]] = {}

    def for_each_row(self, column: Column) -> Floats:
        return np.broadcast_to(self._value(column), len(self._layout.rows))

    def total(self, metric: str) -> float:
        return float(self._value(Column(metric, _TOTAL)))

    def statistics(self, metric: str) -> dict[str, Floats]:
        if metric not in self._statistics:
            if summary := self._scanner.profile.summary:
                accumulators = self._accumulators_from(summary, metric)
            else:
                accumulators = self._scanner.accumulate(metric, self._layout.inclusive, self._layout.cells)
            self._statistics[metric] = accumulators.finalize()
            if metric in self._scanner.profile.unplaced_callees:
                # The accumulators have seen only what lies in the tree.
                factor = np.where(self._unplaced_callees(metric) == 0, 1, np.nan)
                columns = self._statistics[metric]
                columns |= {name: column * factor for name, column in columns.items() if name != "n"}
        return self._statistics[metric]

    def _value(self, column: Column) -> Floats:
        """The result has a value for each row, unless it is a total or a constant."""
        if column not in self._values:
            formula = self._definitions.formula(column.metric)
            self._values[column] = self._derived(formula, column.part) if formula else self._recorded(*column)
        return self._values[column]

    def _derived(self, formula: Formula, part: str) -> Floats:
        def lookup(name: str) -> Floats:
            operand = self._definitions.column(name)
            if part == _TOTAL and operand.part not in ("inclusive", _TOTAL):
                # The rows' exclusive values add up to the total, but their statistics have none.
                is_sum = operand.part in ("exclusive", "sum")
                return self._value(operand._replace(part=_TOTAL)) if is_sum else np.asarray(np.nan)
            return self._value(operand._replace(part=part) if operand.part == "inclusive" else operand)

        return formula.evaluate(lookup)

    def _recorded(self, metric: str, part: str) -> Floats:
        if part not in (_TOTAL, "inclusive", "exclusive"):
            return self.statistics(metric)[part]
        if not len(self._scanner.measured(metric)):
            return np.asarray(np.nan)
        costs = self._scanner.costs(metric)
        if part == _TOTAL:
            return np.asarray(costs.inclusive[ROOT])
        if part == "exclusive":
            return self._layout.exclusive(costs)
        return self._layout.inclusive(costs) + self._unplaced_callees(metric)

    def _unplaced_callees(self, metric: str) -> Floats:
        """Give what each row's stated inclusive value has beyond the tree, or NaN if that is not known."""
        profile, by_row = self._scanner.profile, np.zeros(len(self._layout.rows))
        if metric not in profile.unplaced_callees:
            return by_row
        unplaced, in_tree = self._scanner.unplaced_callees(metric), self._scanner.costs(metric).inclusive
        for n, row in enumerate(self._layout.rows):
            amount = 0 if row.folded else unplaced[row.subtrees].sum()
            if row.call_site is not None and np.isnan(amount):
                continue  # A row of the top-down view stands for its own path, whose cost is known.
            if len(set(profile.contexts.function[row.subtrees].tolist())) == 1:
                by_row[n] = amount
            elif not amount <= _MAX_UNPLACED_PART * in_tree[row.subtrees].sum():
                # The functions of a module may call each other, so their amounts do not add up.
                by_row[n] = np.nan
        return by_row

    def _accumulators_from(self, summary: Summary, metric: str) -> Accumulators:
        """Sums stay exact, but the spread of merged contexts cannot be had from the spread of each."""
        sums, rows = self.for_each_row(Column(metric)), self._layout.rows
        if summary.sources == 1:
            return Accumulators.of(sums[:, np.newaxis])
        minimum = maximum = m2 = unknown = np.full(len(rows), np.nan)
        if spread := summary.spreads.get(metric):
            is_single = np.array([len(r.subtrees) == 1 and not len(r.without_subtrees) for r in rows], bool)
            first = np.array([r.subtrees[0] if len(r.subtrees) else ROOT for r in rows], np.int64)
            minimum, maximum, m2 = (np.where(is_single, column[first], np.nan) for column in spread)
        return Accumulators(summary.sources or np.nan, sums, minimum, maximum, m2, nonzero=unknown)
