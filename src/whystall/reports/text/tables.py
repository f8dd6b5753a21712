"""The tables of a report's text, in the order in which they are printed.

The ranking of subjects comes first, and then that of rules. Each subject then has its breakdowns, events, hot
functions, hot lines and hot path. A table that has nothing to show yields no lines.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from whystall.analysis.results import Breakdown, Cause, EventCount, Line, RuleTotal, Subject, Wait
from whystall.escaping import printable
from whystall.reports import words
from whystall.symbols.names import short_name

_CAUSE_HEADINGS = {
    "retiring": "retiring",
    "bad_speculation": "bad spec",
    "frontend_bound": "frontend",
    "backend_bound": "backend",
    "smt_contention": "SMT",
    "operating_system": "system",
    "unexplained": "unknown",
}
_LOSS_HEADING = "largest loss"
_CELL_WIDTH, _MIN_NAME_WIDTH = 9, 20
_EVENTS_BY_DEFAULT = 12
# The start of a long path is the runtime's, and its end tells most.
_CALLS_BY_DEFAULT = 8
_MIN_NOTABLE_SHARE = 0.02
_MIN_WAIT_PART_OF_LINE = 0.25


class _Column(NamedTuple):
    heading: str
    cells: Sequence[str]
    is_numeric: bool = False

    @property
    def width(self) -> int:
        return max(map(len, (self.heading, *self.cells)))


def ranking(subjects: Sequence[Subject], width: int) -> Iterator[Text]:
    """List the kernels or runs. The names get the width that the other columns leave."""
    names = _Column("kernel" if subjects[0].kind == "kernel" else "run", _distinct_names(subjects))
    columns = [
        _Column("launches", list(map(_launches_cell, subjects)), is_numeric=True),
        _Column("time", list(map(words.length, subjects)), is_numeric=True),
        _Column("share", list(map(_share_cell, subjects)), is_numeric=True),
        _Column("busiest", list(map(_busiest_cell, subjects))),
        _Column(_LOSS_HEADING, list(map(_loss_cell, subjects))),
    ]
    columns = [column for column in columns if any(column.cells)]
    name_width = min(names.width, max(width - sum(column.width + 2 for column in columns), 24))
    aligned = [_aligned(names, name_width), *(_aligned(column, column.width) for column in columns)]
    for position, cells in enumerate(zip(*aligned, strict=True)):
        yield Text(words.clipped("  ".join(cells).rstrip(), width), "" if position else "bold")


def rule_totals(totals: Sequence[RuleTotal], width: int) -> Iterator[Text]:
    """List what each rule's fix would save of the time of all kernels, and in which ones."""
    if not totals:
        return
    gains = _Column("of all kernels' time", list(map(words.rule_total, totals)))
    rules = _Column("the fix for", [total.rule for total in totals])
    places = [f"in {words.plural(len(each.kernels), 'kernel')}: {', '.join(each.kernels)}" for each in totals]
    rows = zip(_aligned(rules, rules.width), _aligned(gains, gains.width), ["", *places], strict=True)
    for position, cells in enumerate(rows):
        yield Text(words.clipped(printable("  ".join(cells)).rstrip(), width), "" if position else "bold")


def _aligned(column: _Column, width: int) -> list[str]:
    cells = (column.heading, *column.cells)
    return [cell.rjust(width) if column.is_numeric else words.padded(cell, width) for cell in cells]


def _distinct_names(subjects: Sequence[Subject]) -> list[str]:
    """Runs of one command get the numbers by which warnings name them."""
    names = [subject.short_name for subject in subjects]
    if subjects[0].kind == "kernel" or len(set(names)) == len(names):
        return names
    return [
        subject.short_name if subject.folded else f"{number}. {subject.short_name}"
        for number, subject in enumerate(subjects, 1)
    ]


def _launches_cell(subject: Subject) -> str:
    return f"{subject.launches:,}" if subject.launches and subject.kind == "kernel" else ""


def _share_cell(subject: Subject) -> str:
    return "" if subject.share is None else words.percent(subject.share)


def _busiest_cell(subject: Subject) -> str:
    limit = subject.limit
    return (
        f"{words.RESOURCE_NAMES.get(limit.resource, limit.resource)} {limit.utilization:.0%}" if limit else ""
    )


