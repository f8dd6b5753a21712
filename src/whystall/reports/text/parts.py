"""A CPU's level 1 again, for each phase, function and track; and its events."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from whystall.analysis.results import Breakdown, EventCount, Subject
from whystall.escaping import printable
from whystall.reports import words

_HEADINGS = {
    "retiring": "retiring",
    "bad_speculation": "bad spec",
    "frontend_bound": "frontend",
    "backend_bound": "backend",
    "smt_contention": "SMT",
}
_CELL, _LEAST_NAME = 9, 20
_EVENTS_BY_DEFAULT = 12


def tables(subject: Subject, width: int, *, is_whole: bool) -> Iterator[Iterator[Text]]:
    """A table of the functions, and one for each other kind of part of which there are several."""
    if subject.kind == "program":
        tables = {"phases": subject.phases, "functions": subject.functions, "tracks": subject.tracks}
        for title, rows in (tables | ({"intervals": subject.timeline} if is_whole else {})).items():
            if len(rows) > 1 or (rows and title == "functions"):
                yield _table(title, rows, subject, width)


def events(subject: Subject, *, is_whole: bool) -> Iterator[Text]:
    """For a program that has nothing else to show."""
    if not subject.events or not (is_whole or not (subject.causes or subject.lines or subject.summary)):
        return
    shown = subject.events[: None if is_whole else _EVENTS_BY_DEFAULT]
    ipc = subject.instructions_per_cycle
    yield Text.assemble(("events", "bold"), (f" · {ipc:.2f} instructions a cycle" if ipc else "", "dim"))
    counts = [_count(event) for event in shown]
    for event, count in zip(shown, counts, strict=True):
        line = Text(f"  {count:>{max(map(len, counts))}}  {printable(event.name)}")
        line.append(f"  ± {event.error:.2%}" if event.error else "", "dim")
        yield line.append(
            f"  counted {event.running:.1%} of the time" if (event.running or 1) < 1 else "", "dim"
        )
    if more := len(subject.events) - len(shown):
        yield Text(f"  and {more} more", "dim")


def _count(event: EventCount) -> str:
    if event.count is None:
        return "not counted"
    if event.unit in ("events", None):
        return f"{event.count:,.0f}"
    return f"{event.count:,.{0 if event.count.is_integer() else 2}f} {printable(event.unit or '')}"


def _table(title: str, rows: Sequence[Breakdown], subject: Subject, width: int) -> Iterator[Text]:
    columns = [name for name in _HEADINGS if any(row.shares.get(name) is not None for row in rows)]
    names, losses = [_name(row) for row in rows], [_loss(row, subject) for row in rows]
    wanted, loss_width = max(len(title), *map(len, names)) + 2, max(map(len, ["largest loss", *losses])) + 2
    # The largest loss is bold among the shares as well, so it is the first to go.
    free = width - _CELL * (len(columns) + 1)
    has_losses = free - loss_width >= min(wanted, _LEAST_NAME)
    # With no room for the shares, it alone stays.
    if free < min(wanted, _LEAST_NAME - _CELL):
        columns, free, has_losses = [], width - _CELL, True
    room = max(min(wanted, free - loss_width * has_losses), len(title))
    headings = "".join(f"{heading:>{_CELL}}" for heading in ("slots", *map(_HEADINGS.__getitem__, columns)))
    yield Text.assemble((title.ljust(room), "bold"), (headings + "  largest loss" * has_losses, "dim"))
    for row, name, loss in zip(rows, names, losses, strict=True):
        line = Text.assemble((words.padded(f"  {name}", room), "dim" if row.folded else "cyan"))
        line.append(f"{words.percent(row.weight):>{_CELL}}")
        for column in columns:
            share = "" if row.folded and row.shares[column] is None else words.percent(row.shares[column])
            line.append(f"{share:>{_CELL}}", "bold" * (column in row.bottleneck))
        line.append(f"  {loss}" * has_losses).rstrip()
        yield line


def _name(row: Breakdown) -> str:
    if row.name is not None:
        return row.name
    return f"{words.figure(row.start)} to {words.figure(row.end)} s".strip()


def _loss(row: Breakdown, subject: Subject) -> str:
    loss = words.largest_loss(row.bottleneck, subject)
    return loss.title if loss else ""
