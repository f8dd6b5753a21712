"""Sums each rule's gains over a program's kernels.

The gains of one kernel's findings overlap, but those of different kernels add up. A fault that many small
kernels share may so be worth more than any finding of the longest one.
"""

from collections import defaultdict
from collections.abc import Sequence

from whystall.analysis.advice import find_advice
from whystall.analysis.kernel.evidence import KernelEvidence
from whystall.analysis.results import RuleTotal, Subject
from whystall.analysis.source_text import SourceText

# A simulation replays this many kernels too.
_MAX_KERNELS = 24
_MIN_GAIN = 0.01


def rule_totals(
    results: Sequence[Subject], kernels: Sequence[KernelEvidence], source: SourceText, kept: int | None
) -> list[RuleTotal]:
    """Give the rules that would save most first. Only the first `kept` results have their findings yet."""
    if len(results) < 2:
        return []
    parts = defaultdict[str, list[tuple[float, str, str]]](list)
    for rank, (result, evidence) in enumerate(zip(results[:_MAX_KERNELS], kernels, strict=False)):
        findings = result.findings if kept is None or rank < kept else find_advice(evidence, source)
        for finding in findings:
            if gain := (finding.gain.expected or 0) * (result.share or 0):
                parts[finding.rule].append((gain, finding.title, result.short_name))
    totals = []
    for rule, found in parts.items():
        gains, titles, names = zip(*sorted(found, key=lambda part: -part[0]), strict=True)
        if sum(gains) >= _MIN_GAIN:
            totals.append(RuleTotal(rule, titles[0], round(sum(gains), 4), list(names)))
    return sorted(totals, key=lambda total: -total.gain)
