"""The sentences of a comparison and its choice of rows, which text, Markdown and the page share."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from whystall.analysis.diff.results import (
    CauseChange,
    Comparison,
    Diff,
    KernelTotal,
    RowChange,
    Unpaired,
    amounts,
    seconds_changed,
    size,
)
from whystall.analysis.results import Finding
from whystall.escaping import printable
from whystall.reports import words

Change: TypeAlias = CauseChange | RowChange
FindingLabel: TypeAlias = Literal["gone", "new", "worse", "uncovered"]

_NOISE_ORIGINS = {
    "launches": "from the launches",
    "runs": "from the runs",
    "intervals": "from the intervals",
    "model": "for a simulation",
    "load": "for a busy machine",
    "default": "by default, with no repeats",
}
# A row is shown by default only if it changed by this part of the whole.
_MIN_CHANGE = 0.005
_MAX_LISTED = 8


class Cells(NamedTuple):
    before: str
    after: str
    change: str


HEADINGS = Cells("before", "after", "change")


def describe_total(diff: Diff) -> str | None:
    """Say what changed in the sum of all kernels, unless the only pair says the same."""
    total = diff.kernel_total
    if total is None or diff.total_repeats_pair:
        return None
    sentences = [f"All kernels together. {_describe_time(total)}"]
    if total.launches_before and total.launches_after and total.launches_before != total.launches_after:
        sentences.append(f"Launches: {total.launches_before:,} → {total.launches_after:,}.")
    if total.is_same_part:
        sentences.append("Each side has only a part of its run, but the launches are the same.")
    if total.untimed_launches and _has_times(total):
        untimed = words.plural(total.untimed_launches, "launch", "es")
        sentences.append(f"For {untimed} without a duration, the kernel's mean is counted.")
    return " ".join(sentences)


def describe_pair(pair: Comparison) -> str:
    """Give the verdict with its times and noise, and say what the rows are in if there are no times."""
    return " ".join(filter(None, (_describe_time(pair), "" if _has_times(pair) else _describe_units(pair))))


def short_verdict(pair: Comparison) -> str:
    """Give the verdict for a list of pairs, in which not all get their details."""
    verdict = _verdict(pair)
    if pair.speedup and pair.verdict == "unknown":
        verdict += f" ({_percent_change(pair.speedup)})"
    if pair.speedup and not _has_times(pair):
        verdict += " in cycles"
    if pair.findings_new:
        verdict += f", {words.plural(len(pair.findings_new), 'new finding')}"
    return verdict


def describe_unpaired(diff: Diff) -> Iterator[str]:
    """Name what has no partner, and count the pairs that a limit cut."""
    for side, subjects in (("before", diff.only_before), ("after", diff.only_after)):
        if names := list(map(_name_with_time, subjects)):
            more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
            yield f"Only {side}: {', '.join(names[:_MAX_LISTED])}{more}."
    if diff.only_before and diff.only_after:
        yield "`--pair BEFORE AFTER` pairs two by hand."
    if diff.more_subjects:
        yield f"Not shown: {words.plural(diff.more_subjects, 'more pair')}."


def _name_with_time(subject: Unpaired) -> str:
    if not subject.seconds:
        return subject.short_name
    launches = subject.launches or 1
    time = words.duration(subject.seconds * launches)
    return f"{subject.short_name} ({time}{f' in {launches:,} launches' if launches > 1 else ''})"


def other_differences(diff: Diff, detailed: Sequence[Comparison]) -> Iterator[str]:
    """Yield what differs in the pairs that get no details, since `same` on another device would mislead."""
    detailed_ids = set(map(id, detailed))
    names_by_difference = defaultdict(list)
    for pair in diff.subjects:
        if id(pair) not in detailed_ids:
            for difference in pair.differences:
                names_by_difference[difference].append(pair.short_name)
    commonest_first = sorted(names_by_difference.items(), key=lambda item: -len(item[1]))
    for difference, names in commonest_first[:_MAX_LISTED]:
        yield f"{names[0] if len(names) == 1 else words.plural(len(names), 'pair')}: {difference}"


def labelled_findings(pair: Comparison) -> Iterator[tuple[FindingLabel, Finding]]:
    for finding in pair.findings_gone:
        yield "gone", finding
    for finding in pair.findings_new:
        yield "worse" if finding.rule in pair.rules_grown else "new", finding
    for finding in pair.findings_uncovered:
        yield "uncovered", finding


def changed_pairs(diff: Diff) -> list[Comparison]:
    """List the pairs that deserve details, largest change first. An only pair always does."""
    changed = [
        pair
        for pair in diff.subjects
        if pair.verdict != "same" or pair.findings_new or pair.findings_gone or len(diff.subjects) == 1
    ]
    return sorted(changed, key=seconds_changed, reverse=True)


def changed_causes(pair: Comparison, *, show_all: bool = False) -> list[CauseChange]:
    """List level 1, and each deeper cause that changed with the causes above it."""
    causes = [cause for cause in pair.causes if cause.share_before or cause.share_after]
    if not _has_times(pair):
        # A column holds seconds or shares, never both.
        causes = [replace(cause, seconds_before=None, seconds_after=None) for cause in causes]
    kept: set[str | None] = set()
    # Children follow their parents, so going backwards decides on them first.
    for cause in reversed(causes):
        if show_all or cause.parent is None or cause.id in kept or _has_changed(cause, pair):
            kept |= {cause.id, cause.parent}
    return [cause for cause in causes if cause.id in kept]


def changed_rows(pair: Comparison) -> list[RowChange]:
    """The list is empty if one row has all the time on both sides, since it would repeat the verdict."""
    rows = [row for row in pair.rows if _has_changed(row, pair)]
    return [] if rows and min(rows[0].share_before, rows[0].share_after) > 1 - _MIN_CHANGE else rows


def changed_path(pair: Comparison) -> list[RowChange]:
    """Follow the call that changed most from the top, for as long as it has half of its caller's change."""
    path: list[RowChange] = []
    for call in pair.calls:
        is_next_callee = call.depth == len(path) and not call.folded
        if not (is_next_callee and _has_changed(call, pair)) or (path and 2 * size(call) < size(path[-1])):
            break
        path.append(call)
    # What calls main is the runtime's start-up code.
    start = next((position for position, call in enumerate(path) if call.name == "main"), 0)
    return path[start:][-_MAX_LISTED:]


