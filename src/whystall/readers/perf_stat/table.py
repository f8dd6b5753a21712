"""The tables of `--topdown` and `--metric-only`: a header that names the causes, then rows of numbers."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from whystall.readers.perf_stat import separated, text
from whystall.readers.perf_stat.rows import (
    CPU,
    CPU_SET,
    PERCENTAGE,
    SHARE_UNIT,
    THREAD,
    Label,
    Printed,
    Row,
    decimal,
    label_of,
)

_CAUSE = re.compile(r"retiring|bound|speculation|tma_", re.IGNORECASE)
_PREFIX_NAME = r"(?i:time|cpus?|core|socket|die|node|cache|cluster|ctrs|comm-pid|cgroup)\b"
_TEXT_PREFIX = re.compile(rf"[#\s]*(?:{_PREFIX_NAME}(?! [Bb]ound)\s*)*")
_KNOWN_COLUMN = re.compile(
    rf"((?:{SHARE_UNIT}|percent of \w+)\s+[\w:.]+(?: \[\w+\])?"
    r"|(?i:bad speculation|\b\w+ (?:bound|operations)|branch mispredict|machine clears|fetch \w+)"
    r"|(?<!\S)\S+ of all (?:branches|\S+ (?:cache )?\w+)"
    r"|(?<!\S)[A-Za-z/]+  (?!tma_)[A-Za-z]\w*_\w+(?<![Bb]ound)"
    r"|\b\w+_\w+)"
)
_CGROUP = r"(?:(?P<cgroup>(?!(?i:nan|inf|n/a|summary)|S\d|CPU\d)[A-Za-z/][\w./@:\\-]*)(?: +|\t))?"
_TEXT_ROW = re.compile(
    rf"{text.PREFIX}{_CGROUP}(?P<values>(?:(?:-?\d+[.,]\d+|-?nan|-?inf)%?(?:\s+|$))++)(?:<.*)?"
)
_VALUES = rf"(?P<values>(?:(?:{PERCENTAGE}%?)?(?:\t|$))++)"
_CELL_PLACE = rf"(?:(?P<cpu>{CPU})\t|(?P<cpus>{CPU_SET})\t\d+\t|(?P<thread>(?=\D){THREAD})\t)?+"
_CELL_ROW = {
    False: re.compile(rf"(?:(?P<time>{text.TIME})\t)?{_CELL_PLACE}{_CGROUP}{_VALUES}"),
    True: re.compile(rf"(?:(?P<time>\d{{1,12}}[.,]\d++)\t){_CELL_PLACE}{_CGROUP}{_VALUES}"),
}
_ONLY_ON = {
    "cpu_core": {"memory_bound"},
    "cpu_atom": {"resource_bound", "backend_bound_aux"},
}
_DRIFT = 4
"""How far from its column's right edge perf may end a number."""


@dataclass
class Header:
    layout: str
    """`text`, `json` or the separator."""
    labels: list[Label | None]
    edges: Sequence[int] = ()
    has_time: bool = False
    guesses_pmus: bool = False

    @staticmethod
    def of(layout: str, names: Sequence[str]) -> "Header | None":
        labels = [label_of(name) for name in names]
        if not any(labels):
            return None
        repeats = Counter(label for label in labels if label and not label.pmu and label.rank == 0)
        is_hybrid = any(count > 1 for count in repeats.values())
        return Header(layout, _with_pmus(labels) if is_hybrid else labels, guesses_pmus=is_hybrid)

    def in_order(self, cells: Sequence[str], place: str) -> list[Printed] | None:
        """None if it cannot be told which number is in which column."""
        filled = [index for index, cell in enumerate(cells) if cell]
        width = len(self.labels)
        if len(filled) == width:
            return _shares(self.labels, [cells[index] for index in filled])
        if not filled:
            return []
        if self.guesses_pmus and len(cells) not in (width, width + 1):
            return self._of_one_pmu([cells[index] for index in filled], filled[0] == 0, place)
        return _shares(self.labels, [*cells, *[""] * width]) if filled[-1] < width else None

    def by_position(self, cells: Sequence[str], ends: Sequence[int], place: str) -> list[Printed] | None:
        """perf leaves blanks for what it did not count, and pads coloured numbers out of line."""
        if len(cells) >= len(self.labels):
            return _shares(self.labels, cells) if len(cells) == len(self.labels) else None
        if self.guesses_pmus:
            return self._of_one_pmu(cells, ends[0] < self.edges[1], place)
        found = [next((c for c, end in zip(cells, ends, strict=True) if abs(end - edge) <= _DRIFT), "")
                 for edge in self.edges]  # fmt: skip
        return _shares(self.labels, found) if sum(map(bool, found)) == len(cells) else None

    def _of_one_pmu(self, cells: Sequence[str], is_first: bool, place: str) -> list[Printed] | None:
        # The row of a single CPU starts in the first column whichever kind of core it is.
        pmu = "cpu_core" if is_first else "cpu_atom"
        own = [label for label in self.labels if label and label.pmu == pmu]
        return _shares(own, cells) if len(own) == len(cells) and not place else None


