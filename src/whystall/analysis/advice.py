"""Evaluates the rules on a subject's evidence, words their findings, and estimates what each fix gains.

A gain comes from the resources' utilizations. Say that L1 runs at 100% of its peak and DRAM at 30%,
and that a fix leaves a quarter of L1's work. DRAM then still needs 30% of today's time and L1 25%, so
the kernel can never save more than 70%. Where the simulator has replayed the fix, its gain is taken instead.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from whystall.analysis.causes import Branch, Evidence
from whystall.analysis.lines import Location
from whystall.analysis.results import Finding, Gain
from whystall.analysis.source_text import SourceText
from whystall.formulas import Lookup, Scope
from whystall.hardware.cause_model import CauseModel
from whystall.hardware.language import in_kernels_language
from whystall.hardware.rule import Case, rules
from whystall.profile.arrays import Floats, Mask, optional, weighted_mean
from whystall.symbols.names import file_name, short_name
from whystall.symbols.user_code import is_user_code

MIN_SHARE_OF_TIME = 0.05
"""A case that holds for less of a kernel's time than this says nothing about the kernel."""

# A line with less of a problem than this is not where to look.
_MIN_SHARE_ON_LINE = 0.1
# If launches differ more in length, the figures of one do not stand for all.
_MAX_RATIO_OF_LENGTHS = 1.1
# Well-tuned kernels reach about this much of a resource's peak.
_REACHABLE_UTILIZATION = 0.9
# Below this a kernel is bound by latency, and its time no longer follows its busiest resource.
_MIN_UTILIZATION_THAT_BINDS = 0.6
# A fix leaves at least this part of the time that it was expected to leave. See docs/validation/gains.md.
_MIN_LEFT, _MIN_LEFT_AFTER_EXACT_REPLAY = 0.4, 0.65
# A simulated time is often too short, so the resources may need only this part of what they seem to.
_MODEL_MARGIN = 0.88

_IN_A_LIBRARY = "This line is in a library, and the input does not record which of your lines uses it."


class CaseOutcome(NamedTuple):
    case: Case
    launches: Mask
    """These are the launches for which it is the first of its rule's cases that holds."""
    share_of_time: float


class RuleOutcome(NamedTuple):
    cases: list[CaseOutcome]
    best: CaseOutcome
    """This case holds for the most time, and is the only one that can become a finding."""
    finding: Finding | None


def find_advice(evidence: Evidence, source: SourceText) -> list[Finding]:
    """Evaluate all rules of the subject's model, and rank the findings by their expected gain."""
    adviser, model_rules = Adviser(evidence), rules(evidence.subject.model)
    cause_sizes = {branch.node.id: branch.size for branch in evidence.tree if branch.size > 0}

    def rank(finding: Finding) -> tuple[float, bool, float]:
        expected = -1 if finding.gain.expected is None else finding.gain.expected
        return expected, model_rules[finding.rule].wins_ties, cause_sizes.get(finding.cause or "", 0)

    findings = (adviser.evaluate(name, source).finding for name in model_rules)
    return sorted(filter(None, findings), key=rank, reverse=True)