def _loss_cell(subject: Subject) -> str:
    if not (loss := _largest_loss(subject.bottleneck, subject)):
        return ""
    return loss.title if loss.share is None else f"{loss.title} {loss.share:.0%}"


def _largest_loss(bottleneck: Sequence[str], subject: Subject) -> Cause | None:
    """Each level's bottleneck is found by itself, so the second counts only if it lies under the first."""
    causes = {cause.id: cause for cause in subject.causes}
    named = [causes[name] for name in bottleneck if name in causes]
    return next((cause for cause in reversed(named) if cause.parent in (None, named[0].id)), None)


def breakdowns(subject: Subject, width: int, *, show_all: bool) -> Iterator[Iterator[Text]]:
    """Yield a program's tables of level 1 by phase, function, track and interval."""
    if subject.kind != "program":
        return
    rows_by_title = {
        "phases": subject.phases,
        "functions": subject.functions,
        "tracks": subject.tracks,
        "intervals": subject.timeline if show_all else [],
    }
    for title, rows in rows_by_title.items():
        # A single row repeats the tree, but a function's name is still news.
        if len(rows) > 1 or (rows and title == "functions"):
            yield _breakdown_table(title, rows, subject, width)


def _breakdown_table(title: str, rows: Sequence[Breakdown], subject: Subject, width: int) -> Iterator[Text]:
    causes = [cause for cause in _CAUSE_HEADINGS if any(row.shares.get(cause) is not None for row in rows)]
    names = [_breakdown_name(row) for row in rows]
    losses = [loss.title if (loss := _largest_loss(row.bottleneck, subject)) else "" for row in rows]
    wanted_width = max(map(len, (title, *names))) + 2
    loss_width = max(map(len, (_LOSS_HEADING, *losses))) + 2
    free_width = width - _CELL_WIDTH * (len(causes) + 1)
    # The largest loss is also bold among the shares, so its column is the first to go.
    shows_losses = free_width - loss_width >= min(wanted_width, _MIN_NAME_WIDTH)
    # If the shares do not fit even then, the largest loss is shown in their place.
    if free_width < min(wanted_width, _MIN_NAME_WIDTH - _CELL_WIDTH):
        causes, free_width, shows_losses = [], width - _CELL_WIDTH, True
    name_width = max(min(wanted_width, free_width - (loss_width if shows_losses else 0)), len(title))

    headings = ["time" if "unexplained" in causes else "slots", *(_CAUSE_HEADINGS[cause] for cause in causes)]
    yield Text.assemble(
        (title.ljust(name_width), "bold"),
        ("".join(heading.rjust(_CELL_WIDTH) for heading in headings), "dim"),
        (f"  {_LOSS_HEADING}" if shows_losses else "", "dim"),
    )
    for row, name, loss_title in zip(rows, names, losses, strict=True):
        line = Text.assemble((words.padded(f"  {name}", name_width), "dim" if row.folded else "cyan"))
        line.append(words.percent(row.weight).rjust(_CELL_WIDTH))
        for cause in causes:
            share = "" if row.folded and row.shares[cause] is None else words.percent(row.shares[cause])
            line.append(share.rjust(_CELL_WIDTH), "bold" if cause in row.bottleneck else "")
        if shows_losses:
            line.append(f"  {loss_title}")
        line.rstrip()
        yield line


def _breakdown_name(row: Breakdown) -> str:
    if row.name is not None:
        return row.name
    return f"{words.figure(row.start)} to {words.figure(row.end)} s".strip()


def events(subject: Subject, *, show_all: bool) -> Iterator[Text]:
    """By default, the raw counts are listed only for a program that has nothing else to show."""
    has_other_results = subject.causes or subject.lines or subject.summary
    if not subject.events or (has_other_results and not show_all):
        return
    shown = subject.events if show_all else subject.events[:_EVENTS_BY_DEFAULT]
    ipc = subject.instructions_per_cycle
    yield Text.assemble(("events", "bold"), (f" · {ipc:.2f} instructions a cycle" if ipc else "", "dim"))
    counts = [_event_count(event) for event in shown]
    count_width = max(map(len, counts))
    for event, count in zip(shown, counts, strict=True):
        line = Text(f"  {count:>{count_width}}  {printable(event.name)}")
        if event.error:
            line.append(f"  ± {event.error:.2%}", "dim")
        if event.running and event.running < 1:
            line.append(f"  counted {event.running:.1%} of the time", "dim")
        yield line
    if more := len(subject.events) - len(shown):
        yield Text(f"  and {more} more", "dim")


