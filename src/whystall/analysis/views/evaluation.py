"""Gives a view's rows their values: of metrics, of formulas, and across tracks."""

from collections.abc import Iterator, Mapping

import numpy as np

from whystall.analysis.scan import Scanner
from whystall.analysis.statistics import Accumulators
from whystall.analysis.views.layout import Layout
from whystall.analysis.views.metrics import find_column
from whystall.errors import FormulaError
from whystall.formulas import Formula
from whystall.profile import ROOT, Column, Profile, Summary
from whystall.profile.arrays import Floats

TOTAL = "total"
_DEEPEST_DEFINITION = 20


class Definitions:
    """What the names in formulas mean: the user's own, the input's derived metrics, and its columns."""

    def __init__(self, profile: Profile, shown: str, users: Mapping[str, Formula]) -> None:
        self._profile, self._shown, self._users = profile, shown, users
        self._operands: dict[str, list[str]] = {}

    def column(self, name: str) -> Column:
        if name == "$$":
            return Column(self._shown)
        if name in self._users:
            return Column(name)
        if name[0] == "@" and name[1:].isdecimal():
            return find_column(self._profile, f"${name[1:]}")._replace(part=TOTAL)
        return find_column(self._profile, name)

    def formula(self, metric: str) -> Formula | None:
        text = self._profile.derived.get(metric)
        return self._users.get(metric) or (Formula(text) if text else None)

    def operands(self, metric: str, depth: int = 0) -> list[str]:
        """The recorded metrics that it comes from. Raises if a name is unknown."""
        if metric not in self._operands:
            self._operands[metric] = list(dict.fromkeys(self._find_operands(metric, depth)))
        return self._operands[metric]

    def _find_operands(self, metric: str, depth: int) -> Iterator[str]:
        if not (formula := self.formula(metric)):
            yield metric
        elif depth > _DEEPEST_DEFINITION:
            raise FormulaError(f"the formula of '{metric}' refers to itself")
        else:
            for name in sorted(formula.names):
                yield from self.operands(self.column(name).metric, depth + 1)


class Evaluation:
    """A ratio is computed from each row's summed parts, never summed itself."""

    def __init__(self, scanner: Scanner, layout: Layout, definitions: Definitions) -> None:
        self._scanner, self._layout, self._definitions = scanner, layout, definitions
        self._values: dict[Column, Floats] = {}
        self._statistics: dict[str, dict[str, Floats]] = {}

    def values(self, column: Column) -> Floats:
        """One for each row, or a single one for the total."""
        if column not in self._values:
            self._values[column] = self._evaluate(*column)
        return self._values[column]

    def statistics(self, metric: str) -> dict[str, Floats]:
        if metric not in self._statistics:
            summary, layout = self._scanner.profile.summary, self._layout
            if summary:
                accumulators = self._of_summary(metric, summary)
            else:
                accumulators = self._scanner.accumulate(metric, layout.inclusive, layout.cells)
            self._statistics[metric] = accumulators.finalize()
        return self._statistics[metric]

    def _evaluate(self, metric: str, part: str) -> Floats:
        if formula := self._definitions.formula(metric):

            def lookup(name: str) -> Floats:
                column = self._definitions.column(name)
                if part == TOTAL and column.part not in ("inclusive", TOTAL):
                    # All rows' own values add up to the total, but their statistics have none.
                    is_sum = column.part in ("exclusive", "sum")
                    return self.values(column._replace(part=TOTAL)) if is_sum else np.asarray(np.nan)
                return self.values(column._replace(part=part) if column.part == "inclusive" else column)

            return formula.evaluate(lookup)
        costs = self._scanner.costs(metric)
        unknown = 0 if len(self._scanner.measured(metric)) else np.nan
        if part == TOTAL:
            return np.asarray(costs.inclusive[ROOT] + unknown)
        if part == "inclusive":
            return self._layout.inclusive(costs) + unknown
        if part == "exclusive":
            return self._layout.exclusive(costs) + unknown
        return self.statistics(metric)[part]

    def _of_summary(self, metric: str, summary: Summary) -> Accumulators:
        """Sums stay exact, but the spread of merged contexts cannot be had from the spread of each."""
        sums, drafts = self.values(Column(metric)), self._layout.drafts
        if summary.sources == 1:
            return Accumulators.of(sums[:, np.newaxis])
        unknown = np.full(len(drafts), np.nan)
        least, most, m2 = unknown, unknown, unknown
        if spread := summary.spreads.get(metric):
            is_single = np.array([len(d.subtrees) == 1 and not len(d.singles) for d in drafts], dtype=bool)
            first = np.array([d.subtrees[0] if len(d.subtrees) else ROOT for d in drafts], dtype=np.int64)
            least, most, m2 = (np.where(is_single, column[first], np.nan) for column in spread)
        return Accumulators(summary.sources or np.nan, sums, least, most, m2, unknown)
