"""Hot functions, and the path of calls that leads to a subject's cost."""

from collections.abc import Iterator

from rich.text import Text

from whystall.analysis.results import Subject
from whystall.reports import words
from whystall.symbols.names import short_name

# Of a long path, the start is the runtime's and the end says most.
_LAST_CALLS = 8


def hot_functions(subject: Subject, width: int) -> Iterator[Text]:
    if subject.hot_functions:
        yield Text.assemble(("functions", "bold"), (" · each without its calls", "dim"))
    for row in subject.hot_functions:
        line = Text(f"{words.percent(row.share):>7} {words.bar(row.share, 10)} ")
        name = words.plural(row.folded, "more function") if row.folded else row.function or ""
        yield line.append(words.clipped(name, width - len(line)), "dim" if row.folded else "")


def hot_path(subject: Subject, width: int, *, is_whole: bool) -> Iterator[Text]:
    calls = subject.hot_path
    if not calls:
        return
    yield Text("launched through" if subject.kind == "kernel" else "hot path", "bold")
    if not is_whole and (hidden := len(calls) - _LAST_CALLS) > 1:
        yield Text(f"{'':9}{hidden} outer calls", "dim")
        calls = calls[-_LAST_CALLS:]
    for call in calls:
        site = f"  from {words.place(call.call_file, call.call_line)}" if call.call_line else ""
        name = words.clipped(short_name(call.function), max(width - len(site) - 9, 30))
        yield Text.assemble(f"{words.percent(call.share):>7}  {name}", (site, "cyan"))
