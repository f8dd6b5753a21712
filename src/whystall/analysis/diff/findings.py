"""Sorts the findings of two runs into those that are gone, those that are new, and those that are uncovered.

A rule looks at shares, so a small problem starts to meet it once a large one is fixed. A finding is
therefore new only if its problem takes more time than before, whether or not the rule held then:

    finding              before (37.6 ms)           after (7.8 ms)             outcome
    uncoalesced-global   holds                      does not hold              gone
    load-store-queue     keeps L1 busy for 28 ms    holds, 5.5 ms              uncovered
    bank-conflicts       keeps L1 busy for 0 ms     holds, 2 ms                new

A kernel's problem has two sizes, which both come from the rule's own formulas: the load that the fix would
take off a resource, and the waiting that it would remove. Both sides are evaluated on the terms that both
have, so that a richer recording brings no findings of its own.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple, replace

from whystall.analysis.diff.places import LinePair
from whystall.analysis.diff.sides import Pair, Side
from whystall.analysis.diff.timing import Noise
from whystall.analysis.kernel.evidence import KernelEvidence
from whystall.analysis.results import Finding, Gain, Line
from whystall.formulas import Formula, Scope
from whystall.hardware.rule import Case, rules
from whystall.profile.arrays import Floats, weighted_mean

# Measured shares move by this part of the time from one recording to the next.
_MIN_MEASURED_GROWTH = 0.02
# Noise that is wider than this excuses no more growth.
_MAX_EXCUSED_GROWTH = 0.25
# Reports say of a smaller gain that the fix saves little.
_MIN_GAIN = 0.005
# A finding whose line was removed is gone if the rule now promises this much less on another line.
_MIN_DROP_IN_GAIN = 0.05
# A page of a report prints its figures to about this precision.
_PRINTED_PRECISION = 1e-3


@dataclass
class FindingChanges:
    gone: list[Finding] = field(default_factory=list)
    new: list[Finding] = field(default_factory=list)
    uncovered: list[Finding] = field(default_factory=list)
    grown: list[str] = field(default_factory=list)
    """These are the rules of the new findings that held before too."""
    unjudged: list[str] = field(default_factory=list)
    """These are the rules that hold on one side and that the other side lacks the data for."""


class _Size(NamedTuple):
    """How much time a problem takes. NaN is unknown."""

    work: Floats
    """This is the load on each resource, which stays the same when another problem is fixed."""
    waiting: float
    """Waiting can grow when another problem is fixed, since one wait hides another."""

    def times(self, length: float) -> "_Size":
        return _Size(self.work * length, self.waiting * length)

    @property
    def is_unknown(self) -> bool:
        return math.isnan(self.waiting) and bool(np.isnan(self.work).all())


class _CommonTerms:
    """A kernel's terms for each launch, without those that any of the other kernels lacks."""

    def __init__(self, evidence: KernelEvidence, others: Sequence[Side]) -> None:
        self._evidence = evidence
        # A simulator leaves out the counts of what a kernel never does, so nothing is lacking there.
        self._others = [
            other.evidence
            for other in others
            if other.evidence and not _are_of_one_simulator(evidence, other.evidence)
        ]
        self._scope = Scope(evidence.model.define, self._term)

    def holding_case(self, rule: str) -> Case | None:
        """Give the case of a rule that holds for the most time, or the first of several."""
        known = rules(self._evidence.subject.model)
        cases = known[rule].case if rule in known else []
        parts = [self._mean(case.when.evaluate(self._scope) > 0) for case in cases]
        return cases[int(np.argmax(parts))] if any(parts) else None

    def size(self, case: Case) -> _Size:
        """Give a problem's size as a part of the time, whether or not its condition holds."""
        work = np.array([self._relief(resource, leaves) for resource, leaves in case.leaves.items()])
        size = _Size(work, self._mean(case.hides.evaluate(self._scope)) if case.hides else math.nan)
        if size.is_unknown:
            return _Size(work, sum(self._mean(self._term(f"share.{cause}")) for cause in case.causes))
        return size

    def _relief(self, resource: str, leaves: Formula) -> float:
        load = self._evidence.model.ceilings[resource].utilization.evaluate(self._scope)
        return self._mean(load - np.fmin(load, leaves.evaluate(self._scope)))

    def _term(self, name: str) -> Floats | float:
        for other in self._others:
            is_other_method = name.startswith("share.") and not _have_same_method(self._evidence, other)
            if is_other_method or np.isnan(other.each(name)).all():
                return math.nan
        return self._evidence.each(name)

    def _mean(self, values: Floats | float | np.ndarray) -> float:
        weights = self._evidence.quantities.weights
        return weighted_mean(np.broadcast_to(np.asarray(values, float), weights.shape), weights)


