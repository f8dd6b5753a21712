"""The result of a comparison, whose fields are those of the JSON, and how a limit cuts its lists."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from whystall.analysis.pruning import fold, total
from whystall.analysis.results import Finding
from whystall.profile import ProfileWarning

Verdict: TypeAlias = Literal["faster", "slower", "same", "unknown"]
NoiseFrom: TypeAlias = Literal["launches", "runs", "intervals", "model", "load", "default"]

OFF_CPU = "(off CPU or idle)"
"""This names the row for the part of a program's elapsed time that its CPU time does not explain."""
FEWER_WARPS = "(launch, or fewer warps at work)"
"""This names the row for the part of a simulated kernel's time that its warps' own cycles do not explain."""
_MAX_PARTS_KEPT_WHOLE = 3


class CauseChange(Struct, frozen=True):
    id: str
    parent: str | None
    title: str
    seconds_before: float | None
    seconds_after: float | None
    share_before: float | None
    share_after: float | None
    folded: int = 0
    warp_cycles_before: float | None = None
    warp_cycles_after: float | None = None
    """For a simulated stall reason: the cycles that all warps of a launch spent in it."""
    verdict: Verdict = "unknown"


class RowChange(Struct, frozen=True):
    """A line, a function or a call. Its place is that after the change, unless it is gone."""

    name: str
    file: str | None
    line: int | None
    seconds_before: float | None
    seconds_after: float | None
    share_before: float
    share_after: float
    line_before: int | None = None
    text: str | None = None
    depth: int | None = None
    amount_before: float | None = None
    amount_after: float | None = None
    warp_cycles_before: float | None = None
    warp_cycles_after: float | None = None
    """For a simulated kernel: the cycles that all warps of a launch spent here."""
    folded: int = 0
    verdict: Verdict = "unknown"


class Totals(Struct, frozen=True):
    """The sums of the metric that the places are shares of. They stand in for times that are missing."""

    metric: str
    per: Literal["launch", "run"]
    before: float
    after: float


class Comparison(Struct, frozen=True, kw_only=True):
    """What changed in one launch of a kernel, or in one run of a program."""

    before: str
    after: str
    short_name: str
    seconds_before: float | None
    seconds_after: float | None
    totals: Totals | None
    speedup: float | None
    verdict: Verdict
    unknown_because: str | None = None
    noise: float
    """This is the change that chance could make, as a part of the time."""
    noise_from: NoiseFrom
    differences: list[str]
    """Sentences on what differs besides the code, such as the device."""
    cause_model: str
    """This is the name of the cause model that fits the device after the change."""
    causes: list[CauseChange]
    rows: list[RowChange]
    calls: list[RowChange]
    findings_gone: list[Finding]
    findings_new: list[Finding]
    """These are the findings that cost more time than before, whether or not their rules held then."""
    findings_uncovered: list[Finding] = []
    """These are the findings that appeared but cost no more time than before."""
    rules_grown: list[str] = []
    """These are the rules of those in `findings_new` that held before too."""
    rules_not_compared: list[str] = []
    """These are the rules that hold on one side and that the other side lacks the data for."""


class KernelTotal(Struct, frozen=True, kw_only=True):
    """What changed in the sum of all launches of all kernels. That sum is not the program's elapsed time."""

    seconds_before: float | None
    seconds_after: float | None
    launches_before: int | None
    launches_after: int | None
    untimed_launches: int
    """This is how many launches on both sides have no duration. Each counts as the mean of its kernel."""
    is_same_part: bool = False
    """Both sides have only a part of their runs, but the same launches, so the verdict is of those."""
    speedup: float | None
    verdict: Verdict
    unknown_because: str | None
    noise: float
    noise_from: NoiseFrom


class Unpaired(Struct, frozen=True):
    """A kernel or run that only one side has."""

    name: str
    short_name: str
    seconds: float | None
    """This is the mean of its launches or runs."""
    findings: list[Finding]
    new_rules: list[str] = []
    """The findings of these rules cost more time than they did in the kernels that are gone."""
    launches: int | None = None

    @property
    def new_findings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.rule in self.new_rules]


class Diff(Struct, frozen=True, kw_only=True):
    schema: int = 1
    warnings: list[ProfileWarning]
    subjects: list[Comparison]
    only_before: list[Unpaired]
    only_after: list[Unpaired]
    more_subjects: int = 0
    """This is how many pairs a limit cut."""
    kernel_total: KernelTotal | None = None
    """It is None for programs, and for kernels that the user chose."""

    @property
    def total_repeats_pair(self) -> bool:
        """Tell whether there is just one kernel, launched equally often, so that the total adds nothing."""
        has_one_kernel = len(self.subjects) + self.more_subjects == 1
        total = self.kernel_total
        return (
            total is not None
            and has_one_kernel
            and not (self.only_before or self.only_after)
            and total.launches_before == total.launches_after
            and (total.speedup is not None or self.subjects[0].speedup is None)
        )


