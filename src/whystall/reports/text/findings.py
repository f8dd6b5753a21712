"""Findings: the place, the evidence, the fix and the gain."""

from collections.abc import Iterator

from rich.text import Text

from whystall.analysis.results import Finding, Gain, Subject
from whystall.reports.text import words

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


def gain(estimate: Gain) -> str:
    expected, at_most = estimate.expected, estimate.at_most
    if at_most is not None and at_most < 0.005:
        return "saves under 1%"
    # Rounded to 100%, a bound says nothing, and a guess promises a kernel that takes no time.
    bound = None if at_most is None or at_most >= 0.995 else f"at most {at_most:.0%}"
    guess = None if expected is None else "little" if expected < 0.005 else f"about {min(expected, 0.99):.0%}"
    return f"saves {', '.join(filter(None, (guess, bound)))}" if guess or bound else "gain unknown"


def _heading(number: int, finding: Finding, width: int) -> Iterator[Text]:
    heading = Text(f"{number}. {finding.title}", "bold")
    if finding.line or finding.function:
        heading.append(f", {words.place(finding.file, finding.line, finding.function)}", "cyan")
    heading.append(f" [{finding.rule}]", "not bold dim")
    saves = gain(finding.gain)
    if len(heading) + len(saves) + 2 > width:
        yield heading
        heading = Text(style="bold")
    yield heading.append(saves.rjust(width - len(heading)))