def compare_findings(
    pair: Pair, lengths: tuple[float, float] | None, noise: Noise, lines: Sequence[LinePair]
) -> FindingChanges:
    """`lengths` are what each side's shares are parts of, in seconds or cycles."""
    judge = _Judge(pair, lengths, noise)
    old = {finding.rule: finding for finding in pair.before.result.findings}
    new = {finding.rule: finding for finding in pair.after.result.findings}
    changes = FindingChanges()
    for rule, finding in old.items():
        if rule in new:
            if _was_removed_with_its_line(finding, new[rule], lines):
                changes.gone.append(finding)
        elif judge.is_only_on(pair.before, finding):
            changes.gone.append(finding)
        else:
            changes.unjudged.append(rule)
    for rule, finding in new.items():
        if rule in old:
            if judge.costs_more(finding, old[rule]):
                changes.new.append(judge.on_line_that_grew(finding, lines))
                changes.grown.append(rule)
        elif not judge.is_only_on(pair.after, finding):
            changes.unjudged.append(rule)
        elif judge.costs_more(finding, None):
            changes.new.append(finding)
        else:
            changes.uncovered.append(finding)
    return changes


def new_rules_of_unpaired(only_before: Sequence[Side], only_after: Sequence[Side]) -> set[str]:
    """Give the rules whose problems take more time in the added kernels than in the removed ones.

    Without this, renaming or splitting kernels would make all their old findings new.
    """
    found = {finding.rule for side in only_after for finding in side.result.findings}
    sides = (*only_before, *only_after)
    if not only_before or not all(side.evidence and side.seconds for side in sides):
        return found
    # One vendor's rules have terms that another's model lacks.
    if len({side.evidence.model.device for side in sides if side.evidence}) > 1:
        return found

    def terms(side: Side, others: Sequence[Side]) -> _CommonTerms:
        assert side.evidence
        # One kernel shows what its input records, and asking all would take quadratic time.
        return _CommonTerms(side.evidence, others[:1])

    old = [(terms(side, only_after), side.total_seconds) for side in only_before]
    new = [(terms(side, only_before), side.total_seconds) for side in only_after]
    lengths = sum(seconds for _, seconds in old), sum(seconds for _, seconds in new)

    def has_grown(rule: str) -> bool:
        case = next(filter(None, (kernel.holding_case(rule) for kernel, _ in new)), None)
        if case is None:
            return True
        old_size, new_size = (
            _sum_sizes([kernel.size(case).times(seconds) for kernel, seconds in side]) for side in (old, new)
        )
        return _has_grown(old_size, new_size, lengths, _MIN_MEASURED_GROWTH, _MIN_MEASURED_GROWTH)

    return set(filter(has_grown, found))