def prune(diff: Diff, rows: int | None, pairs: int | None) -> Diff:
    """Cut the lists to these lengths, where 0 or None keeps all.

    The pairs with new findings stay first, and then those that changed most.
    """
    ranked = sorted(diff.subjects, key=lambda pair: (not pair.findings_new, -seconds_changed(pair)))
    kept = {id(pair) for pair in ranked[: pairs or None]}
    subjects = [
        replace(
            pair,
            causes=_prune_causes(pair.causes, rows or None),
            rows=_prune_rows(pair.rows, rows or None),
            calls=_prune_calls(pair.calls, rows or None),
        )
        for pair in diff.subjects
        if id(pair) in kept
    ]
    return replace(diff, subjects=subjects, more_subjects=diff.more_subjects + len(ranked) - len(subjects))


def amounts(change: RowChange | CauseChange) -> tuple[float, float] | None:
    """Give the seconds before and after, else the counts that stand in for them, else None."""
    if change.seconds_before is not None and change.seconds_after is not None:
        return change.seconds_before, change.seconds_after
    if isinstance(change, RowChange) and change.amount_before is not None and change.amount_after is not None:
        return change.amount_before, change.amount_after
    return None


def size(change: RowChange | CauseChange) -> float:
    """Give how far an amount moved, or a share if there are no amounts."""
    before, after = amounts(change) or (change.share_before or 0, change.share_after or 0)
    return abs(after - before)


def seconds_changed(pair: Comparison) -> float:
    return abs((pair.seconds_after or 0) - (pair.seconds_before or 0))


def _prune_rows(rows: Iterable[RowChange], limit: int | None) -> list[RowChange]:
    return fold(sorted(rows, key=size, reverse=True), limit, _sum_rows)


def _prune_calls(calls: Sequence[RowChange], limit: int | None) -> list[RowChange]:
    """The limit holds for the callees of each call. Callers stay ahead of their callees."""
    top = 0
    callees, path = defaultdict(list), [top]
    for call in calls:
        depth = call.depth or 0
        callees[path[depth]].append(call)
        path[depth + 1 :] = [id(call)]
    kept, stack = [], _prune_rows(callees[top], limit)[::-1]
    while stack:
        call = stack.pop()
        kept.append(call)
        stack += _prune_rows(callees.get(id(call), ()), limit)[::-1]
    return kept


def _prune_causes(
    causes: Sequence[CauseChange], limit: int | None, parent: str | None = None
) -> list[CauseChange]:
    """Level 1 stays whole and in its order, and so does a split into few parts."""
    children = [cause for cause in causes if cause.parent == parent]
    if parent and len(children) > _MAX_PARTS_KEPT_WHOLE:
        children = fold(sorted(children, key=size, reverse=True), limit, _sum_causes)
    kept = []
    for child in children:
        kept += [child, *_prune_causes(causes, limit, child.id)]
    return kept


def _sum_rows(rows: list[RowChange]) -> RowChange:
    return RowChange(
        name=f"{len(rows):,} more",
        file=None,
        line=None,
        seconds_before=total(row.seconds_before for row in rows),
        seconds_after=total(row.seconds_after for row in rows),
        share_before=sum(row.share_before for row in rows),
        share_after=sum(row.share_after for row in rows),
        depth=rows[0].depth,
        amount_before=total(row.amount_before for row in rows),
        amount_after=total(row.amount_after for row in rows),
        warp_cycles_before=total(row.warp_cycles_before for row in rows),
        warp_cycles_after=total(row.warp_cycles_after for row in rows),
        folded=len(rows),
    )


def _sum_causes(causes: list[CauseChange]) -> CauseChange:
    parent = causes[0].parent
    return CauseChange(
        id=f"{parent}.other",
        parent=parent,
        title=f"{len(causes)} more",
        seconds_before=total(cause.seconds_before for cause in causes),
        seconds_after=total(cause.seconds_after for cause in causes),
        share_before=total(cause.share_before for cause in causes),
        share_after=total(cause.share_after for cause in causes),
        folded=len(causes),
        warp_cycles_before=total(cause.warp_cycles_before for cause in causes),
        warp_cycles_after=total(cause.warp_cycles_after for cause in causes),
    )