def _event_count(event: EventCount) -> str:
    if event.count is None:
        return "not counted"
    if event.unit is None or event.unit == "events":
        return f"{event.count:,.0f}"
    return f"{event.count:,.{0 if event.count.is_integer() else 2}f} {printable(event.unit)}"


def hot_functions(subject: Subject, width: int) -> Iterator[Text]:
    if subject.hot_functions:
        yield Text.assemble(("functions", "bold"), (" · each without its calls", "dim"))
    for row in subject.hot_functions:
        line = Text(f"{words.percent(row.share):>7} {words.bar(row.share, 10)} ")
        name = words.plural(row.folded, "more function") if row.folded else row.function or ""
        yield line.append(words.clipped(name, width - len(line)), "dim" if row.folded else "")


def hot_lines(subject: Subject, width: int) -> Iterator[Text]:
    rows = subject.lines
    is_one_place = sum(row.share for row in rows[1:]) < _MIN_NOTABLE_SHARE
    if not any(row.line for row in rows) and (is_one_place or subject.hot_functions):
        # The table would only repeat the subject's name, or its functions.
        return
    yield lines_heading(subject)
    names, causes = list(map(_line_name, rows)), list(map(_main_cause, rows))
    name_width, cause_width = min(max(map(len, names)), width * 2 // 5), max(map(len, causes))
    for row, name, cause in zip(rows, names, causes, strict=True):
        blamed = "" if row.blamed_share is None else f"{words.percent(row.blamed_share):>7}"
        line = Text(f"{words.percent(row.share):>7}{blamed}  ")
        indent = " " * len(line)
        line.append(words.clipped_start(name, name_width).ljust(name_width), "dim" if row.folded else "cyan")
        line.append(f"  {cause:{cause_width}}", "dim")
        yield _with_source(line, row.text, width)
        for wait in notable_waits(row)[:1]:
            yield _with_source(Text(f"{indent}└ {describe_wait(row, wait)}", "yellow"), wait.text, width)


def lines_heading(subject: Subject) -> Text:
    whole = words.line_shares(subject)
    if any(row.blamed_share is not None for row in subject.lines):
        whole += f", as {'sampled' if subject.basis == 'measured' else 'spent'} and as blamed"
    return Text.assemble(("lines", "bold"), (f" · {whole}", "dim"))


def notable_waits(row: Line) -> list[Wait]:
    min_share = max(_MIN_NOTABLE_SHARE, _MIN_WAIT_PART_OF_LINE * row.share)
    return [wait for wait in row.waits_for if wait.share >= min_share and not wait.folded]


def describe_wait(row: Line, wait: Wait) -> str:
    is_same_file = wait.line and wait.file == row.file
    place = f"line {wait.line}" if is_same_file else words.place(wait.file, wait.line, wait.function)
    return f"{wait.share:.1%} waits for the {wait.operation} {'at ' if wait.line else ''}{place}"


def _line_name(row: Line) -> str:
    if row.folded:
        return words.plural(row.folded, "more line")
    return words.place(row.file, row.line, row.function)


def _main_cause(row: Line) -> str:
    return next((f"{part:.0%} {printable(cause)}" for cause, part in row.causes.items()), "")


def _with_source(line: Text, source: str | None, width: int) -> Text:
    free_width = width - len(line) - 3
    if source and free_width > 12:
        line.append(f" │ {words.clipped(source, free_width)}", "default")
    return line


def hot_path(subject: Subject, width: int, *, show_all: bool) -> Iterator[Text]:
    calls = subject.hot_path
    if not calls:
        return
    yield Text("launched through" if subject.kind == "kernel" else "hot path", "bold")
    if not show_all and (hidden := len(calls) - _CALLS_BY_DEFAULT) > 1:
        yield Text(f"{'':9}{hidden} outer calls", "dim")
        calls = calls[hidden:]
    for call in calls:
        site = f"  from {words.place(call.call_file, call.call_line)}" if call.call_line else ""
        mark = " (estimated)" if call.is_estimated else ""
        name = words.clipped(short_name(call.function), max(width - len(mark + site) - 9, 30))
        yield Text.assemble(f"{words.percent(call.share):>7}  {name}", (mark, "dim"), (site, "cyan"))