def header(line: str) -> Header | None:
    if not _CAUSE.search(line) or re.search(r"\d[.,]\d", line):
        return None
    if separator := next((separator for separator in ";\t|," if separator in line.strip()), None):
        # perf writes commas after the first names, whatever the separator.
        cells = separated.with_tabs(line, separator)
        prefix = re.match(rf"(?:{_PREFIX_NAME}[,\t])*", cells)
        assert prefix
        if found := Header.of(separator, cells[prefix.end() :].rstrip("\t").split("\t")):
            found.has_time = cells.lower().startswith("time")
        return found
    prefix = _TEXT_PREFIX.match(line)
    assert prefix
    names, edges, start = [], [], prefix.end()
    for index, part in enumerate(_KNOWN_COLUMN.split(line[start:])):
        for name in re.finditer(r".+" if index % 2 else r"\S+(?: \S+)*", part):
            names.append(name[0])
            edges.append(start + name.end())
        start += len(part)
    if found := Header.of("text", names):
        found.edges = edges
    return found


def parse(line: str, columns: Header) -> Row | None:
    """A row whose numbers cannot be given to columns comes back doubtful."""
    if columns.layout == "text":
        if not (found := _TEXT_ROW.fullmatch(line)):
            return None
        row, cells = text.locate(Row(), found), list(re.finditer(r"\S+", found["values"]))
        ends = [found.start("values") + cell.end() for cell in cells]
        shares = columns.by_position([cell[0] for cell in cells], ends, row.place)
    else:
        joined = separated.with_tabs(line, columns.layout)
        if columns.layout not in line:
            return None
        if not (found := _CELL_ROW[columns.has_time].fullmatch(joined)):
            return Row(is_summary=True) if re.search(r"\bsummary\t", joined) else None
        row = text.locate(Row(), found)
        shares = columns.in_order(found["values"].split("\t"), row.place)
    # A plain word before numbers is more likely a spreadsheet's total, or prose, than a cgroup.
    if found["cgroup"] and not (row.place or row.time or re.search(r"[./]", found["cgroup"])):
        return None
    row.cgroup, row.printed, row.is_doubtful = found["cgroup"] or "", shares or [], shares is None
    return row


def _shares(labels: Sequence[Label | None], cells: Sequence[str]) -> list[Printed]:
    return [
        Printed(label._replace(is_percent=True) if cell.endswith("%") else label, decimal(cell))
        for label, cell in zip(labels, cells, strict=False)
        if label
    ]


def _with_pmus(labels: Sequence[Label | None]) -> list[Label | None]:
    """A hybrid CPU's table has each cause twice and names no PMU. perf puts the P-cores' events first."""
    repeats, seen, pmu = Counter(labels), set(), "cpu_core"
    named: list[Label | None] = []
    for label in labels:
        if label and repeats[label] > 1:
            pmu = "cpu_atom" if label in seen else "cpu_core"
        elif label:
            pmu = next((kind for kind, causes in _ONLY_ON.items() if label.cause in causes), pmu)
        seen.add(label)
        named.append(label._replace(pmu=pmu) if label else None)
    return named