class _Judge:
    """Compares the problems of one pair."""

    def __init__(self, pair: Pair, lengths: tuple[float, float] | None, noise: Noise) -> None:
        self._pair = pair
        # With no lengths on either side, only the shares are left to compare.
        self._lengths = lengths or (1, 1)
        self._has_lengths = lengths is not None
        self._noise = min(noise.size, _MAX_EXCUSED_GROWTH)
        is_simulated = all(side.result.basis == "simulated" for side in pair)
        self._is_slower = self._lengths[1] > self._lengths[0] * (1 + self._noise)
        self._min_growth = self._noise if is_simulated else _MIN_MEASURED_GROWTH
        if not self._is_slower:
            # Jitter moves the parts of a short kernel as far as it moves the whole.
            self._min_growth = max(self._min_growth, self._noise)
        self._terms: tuple[_CommonTerms, _CommonTerms] | None = None
        if pair.before.evidence and pair.after.evidence:
            self._terms = (
                _CommonTerms(pair.before.evidence, [pair.after]),
                _CommonTerms(pair.after.evidence, [pair.before]),
            )

    def is_only_on(self, side: Side, finding: Finding) -> bool:
        """Say whether the other side has the data to show that it does not have this side's finding."""
        is_before = side is self._pair.before
        if self._terms is None:
            return _program_could_show(finding, side, self._pair.after if is_before else self._pair.before)
        if not self._are_comparable:
            return False
        own, other = self._terms if is_before else self._terms[::-1]
        return own.holding_case(finding.rule) is not None and other.holding_case(finding.rule) is None

    def costs_more(self, finding: Finding, earlier: Finding | None) -> bool:
        if self._terms is None:
            old = _program_size(self._pair.before, finding.cause, earlier)
            new = _program_size(self._pair.after, finding.cause, finding)
        elif self._are_comparable and (case := self._terms[1].holding_case(finding.rule)):
            old, new = (terms.size(case) for terms in self._terms)
            if np.any(new.work > 0) and self._is_harmless(finding):
                return False
        else:
            return False
        if new.is_unknown:
            # The input has no figure for the problem's size, so its appearing is all there is to go by.
            return earlier is None
        old_length, new_length = self._lengths
        return _has_grown(
            old.times(old_length), new.times(new_length), self._lengths, self._noise, self._min_growth
        )

    def on_line_that_grew(self, finding: Finding, lines: Sequence[LinePair]) -> Finding:
        """A rule points at its worst line, which may be an old one. Point at the line that is to blame."""
        case = self._terms[1].holding_case(finding.rule) if self._terms else None
        if case is None or case.where is None:
            return finding
        growths = list(_growth_by_line(self._pair, case.where, lines))
        line, growth = max(growths, key=lambda item: item[1], default=(None, 0))
        if line is None or not finding.line or (line.file, line.line) == (finding.file, finding.line):
            return finding
        part = growth / sum(amount for _, amount in growths)
        return replace(
            finding,
            file=line.file,
            line=line.line,
            function=line.function,
            text=line.text,
            evidence=f"This line has {part:.0%} of what the problem grew by. Line {finding.line} is worse.",
            gain=Gain(None, finding.gain.at_most),
        )

    @cached_property
    def _are_comparable(self) -> bool:
        """Two exports of one recording have no changes, and seconds do not compare with bare shares."""
        before, after = self._pair
        has_one_time = not self._has_lengths and bool(before.seconds or after.seconds)
        return not (has_one_time or _are_one_recording(self._pair))

    def _is_harmless(self, finding: Finding) -> bool:
        """More load on a resource costs no time while another resource is the limit."""
        expected = finding.gain.expected
        return not self._is_slower and expected is not None and expected < _MIN_GAIN


def _has_grown(old: _Size, new: _Size, lengths: tuple[float, float], noise: float, min_growth: float) -> bool:
    """`min_growth` is a part of the length after, and `noise` a part of the size before."""
    old_length, new_length = lengths
    excused = old.times(1 + noise)
    # Waiting that grew by less than the time that was saved may have been hidden behind what was removed.
    saved = max(old_length - new_length, 0)
    more_work = new.work - np.nan_to_num(excused.work)
    more_waiting = new.waiting - np.nan_to_num(excused.waiting) - saved
    return bool(np.any(np.append(more_work, more_waiting) > min_growth * new_length))


def _sum_sizes(sizes: Sequence[_Size]) -> _Size:
    return _Size(
        np.nansum([size.work for size in sizes], axis=0), np.nansum([size.waiting for size in sizes])
    )


