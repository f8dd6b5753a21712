"""The ranked table that opens a report of many kernels or runs."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from whystall.analysis.results import Subject
from whystall.reports import words

_RESOURCES = {"dram": "DRAM", "l2": "L2", "l1": "L1"}
_HEADINGS = ("launches", "time", "share", "busiest", "largest loss")
_NUMERIC = (1, 2, 3)


def ranking(subjects: Sequence[Subject], width: int) -> Iterator[Text]:
    rows = [_cells(subject, name) for subject, name in zip(subjects, _names(subjects), strict=True)]
    headings = ("kernel" if subjects[0].kind == "kernel" else "run", *_HEADINGS)
    used = [n for n in range(len(headings)) if any(row[n] for row in rows)]
    widths = {n: max(len(row[n]) for row in (headings, *rows)) for n in used}
    widths[0] = min(widths[0], max(width - sum(widths[n] + 2 for n in used[1:]), 24))
    for row in (headings, *rows):
        cells = (row[n].rjust(widths[n]) if n in _NUMERIC else words.padded(row[n], widths[n]) for n in used)
        yield Text(words.clipped("  ".join(cells).rstrip(), width), "bold" if row is headings else "")


def _names(subjects: Sequence[Subject]) -> list[str]:
    """Runs of one command differ only by the numbers that warnings give them."""
    names = [subject.short_name for subject in subjects]
    if subjects[0].kind == "kernel" or len(set(names)) == len(names):
        return names
    return [f"{n}. " * (not s.folded) + s.short_name for n, s in enumerate(subjects, 1)]


def _cells(subject: Subject, name: str) -> tuple[str, ...]:
    limit = subject.limit
    return (
        name,
        f"{subject.launches:,}" if subject.launches and subject.kind == "kernel" else "",
        words.length(subject),
        "" if subject.share is None else words.percent(subject.share),
        f"{_RESOURCES.get(limit.resource, limit.resource)} {limit.utilization:.0%}" if limit else "",
        _largest_loss(subject),
    )


def _largest_loss(subject: Subject) -> str:
    if not (loss := words.largest_loss(subject.bottleneck, subject)):
        return ""
    return loss.title + ("" if loss.share is None else f" {loss.share:.0%}")
