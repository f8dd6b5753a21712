"""Orders changes by their size, and sums those that a limit cuts in one more row."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from whystall.analysis.diff.results import CauseChange, Comparison, Diff, RowChange
from whystall.analysis.pruning import fold, total


def prune(diff: Diff, rows: int | None, pairs: int | None) -> Diff:
    """0 or None is all. Of the pairs, those stay that have new findings, then those that changed most."""
    changes = [(not each.findings_new, -seconds_changed(each)) for each in diff.subjects]
    kept = sorted(sorted(range(len(changes)), key=changes.__getitem__)[: pairs or None])
    subjects = [
        replace(
            each,
            causes=_prune_causes(each.causes, rows or None),
            rows=_prune_rows(each.rows, rows or None),
            calls=_prune_calls(each.calls, rows or None),
        )
        for each in map(diff.subjects.__getitem__, kept)
    ]
    return replace(diff, subjects=subjects, more_subjects=diff.more_subjects + len(changes) - len(kept))


def amounts(change: RowChange | CauseChange) -> tuple[float, float] | None:
    """Before and after, in seconds or else in what stands in for them. None if there are only shares."""
    if change.seconds_before is not None and change.seconds_after is not None:
        return change.seconds_before, change.seconds_after
    if isinstance(change, RowChange) and change.amount_before is not None and change.amount_after is not None:
        return change.amount_before, change.amount_after
    return None


def size(change: RowChange | CauseChange) -> float:
    before, after = amounts(change) or (change.share_before or 0, change.share_after or 0)
    return abs(after - before)


def seconds_changed(pair: Comparison) -> float:
    return abs((pair.seconds_after or 0) - (pair.seconds_before or 0))


def _prune_rows(rows: Iterable[RowChange], limit: int | None) -> list[RowChange]:
    return fold(sorted(rows, key=size, reverse=True), limit, _other_rows)


def _prune_calls(calls: Sequence[RowChange], limit: int | None) -> list[RowChange]:
    children, path = defaultdict(list), [0]
    for row in calls:
        children[path[row.depth or 0]].append(row)
        path[(row.depth or 0) + 1 :] = [id(row)]
    kept, waiting = [], _prune_rows(children[0], limit)[::-1]
    while waiting:
        kept.append(row := waiting.pop())
        waiting += _prune_rows(children.get(id(row), ()), limit)[::-1]
    return kept


def _prune_causes(
    causes: Sequence[CauseChange], limit: int | None, parent: str | None = None
) -> list[CauseChange]:
    """Level 1 stays whole and in its order, as do pairs."""
    children = [cause for cause in causes if cause.parent == parent]
    if parent and len(children) > 3:
        children = fold(sorted(children, key=size, reverse=True), limit, _other_causes)
    return [each for child in children for each in (child, *_prune_causes(causes, limit, child.id))]


def _other_rows(rows: list[RowChange]) -> RowChange:
    seconds = total(row.seconds_before for row in rows), total(row.seconds_after for row in rows)
    shares = sum(row.share_before for row in rows), sum(row.share_after for row in rows)
    return RowChange(
        f"{len(rows):,} more",
        None,
        None,
        *seconds,
        *shares,
        depth=rows[0].depth,
        amount_before=total(row.amount_before for row in rows),
        amount_after=total(row.amount_after for row in rows),
        folded=len(rows),
    )


def _other_causes(rows: list[CauseChange]) -> CauseChange:
    fields = ("seconds_before", "seconds_after", "share_before", "share_after")
    old, new, share_old, share_new = (total(getattr(row, name) for row in rows) for name in fields)
    parent = rows[0].parent
    return CauseChange(
        f"{parent}.other", parent, f"{len(rows)} more", old, new, share_old, share_new, len(rows)
    )
