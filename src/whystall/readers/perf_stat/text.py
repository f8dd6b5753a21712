"""A line of perf stat's default layout.

    [time] [place] count [unit] event [cgroup]  # 25.5 %  tma_retiring  ( +- 0.07% )  (31.17%)

A heading such as `TopdownL1 (cpu_core)`, or nothing, may stand in place of the count and the event.
"""

import re

from whystall.readers.perf_stat.rows import (
    CPU,
    CPU_SET,
    PERCENTAGE,
    THREAD,
    UNCOUNTED,
    UNITS,
    Row,
    core_pmu,
    printed,
)

TIME = r"\d{1,12}\.\d{9}"
PREFIX = (
    rf"\s*+(?:(?P<time>{TIME})\s+)?+"
    # An event with the term `percore` has no number of CPUs.
    rf"(?:(?P<cpu>{CPU})\s+|(?P<cpus>{CPU_SET})\s+(?:\d+\s+(?!.*percore=))?+)?+(?:(?P<thread>{THREAD})\s+)??"
)
_COUNTED = re.compile(
    rf"{PREFIX}(?P<count>{UNCOUNTED}|\d+(?:[.,'\u2019\ufffd]\d+| \d{{3}}(?!\d))*)"
    rf"(?:\s+(?P<unit>{UNITS})\s+| (?P<rare_unit>[A-Za-z'%/]{{1,8}}) +(?=\S)|(?P<gap>\s+))"
    r"(?P<event>raw 0x\w+|[A-Za-z_]\S*(?: \[\w+\])?)(?: \((?P<old_unit>msec)\))?"
    r"(?:\s+(?P<cgroup>[\w/]\S*))?\s*"
)
_HEADING = re.compile(rf"{PREFIX}(?P<group>[A-Z][A-Za-z]+\d?)?(?:\s*\((?P<pmu>\w+)\))?\s*")
_ERROR = re.compile(r"\(\s*\+-\s*([\d.,]+)%\s*\)")
_RUNNING = re.compile(r"(?:[(\[]|\(scaled from)\s*([\d.,]+)%[)\]]")
# People mark a line with `<==`.
_METRIC = re.compile(rf"\s*+({PERCENTAGE}%?)([^<]*+)(?:<.*)?")


def parse(line: str) -> Row | None:
    error, running = _ERROR.search(line), _RUNNING.search(line)
    end = min((found.start() for found in (error, running) if found), default=len(line))
    # A thread's name may have this sign too, as in `Worker #2`.
    front, *comments = re.split(r"#(?!\S)", line[:end])
    metrics = [found for comment in comments if (found := _METRIC.fullmatch(comment))]
    if found := _COUNTED.fullmatch(front):
        row = Row(
            event=found["event"],
            count=found["count"].replace("\ufffd", " "),
            unit=found["unit"] or found["rare_unit"] or found["old_unit"] or "",
            cgroup=found["cgroup"] or "",
            is_doubtful=not (metrics or running or found["unit"] or len(found["gap"] or "") > 1),
        )
    elif (metrics or running or error) and (found := _HEADING.fullmatch(f"{front} ")):
        row = Row(heading=core_pmu(found["pmu"] or "") if found["group"] or found["pmu"] else None)
    else:
        return None
    locate(row, found)
    row.running, row.error = running[1] if running else "", error[1] if error else ""
    row.printed = [share for metric in metrics for share in printed(metric[1], metric[2])]
    return row


def locate(row: Row, prefix: re.Match[str]) -> Row:
    row.time = float(prefix["time"].replace(",", ".")) if prefix["time"] else None
    row.place = prefix["cpu"] or prefix["cpus"] or prefix["thread"] or ""
    return row
