"""The report of `demo`: the slow kernel, and what its first finding's fix then gained."""

from msgspec.structs import replace
from rich.text import Text

from whystall.analysis.results import Report
from whystall.reports import words
from whystall.reports.text import report as text
from whystall.reports.text.blocks import paragraphs


def render(report: Report, width: int, limit: int | None) -> list[Text]:
    if limit is not None:
        return text.render(report, width, limit)
    before, after = report.subjects
    assert before.seconds
    assert after.seconds
    outcome = (
        f"{after.short_name} is the same kernel with the first fix. It takes "
        f"{words.duration(after.seconds)}, which saves {1 - after.seconds / before.seconds:.0%}. "
        "For your own code: `whystall sim app.cu`"
    )
    slow = replace(report, subjects=[replace(before, findings=before.findings[:1])])
    return paragraphs(
        [text.render(slow, width, None), (Text(line, "bold") for line in words.wrapped(outcome, width))]
    )