class Adviser:
    """Evaluates rules for each launch of a kernel. A run on a CPU counts as a single launch."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._line_terms = evidence.line_terms()
        self.terms = Scope(evidence.model.define, evidence.each)
        """This gives a term's value for each launch."""
        self.weights = evidence.quantities.weights / evidence.quantities.weights.sum()
        """These are the launches' shares of the subject's time."""

    def evaluate(self, rule: str, source: SourceText) -> RuleOutcome:
        cases = self.cases(rule)
        best = max(cases, key=lambda outcome: outcome.share_of_time)
        finding = self._finding(rule, best, source) if best.share_of_time >= MIN_SHARE_OF_TIME else None
        return RuleOutcome(cases, best, finding)

    def cases(self, rule: str) -> list[CaseOutcome]:
        cases = []
        undecided = np.ones(len(self.weights), dtype=bool)
        for case in rules(self._evidence.subject.model)[rule].case:
            launches = undecided & (case.when.evaluate(self.terms) > 0)
            undecided &= ~launches
            cases.append(CaseOutcome(case, launches, float(self.weights[launches].sum())))
        return cases

    def longest(self, launches: Mask) -> int:
        """Return the position of the longest of some launches, whose figures a finding quotes."""
        return int(np.argmax(self.weights * launches))

    def _finding(self, rule: str, outcome: CaseOutcome, source: SourceText) -> Finding:
        evidence, case = self._evidence, outcome.case
        cause = self._largest_cause(case)
        cause_row = self._largest_row(evidence.amounts_by_line(cause)) if cause else None
        amounts = case.where.evaluate(self._line_terms) if case.where else None
        row = cause_row if case.on_line_of_cause else self._largest_row(amounts)
        location, cause_location = self._location(row), self._location(cause_row)
        hottest = next(iter(evidence.functions(cause)), None) if cause else None

        figures = self._figures(
            self.longest(outcome.launches),
            row,
            {
                "line.number": location.line,
                "cause_line": cause_location.line if cause_location.file == location.file else None,
                "function.part": hottest.share if hottest else None,
            },
        )
        phrases = evidence.phrases(figures, has_line=True)
        if hottest and hottest.function:
            phrases["function"] = short_name(hottest.function)
        if others := self._other_lines(amounts, location):
            phrases["other_lines"] = others
        if evidence.subject.kind == "kernel":
            case = in_kernels_language(rule, case, figures, phrases)
        title, facts, fix = case.describe(figures, phrases)
        if location.file and not is_user_code(location.file):
            facts = f"{facts} {_IN_A_LIBRARY}"
        return Finding(
            rule=rule,
            title=title,
            cause=cause.node.id if cause else None,
            file=location.file,
            line=location.line,
            evidence=self._name_launches(outcome) + facts,
            fix=fix,
            gain=self._gain(rule, outcome),
            text=source.line(location.file, location.line),
            function=location.function or (hottest.function if hottest else None),
        )

    def _largest_cause(self, case: Case) -> Branch | None:
        causes = [b for b in self._evidence.tree if b.node.id in case.causes and b.size > 0]
        return max(causes, key=lambda branch: branch.size, default=None)

    def _largest_row(self, amounts: Floats | None) -> int | None:
        """Find the line with the largest amount, unless even that has only a small part of the total."""
        return next(iter(self._large_rows(amounts)), None)

    def _large_rows(self, amounts: Floats | None) -> list[int]:
        lines = self._evidence.lines
        if amounts is None or not lines.has_line.any():
            return []
        amounts = np.maximum(np.nan_to_num(amounts), np.zeros(len(lines)))
        rows = np.flatnonzero(lines.has_line & (amounts > _MIN_SHARE_ON_LINE * amounts.sum()))
        return sorted(rows.tolist(), key=lambda row: -amounts[row])

    def _other_lines(self, amounts: Floats | None, first: Location) -> str:
        """Name the other lines that have much of a problem, as in "line 7, line 9 and tile.h:4"."""
        places = dict.fromkeys(
            f"line {each.line}" if each.file == first.file else f"{file_name(each.file or '')}:{each.line}"
            for each in map(self._location, self._large_rows(amounts))
            if (each.file, each.line) != (first.file, first.line)
        )
        return " and ".join(", ".join(places).rsplit(", ", 1))

    def _location(self, row: int | None) -> Location:
        return Location(None, None, None) if row is None else self._evidence.lines.user_location(row)

    def _figures(self, launch: int, row: int | None, of_place: dict[str, float | None]) -> Lookup:
        """Look up a sentence's terms. Plain ones are of one launch, and those of lines are of all."""

        def lookup(term: str) -> float:
            family, _, member = term.partition(".")
            if term in of_place:
                return of_place[term] or math.nan
            if family == "line":
                return math.nan if row is None else value_at(self._line_terms(member), row)
            if family == "all_lines":
                return float(np.sum(self._line_terms(member)))
            return value_at(self.terms(term), launch)

        return lookup

    def _name_launches(self, outcome: CaseOutcome) -> str:
        """Say which launches the evidence is of, unless its figures stand for all."""
        count = len(outcome.launches)
        if self._rests_on_sums(outcome.case):
            return f"Over all {count} launches: "
        if not outcome.launches.all():
            return f"In {outcome.launches.sum()} of {count} launches: "
        if self.weights.max() > _MAX_RATIO_OF_LENGTHS * self.weights.min():
            return f"In the longest of {count} launches: "
        return ""

    def _rests_on_sums(self, case: Case) -> bool:
        """Tell whether a case holds only thanks to terms that the input has for all launches together."""
        evidence, summed = self._evidence, self._evidence.apportioned()

        def without_sums(term: str) -> Floats | float:
            return math.nan if term in summed else evidence.each(term)

        return bool(summed) and not np.any(case.when.evaluate(Scope(evidence.model.define, without_sums)) > 0)

    def _gain(self, rule: str, outcome: CaseOutcome) -> Gain:
        def of_subject(gains: Floats) -> float | None:
            mean = weighted_mean(np.broadcast_to(gains, self.weights.shape), self.weights * outcome.launches)
            # More digits would claim a precision that no estimate has, and would break ties by chance.
            return optional(round(mean * outcome.share_of_time, 4))

        expected, at_most = _estimate_gains(outcome.case, self._evidence.model, self.terms)
        expected = expected * rules(self._evidence.subject.model)[rule].calibration
        replayed = self._evidence.each(f"replayed_gain.{rule}") if outcome.case.replay else math.nan
        is_replayed = ~np.isnan(replayed)
        expected = np.where(is_replayed, replayed, expected)
        at_most = np.where(is_replayed, 1 - _MODEL_MARGIN * (1 - np.fmax(at_most, replayed)), at_most)
        if outcome.case.replay:
            is_exact = is_replayed & outcome.case.replay.only_removes_waste
            left = np.where(is_exact, _MIN_LEFT_AFTER_EXACT_REPLAY, _MIN_LEFT) * (1 - expected)
            at_most = np.where(np.isnan(expected), at_most, np.minimum(at_most, 1 - left))
        is_mostly_replayed = 2 * self.weights[outcome.launches & is_replayed].sum() > outcome.share_of_time
        return Gain(
            of_subject(expected), of_subject(at_most), "replayed" if is_mostly_replayed else "estimated"
        )


