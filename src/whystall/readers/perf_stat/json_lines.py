"""A line of `perf stat -j`.

Many versions of perf write invalid JSON (a comma too many, a brace too few, `100,00`, `nan`), so the pairs
are picked out by a pattern.
"""

import math
import re

from whystall.readers.perf_stat.rows import Row, core_pmu, decimal, printed
from whystall.readers.perf_stat.table import Header

_PAIR = re.compile(r'"([^"]*)"\s*:\s*(?:"((?:[^"\\]|\\.)*)"|(-?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?|-?\w+))')
_PLACES = ("core", "die", "socket", "node", "cache", "cluster", "thread")


def pairs_of(line: str) -> list[tuple[str, str]]:
    if not line.lstrip().startswith(("{", "[", '"')):
        return []
    return [(key, (quoted or bare).replace("\\/", "/")) for key, quoted, bare in _PAIR.findall(line)]


def header(pairs: list[tuple[str, str]]) -> Header | None:
    """With --metric-only, perf before 6.5 names the columns in a line of their own."""
    if any(key != "unit" for key, _ in pairs):
        return None
    return Header.of("json", [words for _, words in pairs if words != "sec"])


def parse(pairs: list[tuple[str, str]], columns: Header | None) -> Row | None:
    fields = dict(pairs)
    time = decimal(fields.get("interval", ""))
    place = next((fields[key] for key in _PLACES if key in fields), "")
    row = Row(
        time=None if math.isnan(time) else time,
        place=f"CPU{fields['cpu']}" if "cpu" in fields else place,
        cgroup=fields.get("cgroup", ""),
        running=fields.get("pcnt-running", "").replace(",", "."),
        error=fields.get("variance", ""),
        printed=printed(fields.get("metric-value", ""), fields.get("metric-unit", "")),
    )
    if "counter-value" in fields and fields.get("event"):
        row.event, row.count, row.unit = fields["event"], fields["counter-value"], fields.get("unit", "")
        # With six decimals, or as a tool that rewrote the line left it, but never with grouped digits.
        row.count = row.count if math.isnan(value := decimal(row.count)) else f"{value:f}"
    elif "metricgroup" in fields:
        pmu = re.search(r"\((\w+)\)", fields["metricgroup"])
        row.heading = core_pmu(pmu[1]) if pmu else ""
    elif "metric-unit" not in fields and "pcnt-running" not in fields:
        if columns and "metric-value" in fields:
            shares = columns.in_order([value for key, value in pairs if key == "metric-value"], row.place)
        else:
            own = Header.of("json", [key for key, _ in pairs])
            shares = own.in_order([value for _, value in pairs], row.place) if own else None
        if not shares:
            return None
        row.printed = shares
    return row
