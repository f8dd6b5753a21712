"""Puts the page of a comparison together."""

from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from whystall.analysis.diff.results import Diff, RowChange
from whystall.analysis.page.page import explanations
from whystall.analysis.page.results import DiffPage
from whystall.analysis.page.sources import SharedText, withheld_caveat
from whystall.analysis.results import Finding

_Quoting = TypeVar("_Quoting", Finding, RowChange)

ROWS_BY_DEFAULT, PAIRS_BY_DEFAULT = 500, 100


def build_diff_page(diff: Diff, sides: Sequence[SharedText]) -> DiffPage:
    """Lines were paired by all the text that was found. Only now is that dropped which may not be shared."""
    withheld: dict[str, None] = {}

    def shared(rows: Sequence[_Quoting]) -> list[_Quoting]:
        kept = []
        for row in rows:
            is_shared = row.text is None or any(row.text == side.line(row.file, row.line) for side in sides)
            if not is_shared and row.file and any(side.is_withheld(row.file) for side in sides):
                withheld[row.file] = None
            kept.append(row if is_shared else replace(row, text=None))
        return kept

    subjects = [
        replace(
            each,
            rows=shared(each.rows),
            calls=shared(each.calls),
            findings_gone=shared(each.findings_gone),
            findings_new=shared(each.findings_new),
        )
        for each in diff.subjects
    ]
    gone, new = (
        [replace(each, findings=shared(each.findings)) for each in side]
        for side in (diff.only_before, diff.only_after)
    )
    warnings = [*diff.warnings, *withheld_caveat(list(withheld))]
    names = [cause.id for each in subjects for cause in each.causes]
    names += [finding.rule for each in subjects for finding in (*each.findings_gone, *each.findings_new)]
    names += [finding.rule for each in new for finding in each.findings]
    return DiffPage(
        replace(diff, subjects=subjects, only_before=gone, only_after=new, warnings=warnings),
        explanations(names, subjects[0].cause_model if subjects else ""),
    )
