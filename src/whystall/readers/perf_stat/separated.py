"""A line of `perf stat -x`.

    [time] [place [CPUs]] count unit event [cgroup] [error%] nanoseconds running [value words]

perf quotes nothing, so a separator may also stand inside an event's name or a number. A line's cells are
joined by tabs, and patterns find their meaning.
"""

import csv
import re

from whystall.readers.perf_stat.rows import (
    COMMON_EVENT,
    CPU,
    CPU_SET,
    PERCENTAGE,
    THREAD,
    UNCOUNTED,
    UNITS,
    Row,
    core_pmu,
    is_common_event,
    printed,
)
from whystall.readers.perf_stat.text import locate

_PLACE = rf"(?:(?P<cpu>{CPU})\t|(?P<cpus>{CPU_SET})\t(?:\d+\t)?|(?P<thread>{THREAD})\t)??"
_PREFIX = rf"(?:(?P<time>\d{{1,12}}[.,]\d++)\t|(?P<summary>summary)\t)?{_PLACE}"
_NUMBER = r"\d[\d.,' \u2019]*(?:[eE]\+?\d+)?"
_COUNT = rf"(?P<count>{UNCOUNTED}|{_NUMBER}(?:\t\d\d(?:\d{{4}})?)??)"
# The split fraction of `100,00` is told from a metric's value by the words that follow a value.
_TIMES = rf"\t{_NUMBER}\t(?P<running>\d{{1,3}}(?:[.,]\d+|\t\d\d(?!\t[^\d\t]))?)(?=\t|$)"
_COUNTED = re.compile(
    rf"{_PREFIX}{_COUNT}\t(?P<unit>[A-Za-z'%/]*)\t(?P<event>[A-Za-z_].*?)"
    rf"(?:\t(?P<error>\d+(?:[.,\t]\d+)?) ?%)?{_TIMES}(?P<rest>.*)"
)
# Before Linux 4.1 a line ended with the event, and before 3.14 it had no unit.
_BARE = re.compile(
    rf"{_PREFIX}{_COUNT}\t(?:(?P<unit>{UNITS}|)\t(?=[A-Za-z_])|(?=(?i:{COMMON_EVENT})))(?P<event>[^\s]+)"
    r"(?:\t(?P<error>[\d.,]+)%)?(?P<running>)(?P<rest>)\t*"
)
_EVENTLESS = re.compile(rf"{_PREFIX}(?:\t[\d.,]+%)?(?:{_TIMES})?(?P<rest>\t\t.*)")
_METRIC = re.compile(rf"\t({PERCENTAGE}|)\t([%A-Za-z][^\t]*)")
_HEADING = re.compile(r"\t(?:TopdownL\d|Default\w*|(?=\())\s*(?:\((\w+)\))?(?:\t|$)")
_BEFORE_RUNNING = re.compile(r"(\W{1,8}?)\d+\1\d{1,3}[.,]\d\d(?:\1|$)")


def separators(line: str) -> list[str]:
    """Those that the line may have."""
    common = [separator for separator in ";\t|," if separator in line]
    return [found[1], *common] if (found := _BEFORE_RUNNING.search(line)) else common


def with_tabs(line: str, separator: str) -> str:
    line = line.lstrip(" ")
    cells = line.split(separator)
    if '"' in line and len(separator) == 1 and separator != '"':
        cells = next(csv.reader([line.replace("\0", "")], delimiter=separator))
    return "\t".join([cell.strip() for cell in cells])


def parse(line: str, separator: str) -> Row | None:
    cells = with_tabs(line, separator)
    found = _COUNTED.fullmatch(cells) or (_BARE.fullmatch(cells) if separator != " " else None)
    if found and _is_perfs(found):
        event, cgroup = _event_and_cgroup(found["event"].split("\t"), separator)
        if re.match(r"[\d.,]+(?![\w.-])", cgroup):
            # Some cell among the numbers is damaged.
            return None
        row = Row(event=event, cgroup=cgroup, unit=found["unit"] or "")
        row.count = re.sub(r"(?<=\d)\t", ",", found["count"]).replace("\t", " ")
        row.error = (found["error"] or "").replace("\t", ",")
        row.is_doubtful = not found["running"] and not is_common_event(event)
    elif found := _EVENTLESS.fullmatch(cells):
        heading = _HEADING.search(found["rest"])
        if not (heading or _METRIC.search(found["rest"]) or found["running"]):
            return None
        row = Row(heading=core_pmu(heading[1] or "") if heading else None)
    else:
        return None
    row.running, row.is_summary = (found["running"] or "").replace("\t", ","), bool(found["summary"])
    rest = re.sub(r"(?<=[%a-z])\t+(?=[A-Za-z])", " ", found["rest"]) if separator == " " else found["rest"]
    row.printed = [share for value, words in _METRIC.findall(rest) for share in printed(value, words)]
    locate(row, found)
    row.place = row.place.replace("\t", separator)
    return row


def _is_perfs(found: re.Match[str]) -> bool:
    """A program may print a table of its own."""
    has_usual_unit = not found["unit"] or re.fullmatch(UNITS, found["unit"])
    return bool(has_usual_unit or re.fullmatch(r"\d+\D\d\d", found["running"]))


def _event_and_cgroup(cells: list[str], separator: str) -> tuple[str, str]:
    if separator == ":":
        return ":".join(cells), ""
    event, *others = cells
    while others and (event.count("/") % 2 or others[0].startswith("[")):
        # A spreadsheet splits at the commas among an event's terms, and may write another separator.
        event += (" " if others[0].startswith("[") else ",") + others.pop(0)
    return event, separator.join(others).strip(separator)