def value_at(values: Floats | float, index: int) -> float:
    """Pick one launch's or line's value from a formula's result, which may be a single value for all."""
    array = np.asarray(values)
    return float(array[index] if array.ndim else array)


def _estimate_gains(case: Case, model: CauseModel, terms: Lookup) -> tuple[Floats, Floats]:
    """Return the expected gain and its bound, for each launch as parts of its time."""
    if not model.ceilings:
        # With no load known, only the time that the fix acts on bounds it.
        bound = (case.savable or model.savable).evaluate(terms)
        return np.minimum(case.hides.evaluate(terms) if case.hides else np.nan, bound), bound
    before = {name: ceiling.utilization.evaluate(terms) for name, ceiling in model.ceilings.items()}
    after = before | {name: np.fmin(before[name], left.evaluate(terms)) for name, left in case.leaves.items()}

    untouched = [ceiling.needs for name, ceiling in model.ceilings.items() if name not in case.leaves]
    floors = [formula.evaluate(terms) for formula in (*untouched, *case.leaves_at_least.values())]
    # A load that is not known bounds nothing, but with none known there is no bound.
    is_any_known = ~np.isnan(_largest(before.values(), np.fmax))
    at_most = np.where(is_any_known, 1 - _largest([np.zeros(1), *floors], np.fmax), np.nan)
    if model.max_savable:
        at_most = at_most * model.max_savable.evaluate(terms)

    busiest_before, busiest_after = (
        _largest(before.values(), np.maximum),
        _largest(after.values(), np.maximum),
    )
    by_less_work = (busiest_before - busiest_after) / np.maximum(busiest_before, _MIN_UTILIZATION_THAT_BINDS)
    waits_removed = np.nan_to_num(case.hides.evaluate(terms)) if case.hides else 0
    by_less_waiting = np.minimum(waits_removed, 1 - busiest_after / _REACHABLE_UTILIZATION)
    savable = (case.savable or model.savable).evaluate(terms)
    return np.clip(np.maximum(by_less_work, by_less_waiting) * savable, 0, at_most), at_most


def _largest(values: Iterable[Floats], maximum: np.ufunc) -> Floats:
    """With `np.fmax` this skips missing values, and with `np.maximum` one makes the result missing."""
    return np.asarray(maximum.reduce(np.broadcast_arrays(*values)))
