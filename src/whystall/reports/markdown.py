"""Reports, views and comparisons as Markdown, for a comment on a pull request.

Names and source come from the input, so they go through `_code` or `_prose`, after which they cannot be
markup, a link or a mention.
"""

import re
from collections.abc import Container, Iterable, Iterator, Sequence

from whystall.analysis.diff.results import Comparison, Diff
from whystall.analysis.results import Cause, Finding, Line, Report, Subject
from whystall.analysis.views.results import View
from whystall.escaping import printable
from whystall.profile import ProfileWarning, Tuning
from whystall.reports import changes, words
from whystall.reports.tunings import describe_tuning, trial_table

_MIN_CAUSE_SHARE = 0.001
# Code hosts refuse a comment beyond about 65,000 characters.
_MAX_DETAILED_PAIRS = 10
_MAX_CODE_WIDTH = 120
_INDENT = "&emsp;"
_LINE_BREAK = "<br>\n"


def render(report: Report) -> bytes:
    blocks = []
    if len(report.subjects) > 1:
        rows = (
            [
                _code(subject.short_name),
                words.length(subject),
                _prose(f"{subject.summary} {words.likely_range(subject)}".strip()),
            ]
            for subject in report.subjects
        )
        blocks.append(_table(("", "time", "summary"), rows, numeric=[1]))
    if totals := words.notable_totals(report.rule_totals):
        rows = (
            [_code(total.rule), words.rule_total(total), ", ".join(map(_code, total.kernels))]
            for total in totals
        )
        blocks.append(_table(("the fix for", "of all kernels' time", "in"), rows, numeric=[]))
    for subject in (*report.subjects, *report.gpus):
        if not subject.folded:
            blocks += _subject(subject)
    for tuning in report.tunings:
        blocks += _tuning(tuning)
    return _document(blocks, report.warnings)


def render_view(view: View) -> bytes:
    name, unit = view.metric.name, view.metric.unit
    # Unlike the text, the table has the values as they were recorded.
    headings = [
        _code(name if unit in name or unit == "events" else f"{name} ({unit})"),
        "inclusive",
        "exclusive",
    ]
    for first in view.rows[:1]:
        headings += ["min", "mean", "max"] if first.stats else []
        headings += map(_prose, first.derived or ())
    rows = []
    for row in view.rows:
        values = [row.inclusive, row.exclusive]
        values += [row.stats.min, row.stats.mean, row.stats.max] if row.stats else []
        values += (row.derived or {}).values()
        label = _INDENT * (row.depth or 0) + _code(row.name) + " (estimated)" * row.is_estimated
        rows.append([label, *map(words.figure, values)])
    return _document([_table(headings, rows, numeric=range(1, len(headings)))], view.warnings)


def render_diff(diff: Diff) -> bytes:
    blocks = [_prose(changes.describe_total(diff) or "")]
    if len(diff.subjects) > 1:
        blocks.append(
            _table(("", "before", "after", "verdict"), map(_pair_row, diff.subjects), numeric=[1, 2])
        )
    detailed = sorted(changes.changed_pairs(diff), key=lambda pair: not pair.findings_new)[
        :_MAX_DETAILED_PAIRS
    ]
    blocks.append(_LINE_BREAK.join(map(_prose, changes.other_differences(diff, detailed))))
    for pair in detailed:
        blocks += _pair(pair)
    blocks += map(_prose, changes.describe_unpaired(diff))
    added = (
        _finding(finding, f"- New in {_code(kernel.short_name)}:")
        for kernel in diff.only_after[:_MAX_DETAILED_PAIRS]
        for finding in kernel.findings
    )
    return _document([*blocks, "\n".join(added)], diff.warnings)


def _subject(subject: Subject) -> Iterator[str]:
    yield f"### {_code(subject.short_name)}"
    facts = " · ".join(words.facts(subject))
    yield _prose(facts) + _LINE_BREAK + _prose(f"{subject.summary} {words.launch_sites(subject)}".strip())
    depths: dict[str | None, int] = {None: -1}
    for cause in subject.causes:
        depths[cause.id] = depths.get(cause.parent, 0) + 1
    causes = (
        _cause_row(cause, depths[cause.id])
        for cause in subject.causes
        if not cause.indicator and (cause.parent is None or abs(cause.share or 0) >= _MIN_CAUSE_SHARE)
    )
    yield _table(("cause", "share", "time", "where"), causes, numeric=[1, 2])
    if any(row.line or row.function for row in subject.lines):
        yield _table(("line", "share", "source"), map(_line_row, subject.lines), numeric=[1])
    kernels = (
        [
            _code(row.short_name),
            words.percent(row.share),
            words.duration(row.seconds),
            _prose(row.summary or ""),
        ]
        for row in subject.kernels
    )
    yield _table(("kernel", "share", "time", ""), kernels, numeric=[1, 2])
    yield _code(subject.record_command or "")
    yield "\n".join(_finding(finding, f"{number}.") for number, finding in enumerate(subject.findings, 1))
    if subject.more_findings:
        yield f"And {words.plural(subject.more_findings, 'more finding')}."
    yield _prose(words.together(subject))


