"""Adds what a program's events say to its report."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from whystall.analysis.advice.findings import find_advice
from whystall.analysis.causes.listing import breakdowns, list_causes, track_names
from whystall.analysis.causes.tree import bottleneck, evaluate_tree, largest_losses
from whystall.analysis.causes.verdict import headline
from whystall.analysis.cpu.caveats import cpu_caveats, not_counted
from whystall.analysis.cpu.choice import CpuChoice, choose
from whystall.analysis.cpu.counters import Parts
from whystall.analysis.cpu.evidence import CpuEvidence
from whystall.analysis.cpu.parts import Run
from whystall.analysis.cpu.phases import find_phases
from whystall.analysis.results import Breakdown, EventCount, Line, Subject
from whystall.analysis.source_text import SourceText
from whystall.analysis.wording import in_function
from whystall.hardware.cpu import GENERIC
from whystall.profile import Caveat
from whystall.profile.arrays import Floats, optional, whole
from whystall.profile.events import Event, is_recorded_share

_UNSOUND = "The shares are too far from adding up for any cause to be named."
_UNUSED_CORE = "Nothing was counted on this kind of core."


def add_top_down(
    result: Subject, run: Run, source: SourceText, choice: CpuChoice
) -> tuple[Subject, list[Caveat]]:
    chosen = choose(run, choice)
    evidence = CpuEvidence(run, chosen)
    counters = evidence.quantities
    result = replace(
        result,
        device=result.device or (chosen.cpu.title if chosen.is_known else None),
        cycles=None if run.scales else whole(counters.counted("cycle_count").item()),
        instructions_per_cycle=optional(counters.counted("ipc").item()),
        events=[_count(event, run) for event in run.subject.events if not is_recorded_share(event)],
    )
    if run.is_unused_core:
        return replace(result, summary=_UNUSED_CORE), list(not_counted(evidence))
    if evidence.tree:
        timeline, phases = _over_time(evidence)
        is_sound = evidence.is_sound
        findings = (find_advice(evidence, source) if is_sound else []) + result.findings
        verdict = [_verdict(evidence), _changes(phases)] if is_sound else [_UNSOUND]
        result = replace(
            result,
            cpu_model=None if chosen.cpu.name == GENERIC else chosen.cpu.name,
            summary=" ".join(filter(None, verdict)),
            causes=list_causes(evidence),
            bottleneck=bottleneck(evidence.tree) if is_sound else [],
            tracks=_largest_first(evidence, track_names(evidence), run.tracks()),
            functions=_largest_first(evidence, *evidence.by_function) if run.has_places else [],
            timeline=timeline,
            phases=phases,
            lines=_with_causes(result.lines, evidence),
            findings=sorted(findings, key=lambda finding: -(finding.gain.expected or 0)),
        )
    return result, [*cpu_caveats(evidence), *chosen.caveats]


def _count(event: Event, run: Run) -> EventCount:
    if not run.has(event.metric):
        return EventCount(event.metric, None, None, None, None)
    unit = run.profile.metrics[event.metric].unit
    return EventCount(event.metric, run.total(event.metric), unit, event.running, event.error)


def _breakdowns(evidence: CpuEvidence, parts: Parts, names: Sequence[str | None]) -> dict[int, Breakdown]:
    counters = evidence.counters(parts)
    tree = evaluate_tree(evidence.model, counters)
    rows, is_sound = breakdowns(tree, names, parts.seconds, counters.slots()), evidence.are_sound(tree)
    return {n: row if is_sound[n] else replace(row, bottleneck=[]) for n, row in rows.items()}


def _largest_first(evidence: CpuEvidence, names: Sequence[str], parts: Parts) -> list[Breakdown]:
    return sorted(_breakdowns(evidence, parts, names).values(), key=lambda row: -(row.weight or 0))


def _over_time(evidence: CpuEvidence) -> tuple[list[Breakdown], list[Breakdown]]:
    """The intervals, and the phases."""
    timeline, parts = evidence.profile.timeline, evidence.run.intervals()
    if timeline is None or parts is None:
        return [], []
    found = _breakdowns(evidence, parts, [None] * len(parts.seconds))
    intervals = {
        n: replace(row, start=optional(timeline.starts[n]), end=float(timeline.ends[n]))
        for n, row in found.items()
    }
    phases = find_phases(intervals)

    def summed(values: Floats) -> Floats:
        return np.array([math.nan if np.isnan(values[p]).all() else np.nansum(values[p]) for p in phases])

    joined = Parts(
        summed(parts.seconds), summed(parts.cpu_seconds), lambda metric: summed(parts.counts(metric))
    )
    rows = _breakdowns(evidence, joined, [None] * len(phases)) if phases else {}
    return list(intervals.values()), [
        replace(row, start=intervals[phases[n][0]].start, end=intervals[phases[n][-1]].end)
        for n, row in rows.items()
    ]


def _with_causes(lines: Sequence[Line], evidence: CpuEvidence) -> list[Line]:
    """Each line's losses, on the lowest level that is known."""
    if not evidence.run.has_places:
        return list(lines)
    tree = evaluate_tree(evidence.model, evidence.counters(evidence.by_line))
    losses, is_sound = [branch for branch in tree if branch.is_loss], evidence.are_sound(tree)
    rows = {(file, line or function): n for n, (file, line, function) in enumerate(evidence.lines.locations)}

    def causes(row: int) -> dict[str, float]:
        known = [branch for branch in losses if branch.each[row] > 0 and is_sound[row]]
        leaves = [b for b in known if not any(other.node.parent == b.node.id for other in known)]
        return {b.node.id: float(b.each[row]) for b in sorted(leaves, key=lambda b: -b.each[row])}

    return [replace(line, causes=causes(rows[line.file, line.line or line.function])) for line in lines]


def _verdict(evidence: CpuEvidence) -> str:
    if not (said := headline(evidence)):
        return ""
    level1 = [branch.share for branch in evidence.tree if branch.node.parent is None]
    losses = largest_losses(evidence.tree)
    loss = losses[-1]
    said += "" if said == loss.node.headline else f". The largest loss is {loss.node.title}"
    said += f": {loss.share:.0%} of the slots"
    if hottest := next(iter(evidence.functions(loss)), None):
        said += f", {hottest.share:.0%} of them {in_function(hottest.function or '')}"
    if any(map(math.isnan, level1)) and (unknown := 1 - np.nansum(level1)) > losses[0].share:
        said += f". But {unknown:.0%} are not accounted for, and may hold a larger loss"
    return f"{said}."


def _changes(phases: Sequence[Breakdown]) -> str:
    times = [f"{phase.start:.3g} s" for phase in phases[1:]]
    if len(times) > 3:
        return f"The bottleneck changes {len(times)} times, first at {times[0]}."
    return f"The bottleneck changes at {' and '.join(times)}." if times else ""
