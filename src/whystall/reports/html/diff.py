"""The page of `diff`, in the words of its other forms."""

from collections.abc import Sequence

from whystall.analysis.diff.pruning import amounts
from whystall.analysis.diff.results import CauseChange, Comparison, RowChange
from whystall.analysis.page.results import DiffPage
from whystall.reports import comparing
from whystall.reports.html.document import document


def render(page: DiffPage) -> bytes:
    diff = page.diff
    data = {
        "kind": "diff",
        "warnings": diff.warnings,
        "unpaired": list(comparing.unpaired(diff)),
        # The list of pairs shows the details of none.
        "differences": list(comparing.other_differences(diff, ())),
        "added": [
            {"short_name": each.short_name, "findings": each.findings}
            for each in diff.only_after
            if each.findings
        ],
        "pairs": [_pair(each) for each in diff.subjects],
        "explanations": page.explanations,
    }
    return document(diff.subjects[0].short_name if diff.subjects else "diff", data)


def _pair(each: Comparison) -> dict[str, object]:
    return {
        "short_name": each.short_name,
        "seconds_before": each.seconds_before,
        "seconds_after": each.seconds_after,
        "verdict": each.verdict,
        "speedup": comparing.standing(each),
        "outcome": comparing.outcome(each),
        "differences": each.differences,
        "main_causes": _changes(comparing.telling_causes(each)),
        "main_rows": _changes(comparing.telling_rows(each)),
        "causes": _changes(comparing.telling_causes(each, is_whole=True)),
        "rows": _changes(each.rows),
        "calls": _changes(each.calls),
        "findings_gone": each.findings_gone,
        "findings_new": each.findings_new,
    }


def _changes(rows: Sequence[CauseChange | RowChange]) -> list[dict[str, object]]:
    """All the bars of a table are amounts, or else all are shares. What a side lacks has no bar."""
    has_amounts, changes = any(map(amounts, rows)), list[dict[str, object]]()
    for row in rows:
        before, after = row.share_before, row.share_after
        if has_amounts:
            before, after = amounts(row) or (row.seconds_before, row.seconds_after)
        changes.append(
            {
                "name": comparing.name(row),
                "depth": comparing.depth(row, rows),
                "cells": comparing.cells(row),
                "before": before,
                "after": after,
                "cause": row.id if isinstance(row, CauseChange) else None,
                "text": row.text if isinstance(row, RowChange) else None,
            }
        )
    return changes