def _cause_row(cause: Cause, depth: int) -> list[str]:
    top_line = next((words.place(place.file, place.line) for place in cause.lines[:1] if place.line), "")
    return [
        _INDENT * depth + _prose(cause.title),
        words.percent(cause.share),
        words.duration(cause.seconds),
        _code(top_line),
    ]


def _line_row(row: Line) -> list[str]:
    place = words.place(row.file, row.line, row.function)
    name = words.plural(row.folded, "more line") if row.folded else _code(place)
    return [name, words.percent(row.share), _code(row.text or "")]


def _tuning(tuning: Tuning) -> Iterator[str]:
    headings, rows, numeric_columns = trial_table(tuning)
    yield f"### Tuning {_code(tuning.kernel)}"
    yield _prose(describe_tuning(tuning))
    # The reason for a failure goes into the last column.
    filled = ([*row[:-1], *[""] * (len(headings) - len(row)), row[-1]] for row in rows)
    cells = [list(map(_escape, map(printable, row))) for row in (headings, *filled)]
    yield _table(cells[0], cells[1:], numeric=range(numeric_columns))


def _pair_row(pair: Comparison) -> list[str]:
    times = map(words.duration, (pair.seconds_before, pair.seconds_after))
    return [_code(pair.short_name), *times, changes.short_verdict(pair)]


def _pair(pair: Comparison) -> Iterator[str]:
    yield f"### {_code(pair.short_name)}"
    yield _LINE_BREAK.join(map(_prose, [changes.describe_pair(pair), *pair.differences]))
    causes = changes.changed_causes(pair)
    cause_rows = (
        [_INDENT * depth + _prose(cause.title), *changes.cells(cause)]
        for cause, depth in zip(causes, changes.depths(causes), strict=True)
    )
    yield _table(("cause", *changes.HEADINGS), cause_rows, numeric=[1, 2, 3])
    place_rows = (
        [_code(changes.row_name(row)), *changes.cells(row), _code(row.text or "")]
        for row in changes.changed_rows(pair)
    )
    yield _table(("place", *changes.HEADINGS, ""), place_rows, numeric=[1, 2, 3])
    in_full, by_name = [], []
    for label, finding in changes.labelled_findings(pair):
        if label in ("new", "worse"):
            in_full.append(_finding(finding, f"- {label.capitalize()}:"))
        else:
            heading = "Gone" if label == "gone" else "Uncovered, and costs no more than before"
            by_name.append(f"- {heading}: {_prose(finding.title)} ({_code(finding.rule)})")
    yield "\n".join([*in_full, *by_name])


def _finding(finding: Finding, label: str) -> str:
    place = f" at {_code(words.place(finding.file, finding.line))}" if finding.line else ""
    lines = [
        f"{label} **{_prose(finding.title)}**{place} ({_code(finding.rule)}): {words.gain(finding.gain)}"
    ]
    lines += filter(None, (_code(finding.text or ""), _prose(finding.evidence), _prose(finding.fix)))
    return f"{_LINE_BREAK}   ".join(lines)


def _document(blocks: Iterable[str], warnings: Iterable[ProfileWarning]) -> bytes:
    warning_list = "\n".join(f"- {_code(warning.code)}: {_prose(warning.message)}" for warning in warnings)
    return ("\n\n".join(filter(None, (*blocks, warning_list))) + "\n").encode(errors="replace")


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, numeric: Container[int]) -> str:
    """The columns at the positions in `numeric` are aligned right. A table without rows is left out."""
    head, *body = ([cell.replace("|", "\\|") for cell in row] for row in (headings, *rows))
    rule = ["--:" if column in numeric else "---" for column in range(len(headings))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, rule, *body)) if body else ""


def _code(text: str) -> str:
    plain = words.clipped(text, _MAX_CODE_WIDTH)
    if "`" not in plain:
        return f"`{plain}`" if plain else ""
    fence = "`" * (max(map(len, re.findall("`+", plain))) + 1)
    return f"{fence} {plain} {fence}"


def _prose(text: str) -> str:
    """Escape one of our sentences, which may hold names. Its commands in backquotes stay code."""
    # A backquote within a word is part of a name.
    parts = re.split(r"((?<![^\s(])`[^`]+`(?![^\s.,;:)]))", printable(text))
    return "".join(part if position % 2 else _escape(part) for position, part in enumerate(parts))


def _escape(text: str) -> str:
    without_markup = re.sub(r"[\\`*_\[\]<>&~$!]", r"\\\g<0>", text)
    # A word joiner after these keeps a host from making a mention, a reference or a link of them.
    return re.sub(r"[@#]|:(?=/)|(?<=www)\.", "\\g<0>\u2060", without_markup)
