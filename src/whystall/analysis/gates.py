"""The conditions under which a command fails, for CI.

A gate never passes in silence what it could not judge. It trips on a pair that lost its time and on a
slow-down that wide noise might hide, and `diff_notes` names whatever else it had to leave out.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

from whystall.analysis.diff.results import Comparison, Diff, KernelTotal
from whystall.analysis.diff.timing import DEFAULT_NOISE
from whystall.analysis.results import Finding, Report
from whystall.errors import GateError, WhystallError
from whystall.hardware.rule import ANY_RULE
from whystall.symbols.names import file_name

_TOTAL = "the sum of all kernels"


def check_report(report: Report, rules: set[str]) -> None:
    """Raise GateError if an unpruned report has a finding of one of these rules."""
    findings = ((subject.short_name, subject.findings) for subject in report.subjects)
    # Beside a report of kernels, a timeline counts only for the rules that are named.
    beside = ((gpu.short_name, gpu.findings) for gpu in report.gpus)
    if reasons := [*_gated_findings(rules, findings), *_gated_findings(rules - {ANY_RULE}, beside)]:
        raise GateError(reasons)


def _gated_findings(rules: set[str], subjects: Iterable[tuple[str, Sequence[Finding]]]) -> Iterator[str]:
    """Describe each finding that trips the gate. `subjects` pairs a name with its findings."""
    for name, findings in subjects:
        for finding in findings:
            if _is_gated(finding.rule, rules):
                place = f" at {file_name(finding.file)}:{finding.line}" if finding.file else ""
                yield f"{name} has {finding.rule}{place}"


def diff_failures(diff: Diff, rules: set[str], fail_over: float | None) -> list[str]:
    """Give the reasons why the gates trip on an unpruned comparison. An empty list means that it passes."""
    new_findings = [(pair.short_name, pair.findings_new) for pair in diff.subjects]
    new_findings += [(kernel.short_name, kernel.new_findings) for kernel in diff.only_after]
    slowdowns = [] if fail_over is None else _slowdowns(diff, fail_over)
    return [*slowdowns, *_gated_findings(rules, new_findings)]


def diff_notes(diff: Diff, rules: set[str], fail_over: float | None) -> list[str]:
    """Say what the gates could not judge or excused as noise. The user is to see this even if they pass."""
    notes = [] if fail_over is None else list(_notes_on_times(diff, fail_over))
    for pair in diff.subjects:
        if unjudged := [rule for rule in pair.rules_not_compared if _is_gated(rule, rules)]:
            notes.append(
                f"--fail-on did not judge {', '.join(unjudged)} in {pair.short_name}: a side lacks the data."
            )
    return notes


def _is_gated(rule: str, rules: set[str]) -> bool:
    return ANY_RULE in rules or rule in rules


def _slowdowns(diff: Diff, limit: float) -> list[str]:
    changes = _judged_changes(diff)
    if all(change.speedup is None for _, change in changes):
        reason = next((change.unknown_because for _, change in changes), "Nothing was paired.")
        raise WhystallError(f"--fail-over cannot judge. {reason}")
    failures = []
    for name, change in changes:
        if change.speedup is None and not _never_had_a_time(change):
            failures.append(f"{name} cannot be judged. {change.unknown_because}")
        elif _percent_slower(change) > limit and not _is_excused(change):
            failures.append(f"{name} is {_percent_slower(change):.1f}% slower{_detail(change)}")
    return failures


def _judged_changes(diff: Diff) -> list[tuple[str, Comparison | KernelTotal]]:
    """List the pairs by name, and the total of the kernels if the two sides are whole runs."""
    changes: list[tuple[str, Comparison | KernelTotal]] = [(pair.short_name, pair) for pair in diff.subjects]
    if diff.kernel_total and diff.kernel_total.speedup and not diff.total_repeats_pair:
        changes.append((_TOTAL, diff.kernel_total))
    return changes


def _never_had_a_time(change: Comparison | KernelTotal) -> bool:
    """An idle kind of core is such a pair. No change to the code could make it pass."""
    return not (change.speedup or change.seconds_before or change.seconds_after)


def _percent_slower(change: Comparison | KernelTotal) -> float:
    return 100 / change.speedup - 100 if change.speedup else 0


def _is_excused(change: Comparison | KernelTotal) -> bool:
    """Noise excuses a small slow-down, but the user's limit replaces the noise that is only a default."""
    is_default = change.noise_from == "default" and math.isclose(change.noise, DEFAULT_NOISE)
    return change.verdict == "same" and not is_default


def _detail(change: Comparison | KernelTotal) -> str:
    if change.verdict == "unknown":
        return f", with a noise of {change.noise:.0%}. {change.unknown_because}"
    if isinstance(change, KernelTotal) and change.launches_before != change.launches_after:
        return f", as its launches went from {change.launches_before:,} to {change.launches_after:,}"
    return ""


def _notes_on_times(diff: Diff, limit: float) -> Iterator[str]:
    for name, change in _judged_changes(diff):
        if _percent_slower(change) > limit and _is_excused(change):
            yield f"{name} is {_percent_slower(change):.1f}% slower, within its noise of {change.noise:.1%}."
        elif _never_had_a_time(change):
            yield f"--fail-over did not judge {name}, which has no time."
    total = diff.kernel_total
    if total and total.is_same_part:
        yield "--fail-over judged the launches that both sides have, which are only a part of their runs."
    if total and total.speedup:
        return
    if total:
        yield f"--fail-over judged single launches, but not {_TOTAL}. {total.unknown_because}"
    if diff.only_after:
        names = ", ".join(subject.short_name for subject in diff.only_after)
        yield f"--fail-over did not judge what has no partner: {names}."
