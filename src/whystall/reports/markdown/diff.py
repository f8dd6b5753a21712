"""A comparison."""

from collections.abc import Iterator

from whystall.analysis.diff.results import Comparison, Diff
from whystall.reports import comparing, words
from whystall.reports.markdown.writing import INDENT, caveats, code, document, finding, prose, table

# Hosts refuse a comment beyond about 65,000 characters.
_MOST_DETAILED = 10


def render(diff: Diff) -> bytes:
    rows = (
        [
            code(s.short_name),
            words.duration(s.seconds_before),
            words.duration(s.seconds_after),
            comparing.standing(s),
        ]
        for s in diff.subjects
    )
    ranking = table(("", "before", "after", "verdict"), rows, [1, 2]) if len(diff.subjects) > 1 else ""
    detailed = sorted(comparing.worth_detail(diff), key=lambda each: not each.findings_new)[:_MOST_DETAILED]
    notes = "<br>\n".join(map(prose, comparing.other_differences(diff, detailed)))
    details = (block for each in detailed for block in _comparison(each))
    added = "\n".join(
        finding(each, f"- New in {code(subject.short_name)}:")
        for subject in diff.only_after[:_MOST_DETAILED]
        for each in subject.findings
    )
    return document(
        [ranking, notes, *details, *map(prose, comparing.unpaired(diff)), added, caveats(diff.warnings)]
    )


def _comparison(each: Comparison) -> Iterator[str]:
    yield f"### {code(each.short_name)}"
    yield "<br>\n".join(map(prose, [comparing.outcome(each), *each.differences]))
    telling = comparing.telling_causes(each)
    causes = ([INDENT * comparing.depth(c, telling) + prose(c.title), *comparing.cells(c)] for c in telling)
    yield table(("cause", *comparing.HEADINGS), causes, [1, 2, 3])
    rows = (
        [code(comparing.name(row)), *comparing.cells(row), code(row.text or "")]
        for row in comparing.telling_rows(each)
    )
    yield table(("place", *comparing.HEADINGS, ""), rows, [1, 2, 3])
    gone = [f"- Gone: {prose(old.title)} ({code(old.rule)})" for old in each.findings_gone]
    yield "\n".join([*(finding(new, "- New:") for new in each.findings_new), *gone])
