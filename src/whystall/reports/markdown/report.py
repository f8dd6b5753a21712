"""The report of `analyze`, and a view."""

from collections.abc import Iterator

from whystall.analysis.results import Cause, Report, Subject
from whystall.analysis.views.results import View
from whystall.reports import words
from whystall.reports.markdown.writing import INDENT, caveats, code, document, finding, prose, table

_LEAST_SHARE = 0.001


def render(report: Report) -> bytes:
    rows = ([code(s.short_name), words.length(s), prose(s.summary)] for s in report.subjects)
    ranking = table(("", "time", "summary"), rows, [1]) if len(report.subjects) > 1 else ""
    details = (block for subject in report.subjects if not subject.folded for block in _subject(subject))
    return document([ranking, *details, caveats(report.warnings)])


def render_view(view: View) -> bytes:
    first = next(iter(view.rows), None)
    extra = [*(["min", "mean", "max"] if first and first.stats else []), *((first and first.derived) or ())]
    rows = []
    for row in view.rows:
        values = [
            row.inclusive,
            row.exclusive,
            *([row.stats.min, row.stats.mean, row.stats.max] if row.stats else []),
        ]
        rows.append(
            [
                INDENT * (row.depth or 0) + code(row.name),
                *map(words.figure, [*values, *(row.derived or {}).values()]),
            ]
        )
    headings = [code(view.metric.name), "inclusive", "exclusive", *map(prose, extra)]
    return document([table(headings, rows, range(1, len(headings))), caveats(view.warnings)])


def _subject(subject: Subject) -> Iterator[str]:
    yield f"### {code(subject.short_name)}"
    facts = " · ".join(filter(None, (subject.device, words.length(subject), subject.basis)))
    yield f"{prose(facts)}<br>\n{prose(subject.summary)}"
    shown = (
        c
        for c in subject.causes
        if not c.indicator and (c.parent is None or abs(c.share or 0) >= _LEAST_SHARE)
    )
    yield table(("cause", "share", "time", "where"), map(_cause, shown), [1, 2])
    lines = (
        [code(words.place(row.file, row.line, row.function)), words.percent(row.share), code(row.text or "")]
        for row in subject.lines
        if not row.folded and (row.line or row.function)
    )
    yield table(("line", "share", "source"), lines, [1])
    yield "\n".join(finding(each, f"{n}.") for n, each in enumerate(subject.findings, 1))


def _cause(cause: Cause) -> list[str]:
    top = next((code(words.place(place.file, place.line)) for place in cause.lines[:1] if place.line), "")
    return [
        INDENT * bool(cause.parent) + prose(cause.title),
        words.percent(cause.share),
        words.duration(cause.seconds),
        top,
    ]
