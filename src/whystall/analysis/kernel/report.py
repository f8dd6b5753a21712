"""Puts the reports of kernels together."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from whystall.analysis.advice.findings import find_advice
from whystall.analysis.causes.listing import breakdowns, list_causes, track_names
from whystall.analysis.causes.tree import bottleneck
from whystall.analysis.causes.verdict import busiest_first, summarize, utilization
from whystall.analysis.kernel.evidence import KernelEvidence
from whystall.analysis.kernel.launch_path import launch_path
from whystall.analysis.kernel.line_rows import list_lines, total_counts
from whystall.analysis.kernel.roofline import roofline
from whystall.analysis.kernel.timeline import kernel_timeline
from whystall.analysis.results import DutyCycle, Occupancy, Subject
from whystall.analysis.source_text import SourceText
from whystall.profile.arrays import optional, whole
from whystall.symbols.names import distinct_short_names


def report_kernels(subjects: Sequence[KernelEvidence], source: SourceText, kept: int | None) -> list[Subject]:
    """Those after the first `kept` will be summed in one row, and get only their totals."""
    names = distinct_short_names([evidence.subject.name for evidence in subjects])
    seconds = sum(evidence.quantities.combined("seconds") for evidence in subjects)
    totals = [_totals(evidence, name, seconds) for evidence, name in zip(subjects, names, strict=True)]
    full = [
        _in_full(total, evidence, source) for total, evidence in zip(totals[:kept], subjects, strict=False)
    ]
    return full + totals[len(full) :]


def _totals(evidence: KernelEvidence, short_name: str, all_seconds: float) -> Subject:
    quantities = evidence.quantities
    seconds, tracks_are_launches = quantities.combined("seconds"), evidence.subject.roots is None
    return Subject(
        name=evidence.subject.name,
        short_name=short_name,
        device=evidence.subject.device,
        basis="simulated" if evidence.subject.is_simulated else "measured",
        launches=len(quantities.tracks) if tracks_are_launches else whole(quantities.combined("launches")),
        seconds=optional(seconds),
        cycles=whole(quantities.combined("cycles")),
        share=seconds / all_seconds if all_seconds > 0 else None,
        shares_of=evidence.model.shares_of,
        counts=total_counts(evidence),
    )


def _in_full(totals: Subject, evidence: KernelEvidence, source: SourceText) -> Subject:
    quantities = evidence.quantities
    tracks = breakdowns(evidence.tree, track_names(evidence), quantities.each("seconds"), quantities.weights)
    return replace(
        totals,
        summary=summarize(evidence),
        causes=list_causes(evidence),
        bottleneck=bottleneck(evidence.tree),
        limit=next(iter(busiest_first(evidence)), None),
        utilization=utilization(evidence),
        occupancy=_occupancy(evidence),
        roofline=roofline(quantities),
        duty_cycle=_duty_cycle(evidence),
        completed_per_cycle=_completed(evidence),
        instruction_mix=_instruction_mix(evidence),
        watts=optional(quantities.combined("watts")),
        tracks=list(tracks.values()),
        timeline=kernel_timeline(evidence.profile, evidence.subject),
        line_metric=evidence.lines.metric,
        lines=list_lines(evidence, source),
        hot_path=launch_path(evidence),
        findings=find_advice(evidence, source),
    )


def _occupancy(evidence: KernelEvidence) -> Occupancy | None:
    achieved, possible = (
        optional(evidence.quantities.combined(n)) for n in ("occupancy", "occupancy_possible")
    )
    limiter = evidence.phrases(evidence.combined).get("limiter")
    return None if achieved is None and possible is None else Occupancy(achieved, possible, limiter)


def _duty_cycle(evidence: KernelEvidence) -> DutyCycle | None:
    shares = {branch.node.id: optional(branch.share) for branch in evidence.tree}
    duty = (shares.get("useful"), shares.get("issued"), optional(evidence.quantities.combined("pipe_a")))
    return None if duty == (None, None, None) else DutyCycle(*duty)


def _completed(evidence: KernelEvidence) -> list[int] | None:
    quantities = evidence.quantities
    most = max(map(int, quantities.members("completed")), default=None)
    return None if most is None else [round(quantities.combined(f"completed.{n}")) for n in range(most + 1)]


def _instruction_mix(evidence: KernelEvidence) -> dict[str, int] | None:
    quantities = evidence.quantities
    if math.isnan(quantities.combined("instruction_mix")):
        return None
    mix = {
        unit: quantities.combined(f"instruction_mix.{unit}") for unit in quantities.members("instruction_mix")
    }
    return {unit: round(count) for unit, count in sorted(mix.items(), key=lambda item: -item[1])}
