"""The table of a subject's hottest lines."""

from collections.abc import Iterator

from rich.text import Text

from whystall.analysis.results import Line, Subject, Wait
from whystall.escaping import printable
from whystall.reports import words

_METRICS = {
    "warp_instructions": "instructions executed",
    "latency": "latency from issue to completion, which is not lost time",
    "threads_reached": "lanes that reach them",
}
# A wait is worth a sentence if it has this much of the kernel, and this much of its line.
_NOTABLE_SHARE, _NOTABLE_PART = 0.02, 0.25


def lines(subject: Subject, width: int) -> Iterator[Text]:
    rows = subject.lines
    is_one_place = sum(row.share for row in rows[1:]) < _NOTABLE_SHARE
    if not any(row.line for row in rows) and (is_one_place or subject.hot_functions):
        # The table would only repeat the subject's name, or its functions.
        return
    yield heading(subject)
    names = [_name(row) for row in rows]
    causes = [main_cause(row) for row in rows]
    name_width, cause_width = min(max(map(len, names)), width * 2 // 5), max(map(len, causes))
    for row, name, cause in zip(rows, names, causes, strict=True):
        blamed = "" if row.blamed_share is None else f"{words.percent(row.blamed_share):>7}"
        line = Text(f"{words.percent(row.share):>7}{blamed}  ")
        indent = len(line)
        line.append(words.clipped_start(name, name_width).ljust(name_width), "dim" if row.folded else "cyan")
        line.append(f"  {cause:{cause_width}}", "dim")
        yield _with_text(line, row.text, width)
        for wait in notable_waits(row)[:1]:
            yield _with_text(Text(f"{'':{indent}}└ {waits_for(row, wait)}", "yellow"), wait.text, width)


def heading(subject: Subject) -> Text:
    metric = subject.line_metric or ""
    samples = f"{subject.counts.samples:,} " if metric == "samples" and subject.counts.samples else ""
    if subject.basis == "simulated" and metric == "samples":
        samples, metric = "", "warps' cycles"
    has_blame = any(row.blamed_share is not None for row in subject.lines)
    blame = f", as {'sampled' if subject.basis == 'measured' else 'spent'} and as blamed" * has_blame
    return Text.assemble(
        ("lines", "bold"),
        (f" · share of {samples}{printable(_METRICS.get(metric, metric))}{blame}", "dim"),
    )


def notable_waits(row: Line) -> list[Wait]:
    return [
        w for w in row.waits_for if w.share >= max(_NOTABLE_SHARE, _NOTABLE_PART * row.share) and not w.folded
    ]


def waits_for(row: Line, wait: Wait) -> str:
    place = (
        f"line {wait.line}"
        if wait.line and wait.file == row.file
        else words.place(wait.file, wait.line, wait.function)
    )
    return f"{wait.share:.1%} waits for the {wait.operation} {'at ' * bool(wait.line)}{place}"


def main_cause(row: Line) -> str:
    return next((f"{part:.0%} {printable(cause)}" for cause, part in row.causes.items()), "")


def _name(row: Line) -> str:
    return (
        words.plural(row.folded, "more line") if row.folded else words.place(row.file, row.line, row.function)
    )


def _with_text(line: Text, text: str | None, width: int) -> Text:
    room = width - len(line) - 3
    return line.append(f" │ {words.clipped(text, room)}", "default") if text and room > 12 else line
