"""Turns the mechanisms that slow a program into findings, by the rules in `hardware/rules/mechanisms`.

A rule's formulas see one suspect's figures. `share` is the part of the program's time in the code concerned.
For what bursts found, `lost` is the part of that which its cause takes, `added` the part that goes with the
mechanism itself, and `saved` the part that the model saves when it is timed again with the fix.

A case's `hides` is the gain. Without one, the gain is not known, and only its bound is given.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from whystall.analysis.lines import Location
from whystall.analysis.results import Finding, Gain, Subject
from whystall.analysis.source_text import SourceText
from whystall.hardware.cause_model import cause_model
from whystall.hardware.rule import MECHANISMS, Case, rules
from whystall.profile import Diagnosis, Slowdown
from whystall.profile.arrays import optional

# A rule's sentences can give each of these figures as a size, such as `span_size` for "128 MB".
_SIZES = {"span": "span", "footprint": "footprint", "touched": "touched", "peak": "peak", "block": "block"}
_SIZES |= {"code": "code_bytes", "cache": "cache_bytes"}
_UNITS = {"GB": 1 << 30, "MB": 1 << 20, "KB": 1 << 10, "bytes": 1}

_MIN_MEASURED_SHARE = 0.05
# One thread often does this work for all, which then shows as imbalance too.
_RULES_OF_SERIAL_WORK = ("allocator-churn", "page-faults")


class Suspect(NamedTuple):
    rule: str
    location: Location
    figures: Mapping[str, float]
    phrases: Mapping[str, str] = {}

    def figure(self, name: str) -> float:
        return self.figures.get(name, math.nan)

    @property
    def case(self) -> Case | None:
        """Find the first of its rule's cases that holds. A newer whystall may have saved an unknown rule."""
        rule = rules(MECHANISMS).get(self.rule)
        return next(
            (case for case in (rule.case if rule else ()) if case.when.evaluate(self.figure) > 0), None
        )


def burst_suspects(diagnosis: Diagnosis, total: float) -> Iterator[Suspect]:
    """Join what one rule found on one line, as in several ranks, or in the copies of an inlined loop."""
    groups = defaultdict[tuple[str, str, int | str], list[Slowdown]](list)
    for slowdown in diagnosis.slowdowns:
        if "saved" in slowdown.figures and slowdown.cost > 0 < total:
            groups[slowdown.rule, slowdown.file, slowdown.line or slowdown.function].append(slowdown)
    for group in groups.values():
        main, cost = (
            max(group, key=lambda each: (each.cost * each.figures["saved"], each.cost)),
            sum(e.cost for e in group),
        )
        saved = sum(each.cost * each.figures["saved"] for each in group) / cost
        share = min(cost / total, 1)
        location = Location(main.file or None, main.line or None, main.function or None)
        loop = f"The loop has {share:.0%} of the CPU time."
        yield Suspect(main.rule, location, {**main.figures, "saved": saved, "share": share}, {"loop": loop})


def add_findings(
    result: Subject, suspects: Iterable[Suspect], savable: float, source: SourceText, *, has_bursts: bool
) -> Subject:
    """A fix acts only on the `savable` part of the run's time, in which some thread runs."""
    causes = {cause.id: cause.share for cause in result.causes if cause.share is not None}
    is_measured = any(cause.basis == "measured" for cause in result.causes)
    found: dict[tuple[str, str | None, int | None, str | None], Finding] = {}
    for suspect in suspects:
        bound = _bound_by_counters(suspect, causes) if is_measured else 1
        if bound and (finding := _finding(suspect, causes, savable, bound)):
            finding = replace(finding, text=source.line(finding.file, finding.line))
            found.setdefault((finding.rule, *suspect.location), finding)
    kept = [each for each in result.findings if not any(_supersedes(new, each) for new in found.values())]
    if has_bursts:
        # The bursts found nothing to mend behind these stalls, so no gain can be expected.
        kept = [
            replace(each, gain=replace(each.gain, expected=None)) if each.cause else each for each in kept
        ]
    return replace(result, findings=_by_gain([*found.values(), *kept]))


def _bound_by_counters(suspect: Suspect, causes: Mapping[str, float]) -> float:
    """Counters overrule the models. A fix saves no more than all stalls, and nothing if its cause is rare."""
    case = suspect.case
    if case is None or "saved" not in suspect.figures or case.causes == ["retiring"]:
        return 1
    cause = case.causes[0]
    share = causes.get(cause, causes.get(_parent_of(cause), 1))
    return 1 - causes.get("retiring", 0) if share >= _MIN_MEASURED_SHARE else 0


def _supersedes(mechanism: Finding, other: Finding) -> bool:
    """A mechanism says more than the stall or the imbalance that it brings about in the same place."""
    if other.cause is None:
        return (
            mechanism.line is not None
            and (mechanism.file, mechanism.line) == (other.file, other.line)
            and (mechanism.rule in _RULES_OF_SERIAL_WORK)
        )
    is_same_cause = other.cause in (mechanism.cause, _parent_of(mechanism.cause))
    return is_same_cause and other.function in (None, mechanism.function)


def _finding(suspect: Suspect, causes: Mapping[str, float], savable: float, bound: float) -> Finding | None:
    if (case := suspect.case) is None:
        return None
    sizes = {
        f"{name}_size": _size(suspect.figures[key]) for name, key in _SIZES.items() if suspect.figure(key) > 0
    }
    title, evidence, fix = case.describe(suspect.figure, {**suspect.phrases, **sizes})
    floors = [float(formula.evaluate(suspect.figure)) for formula in case.leaves_at_least.values()]
    # A fix often does more than remove one cause, as when a loop that is interchanged gets vectorized too.
    at_most = min(1 - max(floors) if floors else suspect.figure("share"), bound, 1)
    expected = min(float(case.hides.evaluate(suspect.figure)), at_most) if case.hides else math.nan
    gain = Gain(
        optional(round(expected * savable, 4)),
        optional(round(at_most * savable, 4)),
        method="replayed" if case.hides and "saved" in suspect.figures else "estimated",
    )
    known = [cause if cause in causes else _parent_of(cause) for cause in case.causes]
    cause = max((each for each in known if each in causes), key=causes.__getitem__, default=None)
    file, line, function = suspect.location
    return Finding(suspect.rule, title, cause, file, line, evidence, fix, gain, function=function)


def _parent_of(cause: str | None) -> str:
    """Some CPUs count only level 1."""
    return next((node.parent or "" for node in cause_model("cpu-time").cause if node.id == cause), "")


def _by_gain(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (-(finding.gain.expected or 0), -(finding.gain.at_most or 0)))


def _size(count: float) -> str:
    unit, scale = next(((unit, scale) for unit, scale in _UNITS.items() if count >= scale), ("bytes", 1))
    return f"{count / scale:,.{1 if count < 10 * scale and scale > 1 else 0}f} {unit}".replace(".0 ", " ")