def _program_size(side: Side, cause: str | None, finding: Finding | None) -> _Size:
    """A CPU's slots belong to one cause each. A finding without a cause is about waiting for others."""
    if cause and (share := side.cause_share(cause)) is not None:
        return _Size(np.array([share]), math.nan)
    gain = finding.gain.expected if finding else None
    return _Size(np.zeros(0), math.nan if gain is None else gain)


def _program_could_show(finding: Finding, own: Side, other: Side) -> bool:
    if own.result.kind == "timeline":
        # Only the files of several ranks can show a straggler.
        has_ranks = len(other.profile.subjects) > 1 or finding.rule != "straggling-rank"
        return bool(other.result.causes) and has_ranks
    if finding.cause is None:
        return other.result.line_metric is not None

    def is_split(side: Side) -> bool:
        return any(
            cause.parent == finding.cause and cause.share is not None and not cause.indicator
            for cause in side.result.causes
        )

    # Where a cause is split, the rules of its parts take the place of its own.
    return other.cause_share(finding.cause) is not None and (is_split(own) or not is_split(other))


def _was_removed_with_its_line(old: Finding, new: Finding, lines: Sequence[LinePair]) -> bool:
    removed = {(pair.before.file, pair.before.line) for pair in lines if pair.before and not pair.after}
    if not (old.line and new.line) or (old.file, old.line) not in removed:
        return False
    return (old.gain.expected or 0) >= (new.gain.expected or 0) + _MIN_DROP_IN_GAIN


def _growth_by_line(pair: Pair, where: Formula, lines: Sequence[LinePair]) -> Iterator[tuple[Line, float]]:
    """Yield each line whose part in a problem at least doubled, and what it grew by in one launch."""
    old_amounts, new_amounts = (_amounts_by_line(side, where) for side in pair)
    for old, new in lines:
        # With no text, a line that seems new may only have moved.
        if new and new.line and (old or new.text):
            old_amount = old_amounts.get((old.file, old.line), math.nan) if old else 0
            new_amount = new_amounts.get((new.file, new.line), math.nan)
            if new_amount > 2 * old_amount >= 0:
                yield new, new_amount - old_amount


def _amounts_by_line(side: Side, where: Formula) -> dict[tuple[str | None, int | None], float]:
    assert side.evidence
    locations = side.evidence.lines.locations
    amounts = np.broadcast_to(where.evaluate(side.evidence.line_terms()), len(locations))
    per_launch = (amounts / (side.result.launches or 1)).tolist()
    return {(place.file, place.line): amount for place, amount in zip(locations, per_launch, strict=True)}


def _are_of_one_simulator(first: KernelEvidence, second: KernelEvidence) -> bool:
    are_simulated = first.subject.is_simulated and second.subject.is_simulated
    return are_simulated and first.lines.metric == second.lines.metric


def _have_same_method(first: KernelEvidence, second: KernelEvidence) -> bool:
    """Shares of stall reasons that come from samples miss those from counters by several points."""
    first_lacks, second_lacks = (np.isnan(evidence.each("warp_states")).all() for evidence in (first, second))
    return bool(first_lacks == second_lacks)


def _are_one_recording(pair: Pair) -> bool:
    """Say whether the cycles are equal to the last digit, and all else that both sides measured agrees."""
    before, after = pair
    old, new = before.result, after.result
    if not (old.cycles and old.cycles == new.cycles and before.evidence and after.evidence):
        return False
    figures = list(zip(astuple(old.counts), astuple(new.counts), strict=True))
    figures += [(share, new.utilization.get(resource)) for resource, share in old.utilization.items()]
    if _have_same_method(before.evidence, after.evidence):
        figures += [(cause.share, after.cause_share(cause.id)) for cause in old.causes]
    return all(
        math.isclose(first, second, rel_tol=_PRINTED_PRECISION, abs_tol=_PRINTED_PRECISION)
        for first, second in figures
        if first is not None and second is not None
    )
