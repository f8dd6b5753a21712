"""Findings: the place, the evidence, the fix and the gain."""

from collections.abc import Iterator

from rich.text import Text

from whystall.analysis.results import Finding, Subject
from whystall.reports import words

_INDENT = "   "


def findings(subject: Subject, width: int, *, in_full: int | None) -> Iterator[Text]:
    """Those after the first `in_full` get only their heading."""
    for number, finding in enumerate(subject.findings, 1):
        yield from _heading(number, finding, width)
        if in_full is None or number <= in_full:
            if finding.text:
                yield Text(words.clipped(f"{_INDENT}{finding.line} │ {finding.text}", width), "cyan")
            yield from map(Text, words.wrapped(finding.evidence, width, _INDENT))
            yield from (Text(line, "green") for line in words.wrapped(finding.fix, width, _INDENT))
    if subject.more_findings:
        yield Text(f"{_INDENT}and {words.plural(subject.more_findings, 'more finding')}", "dim")


def _heading(number: int, finding: Finding, width: int) -> Iterator[Text]:
    heading = Text(f"{number}. {finding.title}", "bold")
    if finding.line or finding.function:
        heading.append(f", {words.place(finding.file, finding.line, finding.function)}", "cyan")
    heading.append(f" [{finding.rule}]", "not bold dim")
    saves = words.gain(finding.gain)
    if len(heading) + len(saves) + 2 > width:
        yield heading
        heading = Text(style="bold")
    yield heading.append(saves.rjust(width - len(heading)))