def row_name(row: Change) -> str:
    if isinstance(row, CauseChange):
        return printable(row.title)
    has_moved = row.line_before not in (None, row.line)
    return printable(row.name) + (f" (was {row.line_before})" if has_moved else "")


def depths(rows: Sequence[Change]) -> list[int]:
    """Give how far to indent each row. Parents must come first, and the first row has the depth 0."""
    found = []
    depth_by_cause: dict[str | None, int] = {None: -1}
    for row in rows:
        if isinstance(row, CauseChange):
            depth_by_cause[row.id] = depth_by_cause.get(row.parent, 0) + 1
            found.append(depth_by_cause[row.id])
        else:
            found.append(row.depth or 0)
    return [depth - found[0] for depth in found]


def cells(row: Change) -> Cells:
    """Write a row in seconds if they are known, else in the counts that stand in, else in shares."""
    old, new = row.seconds_before, row.seconds_after
    if old is not None and new is not None:
        change = ("+" if new > old else "") + words.duration(new - old)
        return Cells(words.duration(old) if old else "-", words.duration(new) if new else "-", change)
    if counts := amounts(row):
        old, new = counts
        # A count is its share times the total, so equal ones may differ in their last digits.
        change = "0" if math.isclose(old, new) else ("+" if new > old else "") + words.figure(new - old)
        return Cells(words.figure(old) if old else "-", words.figure(new) if new else "-", change)
    old_share, new_share = row.share_before, row.share_after
    if old_share is not None and new_share is not None:
        return Cells(words.percent(old_share), words.percent(new_share), f"{new_share - old_share:+z.1%}")
    return Cells(
        words.duration(old) or words.percent(old_share), words.duration(new) or words.percent(new_share), ""
    )


def ratio(row: Change) -> str:
    """Say by what factor an amount changed. Shares have none, since one falls when another grows."""
    before, after = amounts(row) or (0, 0)
    if not (before > 0 and after > 0):
        return "new" if after > 0 else "gone" if before > 0 else ""
    factor = max(before / after, after / before)
    digits = 2 if factor < 10 else 1 if factor < 100 else 0
    return f"{factor:,.{digits}f}x {'more' if after >= before else 'less'}"


def _describe_time(change: Comparison | KernelTotal) -> str:
    if change.speedup is None:
        verdict = "The verdict is unknown"
    elif change.verdict == "unknown":
        verdict = f"The verdict is unknown ({_percent_change(change.speedup)})"
    elif change.verdict == "same":
        verdict = f"The same, within noise ({_percent_change(change.speedup)})"
    else:
        verdict = _verdict(change)
    if _has_times(change):
        verdict += f": {words.duration(change.seconds_before)} → {words.duration(change.seconds_after)}"
    elif change.speedup:
        verdict += " in cycles"
    noise = f"Noise is {change.noise:.1%}, {_NOISE_ORIGINS[change.noise_from]}." if change.speedup else ""
    return " ".join(filter(None, (f"{verdict}.", noise, change.unknown_because)))


def _describe_units(pair: Comparison) -> str:
    if not (totals := pair.totals):
        return "The rows are shares, so one falls when another grows." if pair.rows or pair.causes else ""
    change = f"{words.figure(totals.before)} → {words.figure(totals.after)} a {totals.per}"
    sentence = f"Places are in {totals.metric}: {change} ({totals.after / totals.before - 1:+z.1%})."
    return (
        sentence
        if pair.speedup
        else f"{sentence} They compare only if both sides were recorded in the same way."
    )


def _verdict(change: Comparison | KernelTotal) -> str:
    if change.speedup and change.verdict in ("faster", "slower"):
        return f"{max(change.speedup, 1 / change.speedup):.2f}x {change.verdict}"
    return change.verdict


def _percent_change(speedup: float) -> str:
    return f"{1 / speedup - 1:+z.1%}"


def _has_times(change: Comparison | KernelTotal) -> bool:
    return bool(change.seconds_before and change.seconds_after)


def _has_changed(row: Change, pair: Comparison) -> bool:
    if not amounts(row):
        whole = 1.0
    elif pair.totals:
        whole = max(pair.totals.before, pair.totals.after)
    else:
        whole = max(pair.seconds_before or 0, pair.seconds_after or 0)
    return size(row) >= _MIN_CHANGE * whole
