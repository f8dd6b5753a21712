"""A line of toplev's text or CSV output. It has shares and no counts.

[time] [place] BE/Mem  Backend_Bound.Memory_Bound  % Slots  37.7  [ 8.0%]
"""

import re

from whystall.readers.perf_stat.rows import Row, printed
from whystall.readers.perf_stat.separated import with_tabs

_NUMBER = r"-?\d[\d.,]*"
_FRONT = (
    r"\s*(?:(?P<time>\d{1,12}\.\d++)\s+)?"
    r"(?P<place>(?:(?:core|atom|(?:S\d+-)?(?:D\d+-)?C\d+(?:-T\d+)?|CPU\d+|S\d+|\d+)[\s-]+){0,2})"
)
_NODE = r"(?P<node>(?:Frontend_Bound|Backend_Bound|Bad_Speculation|Retiring)[\w.]*)"
_TEXT = re.compile(
    rf"{_FRONT}(?:(?:FE|BE|BAD|RET)[\w/]*\s+)?{_NODE}:?\s+"
    rf"(?:%[ \w]*?\s(?P<value>{_NUMBER})|(?P<old_value>{_NUMBER})\s*(?:\+-\s*{_NUMBER}\s*)?%)"
    r"(?:.*?\[\s*(?P<running>[\d.,]+)%\])?"
)
# After the unit: description, sample, standard deviation, multiplexing.
_CELLS = re.compile(
    rf"{_FRONT}{_NODE}\t(?P<value>{_NUMBER})(?P<old_value>)\t%[^\t]*(?:(?:\t[^\t]*){{3}}\t(?P<running>[\d.,]+))?"
)
_PMUS = {"core": "cpu_core", "atom": "cpu_atom"}


def parse(line: str) -> Row | None:
    if "%" not in line or not re.search(_NODE, line):
        return None
    found = _TEXT.match(line)
    for separator in ",;\t|":
        found = found or _CELLS.match(with_tabs(line, separator))
    if not found:
        return None
    kind = re.search("core|atom", found["place"])
    place = re.sub("core|atom", "", found["place"]).strip(" \t-")
    value = found["value"] or found["old_value"]
    # Large values have their thousands grouped.
    value = value.replace(",", "") if "." in value else value
    return Row(
        time=float(found["time"]) if found["time"] else None,
        place=f"CPU{place}" if place.isdigit() else place,
        running=found["running"] or "",
        heading=_PMUS[kind[0]] if kind else "",
        printed=printed(f"{value}%", f"tma_{found['node'].rpartition('.')[2]}"),
    )
